"""The first step: an encoded file, and the boxes and placement that came with it, become fixed-size tensors."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adsight.ensemble import ELEMENT_FIELDS, FITTED_SLOTS, Shapes, Tensors
from adsight.errors import ErrorCode, ScoringError
from adsight.explain.fidelity import cut_crops
from adsight.images.decoding import decode
from adsight.images.folding import fold, is_folded, tiles_of, unfolded_length
from adsight.images.geometry import callers_box
from adsight.images.letterbox import frame_of, letterbox, to_canvas
from adsight.placements import Placement, scored_with
from adsight.steps.base import DECODED
from adsight.system import malloc
from adsight.vocabulary import KINDS

MOST_PIXELS_KEPT = 2048 * 2048
_NOTHING = np.array([[b""]], object)


@dataclass(frozen=True)
class Preprocessor:
    shapes: Shapes
    model_id: str = ""
    placements: dict[str, Placement] = field(default_factory=dict)
    fitted: tuple[str, ...] = ()
    precision: str = ""

    def __post_init__(self) -> None:
        malloc.keep_picture_buffers()

    def __call__(self, inputs: Tensors) -> Tensors:
        side, max_tiles = self.shapes.canvas_side, self.shapes.max_tiles
        # Bundles of format 1, which never fold, keep their scores to the last digit.
        exact = max_tiles == 1
        decoded = decode(inputs["image"].item(), lambda size: unfolded_length(size, side, max_tiles), exact)
        outputs = self.without_pixels(inputs, decoded.size) | self.canvases(decoded.image, decoded.size)
        outputs["first_frame_only"] = np.array([[decoded.first_frame_only]])
        outputs["frame_number"] = np.array([[decoded.frame_number]], np.int32)
        if decoded.stored and "explain_options" in inputs:
            # Explaining would otherwise decode a PNG or a WebP a second time.
            outputs["crops"] = np.array([[cut_crops(decoded.stored)]], object)
            if math.prod(decoded.size) <= MOST_PIXELS_KEPT:
                outputs[DECODED] = np.array([[decoded.at_another_size]], object)
        return outputs

    def canvases(self, image: Image.Image, size: tuple[int, int]) -> Tensors:
        """`size` is that of `image` before the decoder reduced it."""
        side, max_tiles = self.shapes.canvas_side, self.shapes.max_tiles
        canvas = letterbox(image, side, size)[0][None]
        folded = fold(image, side, max_tiles, size)[0][None] if is_folded(size, max_tiles) else canvas
        return {"canvas": canvas, "folded": folded}

    def without_pixels(self, inputs: Tensors, size: tuple[int, int]) -> Tensors:
        """Every output but the two canvases, for a still image of `size`."""
        frame = frame_of(size, self.shapes.canvas_side)
        names = [name.encode() for name in self.fitted]
        return {
            "frame": frame[None],
            "tiles": tiles_of(size, self.shapes.canvas_side, self.shapes.max_tiles)[None],
            "given": _given_elements(inputs, frame, size, self.shapes.max_elements)[None],
            "placement_name": inputs.get("placement", _NOTHING),
            "options": inputs.get("explain_options", _NOTHING),
            "crops": _NOTHING,
            "model": np.array([[self.model_id.encode()]], object),
            "fitted_names": np.array([names + [b""] * (FITTED_SLOTS - len(names))], object),
            "size": np.array([size], np.int32),
            "first_frame_only": np.array([[False]]),
            "frame_number": np.array([[1]], np.int32),
            **_placement_fit(inputs, size, self.placements, self.precision),
        }


def _placement_fit(inputs: Tensors, size: tuple[int, int], placements: dict[str, Placement], precision: str) -> Tensors:
    """An ad with no placement, or an empty one, fits and is wholly in view."""
    name = inputs["placement"].item().decode(errors="replace") if "placement" in inputs else ""
    if name and name not in placements:
        raise ScoringError(ErrorCode.INVALID_REQUEST, f"placement {name[:40]!r} is not one of {', '.join(placements)}")
    placement = placements[name] if name else Placement([list(size)])
    return {
        "scored_with": np.array([[scored_with(precision, placement if name else None).encode()]], object),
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
