"""Everything that the explain step measures in one ad, before any of it is judged."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adsight.ensemble import Tensors
from adsight.explain import colour
from adsight.explain.copywriting import Copy
from adsight.explain.explanation import Gaze, Region, TextLine
from adsight.explain.fidelity import Detail, cut_crops, measure_detail
from adsight.explain.itti_koch import itti_koch
from adsight.explain.options import Explain
from adsight.explain.scanpath import gaze_on, scanpath
from adsight.images.decoding import stored_pixels
from adsight.images.geometry import Box, area, as_box, callers_box, share_inside
from adsight.placements import ADVISED_CONFIDENCE
from adsight.vocabulary import KINDS, RULES

READABLE_LINE_PIXELS = 10
COLOUR_SAMPLES = 64


@dataclass(frozen=True)
class ObservedElement:
    kind: str
    box: Box
    confidence: float
    gaze: Gaze


@dataclass(frozen=True)
class Measurement:
    value: float
    box: Box


@dataclass(frozen=True)
class Observation:
    size: tuple[int, int]
    heatmap: NDArray[np.float32]
    path: NDArray[np.float64]
    elements: list[ObservedElement]
    regions: dict[str, Region]
    failure: dict[str, float]
    """SSAT's probability that each rule fails."""
    detail: Detail
    hues: list[dict[str, float]]
    copy: Copy | None
    measures: dict[str, Measurement]

    def of_kind(self, *kinds: str) -> list[ObservedElement]:
        return _of_kind(self.elements, *kinds)


def observe(tensors: Tensors, options: Explain, text: Sequence[TextLine] | None) -> Observation:
    """`text` is None if it was not read."""
    canvas, frame, layout = (tensors[name][0] for name in ("canvas", "frame", "layout"))
    encoded, size = tensors["image"].item(), (int(frame[4]), int(frame[5]))
    detail = measure_detail(tensors["crops"].item() or cut_crops(stored_pixels(encoded)), size)
    left, top, width, height = (frame[:4] * len(canvas)).round().astype(int)
    pixels = canvas[top : top + height, left : left + width]

    heatmap, gaze, gaze_frame = tensors["gaze_map"][0], tensors["gaze"][0], frame
    if options.saliency == "itti-koch":
        heatmap = gaze = itti_koch(Image.fromarray(pixels), len(heatmap))
        gaze_frame = np.array([0, 0, 1, 1, *size], np.float32)
    path = scanpath(heatmap, size)
    gaze_on_boxes = functools.partial(gaze_on, gaze=gaze, frame=gaze_frame, path=path)
    rows = layout[layout[:, 4] > 0]
    elements = [
        ObservedElement(KINDS[int(row[5])], as_box(row[:4]), round(float(row[4]), 4), on_element)
        for row, on_element in zip(rows, gaze_on_boxes(rows[:, :4]), strict=True)
    ]
    boxes = [callers_box(f"region {name[:40]!r}", box, size) for name, box in options.regions.items()]
    regions = map(Region, map(as_box, boxes), gaze_on_boxes(np.reshape(boxes, (-1, 4))))
    stride = max(1, round(np.sqrt(width * height) / COLOUR_SAMPLES))
    sample = np.ascontiguousarray(pixels[::stride, ::stride])
    whole = (0, 0, *size)
    of_the_whole = {
        "colourfulness": colour.colourfulness(sample),
        "vivid_share": colour.vivid_share(sample),
        "edge_width": detail.edge_width,
        "blockiness": detail.blockiness,
        "element_count": len(elements),
        "promo_count": len(_of_kind(elements, "promo")),
    }
    return Observation(
        size,
        heatmap,
        path,
        elements,
        dict(zip(options.regions, regions, strict=True)),
        dict(zip(RULES, tensors["rule_failure"][0].tolist(), strict=True)),
        detail,
        colour.hue_clusters(sample),
        None if text is None else Copy([line.text for line in text if len(line.text) > 1]),
        {name: Measurement(value, whole) for name, value in of_the_whole.items()}
        | _of_elements(elements, text, pixels, size),
    )


def _of_kind(elements: list[ObservedElement], *kinds: str) -> list[ObservedElement]:
    return [each for each in elements if each.kind in kinds and each.confidence >= ADVISED_CONFIDENCE]


def _of_elements(
    elements: list[ObservedElement], text: Sequence[TextLine] | None, pixels: colour.Pixels, size: tuple[int, int]
) -> dict[str, Measurement]:
    """An ad needs only one logo or button that works, so each measure is of its best."""
    scale = np.tile(np.divide(pixels.shape[1::-1], size), 2)

    def in_pixels(element: ObservedElement | TextLine) -> Box:
        x1, y1, x2, y2 = as_box(np.minimum(element.box * scale, np.tile(pixels.shape[1::-1], 2) - [1, 1, 0, 0]))
        return x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)

    def share_of_area(element: ObservedElement) -> float:
        return float(area(np.array(element.box, np.float32))) / size[0] / size[1]

    lines = [each for each in _of_kind(elements, "text") if np.ptp(in_pixels(each)[1::2]) >= READABLE_LINE_PIXELS]
    headline: Sequence[ObservedElement | TextLine] = sorted(lines, key=share_of_area)[-1:]
    if text is not None:
        headline = sorted(_free_copy(text, elements), key=_letter_height)[-1:]
    # Any listed logo may be the large one.
    logos = [each for each in elements if each.kind == "logo"] if _of_kind(elements, "logo") else []
    candidates: dict[str, Sequence[tuple[float, ObservedElement | TextLine]]] = {
        "logo_area": [(share_of_area(each), each) for each in logos],
        "brand_gaze": [(each.gaze.attention, each) for each in _of_kind(elements, "logo", "product")],
        "button_gaze": [(each.gaze.attention, each) for each in _of_kind(elements, "cta")],
        "button_contrast": [
            (colour.contrast_with_surround(pixels, in_pixels(each)), each) for each in _of_kind(elements, "cta")
        ],
        "headline_contrast": [
            (colour.contrast_within(pixels, in_pixels(each)), each)
            for each in headline
            if np.ptp(in_pixels(each)[1::2]) >= READABLE_LINE_PIXELS
        ],
        "headline_height": [(_letter_height(each) / math.sqrt(size[0] * size[1]), each) for each in headline if text],
    }
    best = {name: max(found, key=lambda pair: pair[0]) for name, found in candidates.items() if found}
    return {name: Measurement(value, element.box) for name, (value, element) in best.items()}


def _free_copy(text: Sequence[TextLine], elements: list[ObservedElement]) -> list[TextLine]:
    """The lines of words that are no part of a logo, a button, an offer or a pack."""
    holders = np.reshape([each.box for each in elements if each.kind in ("logo", "cta", "promo", "product")], (-1, 4))
    boxes = np.reshape([line.box for line in text], (-1, 4))
    held = share_inside(boxes, holders)
    return [
        line
        for line, share in zip(text, held.max(axis=1, initial=0), strict=True)
        if share < 0.6 and sum(map(str.isalpha, line.text)) > 1
    ]


def _letter_height(line: ObservedElement | TextLine) -> int:
    return min(line.box[2] - line.box[0], line.box[3] - line.box[1])
