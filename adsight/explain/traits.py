"""What a designer can change in an ad, as numbers. `adsight-train fit` and advice both measure it here."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adsight.ensemble import Tensors
from adsight.explain import colour
from adsight.images.cells import covered_cells
from adsight.placements import ADVISED_CONFIDENCE
from adsight.vocabulary import ATTRIBUTE_LABELS, COMMON_KINDS, KIND_NAMES, KINDS

SAMPLE_SIDE = 96
EMPTY_STEP = 3
"""A pixel that differs from its neighbours by fewer grey levels is empty space."""
MUCH_OF_A_HUE = 0.15
# Where each hue ends, in degrees.
HUES = {"red": 15, "orange": 42, "yellow": 70, "green": 170, "blue": 255, "purple or pink": 340}
# Where each shape ends, in width over height.
SHAPES = {"tall": 0.9, "square": 1.1, "wide": 2.5, "banner": math.inf}
_STYLES = {
    "lifestyle": "a lifestyle photo",
    "studio": "a studio shot",
    "typographic": "a typographic design",
    "illustration": "an illustration",
    "collage": "a collage",
}


@dataclass(frozen=True)
class Trait:
    more: str
    less: str
    """Both follow "try" and "with"."""
    amount: str = ""
    """A value's format. Without one, an ad either has the trait or has not."""
    unit: str = ""
    """A template that says what such a value is."""
    kind: str = ""
    """The element that it is about."""


def _traits_of(kind: str) -> dict[str, Trait]:
    name = KIND_NAMES[kind]
    presence = {kind: Trait(f"{'an' if name[0] in 'aeiou' else 'a'} {name}", f"no {name}", kind=kind)}
    if kind not in COMMON_KINDS:
        return presence
    gaze = {f"{kind}_gaze": Trait(f"more gaze on the {name}", f"less gaze on the {name}", "{:.1%}", "{} of gaze", kind)}
    if kind == "text":
        return {"text_area": Trait("more text", "less text", "{:.1%}", "{} of the ad", kind), **gaze}
    return (
        presence
        | {f"{kind}_area": Trait(f"a larger {name}", f"a smaller {name}", "{:.1%}", "{} of the ad", kind)}
        | gaze
    )


# Fitted bundles store these names.
TRAITS = {
    **{name: trait for kind in KINDS for name, trait in _traits_of(kind).items()},
    "text_lines": Trait("more lines of text", "fewer lines of text", "{:.0f}", "{} lines", "text"),
    "brightness": Trait("a lighter picture", "a darker picture", "{:.0%}", "a brightness of {}"),
    "contrast": Trait("more contrast", "less contrast", "{:.0%}", "a contrast of {}"),
    "colourfulness": Trait("stronger colours", "quieter colours", "{:.0f}", "a colourfulness of {}"),
    **{hue.split()[0]: Trait(f"plenty of {hue}", f"little {hue}") for hue in HUES},
    "empty_space": Trait("more empty space", "less empty space", "{:.0%}", "{} of the ad"),
    **{style: Trait(thing, f"a style other than {thing}") for style, thing in _STYLES.items()},
    **{shape: Trait(f"a {shape} format", f"a format other than {shape}") for shape in SHAPES},
}


def measure_traits(tensors: Tensors) -> dict[str, float]:
    """From the explain step's inputs: every trait but the styles. NaN where the ad does not show it."""
    canvas, frame, layout, gaze = (tensors[name][0] for name in ("canvas", "frame", "layout", "gaze_map"))
    left, top, width, height = (frame[:4] * len(canvas)).round().astype(int)
    shape = next(name for name, limit in SHAPES.items() if frame[4] / frame[5] < limit)
    return {
        **_of_elements(layout, frame[4:], gaze),
        **_of_pixels(Image.fromarray(canvas[top : top + height, left : left + width])),
        **{name: float(name == shape) for name in SHAPES},
    }


def style_traits(probabilities: NDArray[np.float32]) -> dict[str, float]:
    """From the `visual_style` output, which no step may read."""
    styles = ATTRIBUTE_LABELS["visual_style"]
    likeliest = np.eye(len(styles))[probabilities.argmax()] if np.isfinite(probabilities).all() else probabilities
    return dict(zip(styles, likeliest.tolist(), strict=True))


def element_boxes(layout: NDArray[np.float32], kind: str) -> NDArray[np.float32]:
    return layout[(layout[:, 5] == KINDS.index(kind)) & (layout[:, 4] >= ADVISED_CONFIDENCE), :4]


def _of_elements(layout: NDArray[np.float32], size: NDArray[np.float32], gaze: NDArray[np.float32]) -> dict[str, float]:
    listed = {KINDS[int(kind)] for kind in layout[layout[:, 4] > 0, 5]}
    cells, values = np.arange(len(gaze), dtype=np.float32), {}
    for kind in KINDS:
        boxes = element_boxes(layout, kind) / np.tile(size, 2)
        columns, rows = (covered_cells(boxes[:, axis], boxes[:, axis + 2], cells) for axis in (0, 1))
        cover = (rows.T @ columns).clip(max=1)
        # A doubtful detection is neither there nor missing, and a missing element has no size.
        values[kind] = 1.0 if len(boxes) else math.nan if kind in listed else 0.0
        values[f"{kind}_area"] = float(cover.mean()) if len(boxes) or kind == "text" else math.nan
        values[f"{kind}_gaze"] = float((cover * gaze).sum()) if len(boxes) else math.nan
    values["text_lines"] = len(element_boxes(layout, "text"))
    return {name: value for name, value in values.items() if name in TRAITS}


def _of_pixels(image: Image.Image) -> dict[str, float]:
    sample = image.reduce(max(1, round(math.sqrt(image.width * image.height) / SAMPLE_SIDE)))
    pixels, grey = np.asarray(sample), np.asarray(sample.convert("L"), np.float32)
    steps = sum(abs(np.diff(grey, axis=axis, prepend=grey.take([0], axis))) for axis in (0, 1))
    shares = dict.fromkeys(HUES, 0.0)
    for cluster in colour.hue_clusters(pixels):
        shares[next((hue for hue, limit in HUES.items() if cluster["hue"] < limit), "red")] += cluster["share"]
    return {
        "brightness": float(grey.mean()) / 255,
        "contrast": float(grey.std()) / 127.5,
        "colourfulness": colour.colourfulness(pixels),
        **{hue.split()[0]: float(share >= MUCH_OF_A_HUE) for hue, share in shares.items()},
        "empty_space": float(np.mean(steps < EMPTY_STEP)),
    }
