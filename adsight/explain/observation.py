"""Everything that the explain step measures in one ad, before any of it is judged."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adsight.ensemble import Tensors
from adsight.explain import colour
from adsight.explain.copywriting import Copy, read_copy
from adsight.explain.explanation import Gaze
from adsight.explain.fidelity import Detail, cut_crops, measure_detail
from adsight.explain.itti_koch import itti_koch
from adsight.explain.options import Explain
from adsight.explain.scanpath import gaze_on, scanpath
from adsight.images.decoding import decode, stored_pixels
from adsight.images.geometry import Box, area, as_box
from adsight.vocabulary import KINDS, RULES

# Advice names an element, so it takes more confidence than listing one does.
ADVISED_CONFIDENCE = 0.4
READABLE_LINE_PIXELS = 10
COLOUR_SAMPLES = 64


@dataclass(frozen=True)
class Seen:
    kind: str
    box: Box
    confidence: float
    gaze: Gaze


@dataclass(frozen=True)
class Measured:
    value: float
    box: Box


@dataclass(frozen=True)
class Observation:
    size: tuple[int, int]
    heatmap: NDArray[np.float32]
    path: NDArray[np.float64]
    elements: list[Seen]
    failure: dict[str, float]
    """SSAT's probability that each rule fails."""
    detail: Detail
    hues: list[dict[str, float]]
    copy: Copy | None
    measures: dict[str, Measured]

    def of_kind(self, *kinds: str) -> list[Seen]:
        return _of_kind(self.elements, *kinds)


def observe(tensors: Tensors, options: Explain) -> Observation:
    canvas, frame, layout = (tensors[name][0] for name in ("canvas", "frame", "layout"))
    encoded, size = tensors["image"].item(), (int(frame[4]), int(frame[5]))
    detail = measure_detail(tensors["crops"].item() or cut_crops(stored_pixels(encoded)), size)
    left, top, width, height = (frame[:4] * len(canvas)).round().astype(int)
    pixels = canvas[top : top + height, left : left + width]

    heatmap = tensors["gaze_map"][0]
    if options.saliency == "itti-koch":
        heatmap = itti_koch(Image.fromarray(pixels), len(heatmap))
    path = scanpath(heatmap, size)
    rows = layout[layout[:, 4] > 0]
    elements = [
        Seen(KINDS[int(row[5])], as_box(row[:4]), float(row[4]), gaze)
        for row, gaze in zip(rows, gaze_on(rows[:, :4], heatmap, path, size), strict=True)
    ]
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
        dict(zip(RULES, tensors["rule_failure"][0].tolist(), strict=True)),
        detail,
        colour.hue_clusters(sample),
        read_copy(decode(encoded).image) if options.ocr else None,
        {name: Measured(value, whole) for name, value in of_the_whole.items()} | _of_elements(elements, pixels, size),
    )


def _of_kind(elements: list[Seen], *kinds: str) -> list[Seen]:
    return [each for each in elements if each.kind in kinds and each.confidence >= ADVISED_CONFIDENCE]


def _of_elements(elements: list[Seen], pixels: colour.Pixels, size: tuple[int, int]) -> dict[str, Measured]:
    """An ad needs only one logo or button that works, so each measure is of its best."""
    scale = np.tile(np.divide(pixels.shape[1::-1], size), 2)

    def in_pixels(element: Seen) -> Box:
        x1, y1, x2, y2 = as_box(np.minimum(element.box * scale, np.tile(pixels.shape[1::-1], 2) - [1, 1, 0, 0]))
        return x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)

    def share_of_area(element: Seen) -> float:
        return float(area(np.array(element.box, np.float32))) / size[0] / size[1]

    lines = [each for each in _of_kind(elements, "text") if np.ptp(in_pixels(each)[1::2]) >= READABLE_LINE_PIXELS]
    headline = sorted(lines, key=share_of_area)[-1:]
    # Any listed logo may be the large one.
    logos = [each for each in elements if each.kind == "logo"] if _of_kind(elements, "logo") else []
    candidates = {
        "logo_area": [(share_of_area(each), each) for each in logos],
        "brand_gaze": [(each.gaze.attention, each) for each in _of_kind(elements, "logo", "product")],
        "button_gaze": [(each.gaze.attention, each) for each in _of_kind(elements, "cta")],
        "button_contrast": [
            (colour.contrast_with_surround(pixels, in_pixels(each)), each) for each in _of_kind(elements, "cta")
        ],
        "headline_contrast": [(colour.contrast_within(pixels, in_pixels(each)), each) for each in headline],
    }
    best = {name: max(found, key=lambda pair: pair[0]) for name, found in candidates.items() if found}
    return {name: Measured(value, element.box) for name, (value, element) in best.items()}
