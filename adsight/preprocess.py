"""The first step: an encoded file, and the boxes and placement that came with it, become fixed-size tensors."""

import numpy as np
from numpy.typing import NDArray

from adsight.decoding import decode
from adsight.ensemble import ELEMENT_FIELDS, FITTED_SLOTS, Tensors
from adsight.errors import ErrorCode, ScoringError
from adsight.explain.fidelity import cut_crops
from adsight.geometry import callers_box
from adsight.letterbox import letterbox, to_canvas
from adsight.placements import Placement
from adsight.shapes import Shapes
from adsight.vocabulary import KINDS

_NOTHING = np.array([[b""]], object)


def preprocess(
    inputs: Tensors, shapes: Shapes, model_id: str, placements: dict[str, Placement], fitted: tuple[str, ...] = ()
) -> Tensors:
    decoded = decode(inputs["image"].item(), shapes.canvas_side)
    canvas, frame = letterbox(decoded.image, shapes.canvas_side, decoded.size)
    return {
        "canvas": canvas[None],
        "frame": frame[None],
        "given": _given_elements(inputs, frame, decoded.size, shapes.max_elements)[None],
        "placement_name": inputs.get("placement", _NOTHING),
        "options": inputs.get("explain_options", _NOTHING),
        # Explaining would otherwise decode a PNG or a WebP a second time.
        "crops": np.array([[cut_crops(decoded.stored)]], object)
        if decoded.stored and "explain_options" in inputs
        else _NOTHING,
        "model": np.array([[model_id.encode()]], object),
        "fitted_names": np.array([[name.encode() for name in fitted] + [b""] * (FITTED_SLOTS - len(fitted))], object),
        "size": np.array([decoded.size], np.int32),
        "first_frame_only": np.array([[decoded.first_frame_only]]),
        **_placement_fit(inputs, decoded.size, placements),
    }


def _placement_fit(inputs: Tensors, size: tuple[int, int], placements: dict[str, Placement]) -> Tensors:
    """An ad with no placement, or an empty one, fits and is wholly in view."""
    name = inputs["placement"].item().decode(errors="replace") if "placement" in inputs else ""
    if name and name not in placements:
        raise ScoringError(ErrorCode.INVALID_REQUEST, f"placement {name[:40]!r} is not one of {', '.join(placements)}")
    placement = placements[name] if name else Placement([list(size)])
    return {
        "size_ok": np.array([[placement.takes_size(*size)]]),
        "weight_ok": np.array([[placement.takes_weight(len(inputs["image"].item()))]]),
        "safe_area": np.array([placement.safe_area(*size)], np.float32),
    }


def _given_elements(
    inputs: Tensors, frame: NDArray[np.float32], size: tuple[int, int], limit: int
) -> NDArray[np.float32]:
    """The caller's boxes as rows like the detector's, padded with rows of confidence 0."""
    boxes = inputs["boxes"][0] if "boxes" in inputs else np.zeros((0, 4), np.float32)
    names = inputs["box_kinds"][0] if "box_kinds" in inputs else ()
    if len(boxes) != len(names):
        raise ScoringError(ErrorCode.INVALID_REQUEST, f"{len(boxes)} boxes came with {len(names)} kinds")
    if len(boxes) > limit:
        raise ScoringError(ErrorCode.INVALID_REQUEST, f"{len(boxes)} boxes are over the limit of {limit}")

    given = np.zeros((limit, ELEMENT_FIELDS), np.float32)
    for row, name, box in zip(given, names, boxes, strict=False):
        kind = name.decode(errors="replace")
        if kind not in KINDS:
            raise ScoringError(ErrorCode.INVALID_REQUEST, f"kind {kind[:40]!r} is not one of {', '.join(KINDS)}")
        row[:] = *to_canvas(callers_box(f"{kind} box", box, size)[None], frame)[0], 1, KINDS.index(kind)
    return given
