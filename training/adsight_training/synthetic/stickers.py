"""Shapes and type as transparent pictures with boxes, and ways to put them together."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from adsight_training.data.boxes import Boxes
from adsight_training.data.labelled import Labelled

type Colour = tuple[int, ...]
type Size = tuple[int, int]
type Outline = Sequence[tuple[float, float]]
"""A polygon in fractions of the sticker."""

SHIELD = ((0.5, 0), (0.75, 0.1), (1, 0.12), (0.97, 0.55), (0.8, 0.82), (0.5, 1), (0.2, 0.82), (0.03, 0.55), (0, 0.12))
TAG = ((0, 0.5), (0.12, 0), (1, 0), (1, 1), (0.12, 1))
RIBBON = ((0, 0), (1, 0), (0.93, 0.5), (1, 1), (0, 1), (0.07, 0.5))
TICK = ((0, 0.55), (0.15, 0.4), (0.38, 0.62), (0.85, 0.08), (1, 0.22), (0.38, 0.92))


def star(points: int, depth: float) -> Outline:
    turns = np.arange(2 * points)
    reach, angle = np.where(turns % 2, depth, 1) / 2, np.pi * turns / points
    return list(zip(0.5 + reach * np.sin(angle), 0.5 - reach * np.cos(angle), strict=True))


CIRCLE = star(32, 1)


def shape(outline: Outline, size: Size, colour: Colour) -> Labelled:
    image = Image.new("RGBA", size)
    ImageDraw.Draw(image).polygon([(x * size[0], y * size[1]) for x, y in outline], colour)
    return Labelled(image, Boxes.of())


def slab(size: Size, roundness: float, fill: Colour | None, border: Colour | None = None) -> Labelled:
    image = Image.new("RGBA", size)
    corners = (0, 0, size[0] - 1, size[1] - 1)
    ImageDraw.Draw(image).rounded_rectangle(corners, int(roundness * min(size) / 2), fill, border, width=3)
    return Labelled(image, Boxes.of())


def lettering(words: str, font: ImageFont.FreeTypeFont, colour: Colour) -> Labelled:
    """One line, boxed with about the margin that OCR leaves."""
    left, top, right, bottom = map(int, font.getbbox(words))
    margin = 5
    image = Image.new("RGBA", (right - left + 2 * margin, bottom - top + 2 * margin), (*colour, 0))
    ImageDraw.Draw(image).text((margin - left, margin - top), words, colour, font)
    return Labelled(image, Boxes.all_of_kind("text", [(0, 0, 1, 1)]))


def stacked(*parts: Labelled) -> Labelled:
    """Each centred on the one before."""
    sizes = np.array([part.image.size for part in parts])
    return _arranged(parts, (sizes.max(axis=0) - sizes) // 2)


def row(*parts: Labelled, gap: int = 4) -> Labelled:
    widths, heights = np.array([part.image.size for part in parts]).T
    return _arranged(parts, np.stack([_starts(widths, gap), (heights.max() - heights) // 2], axis=1))


def column(*parts: Labelled, gap: int = 2, align: float = 0.5) -> Labelled:
    widths, heights = np.array([part.image.size for part in parts]).T
    return _arranged(parts, np.stack([((widths.max() - widths) * align).astype(int), _starts(heights, gap)], axis=1))


def padded(part: Labelled, across: float, down: float) -> Size:
    return round(part.image.width + 2 * across), round(part.image.height + 2 * down)


def fitted(part: Labelled, width: float, height: float) -> Labelled:
    return part.scaled(min(width / part.image.width, height / part.image.height))


def as_kind(kind: str, part: Labelled) -> Labelled:
    """Boxes the whole sticker. Its text stays boxed too, except in a logo, as in the labels of real ads."""
    whole = Boxes.all_of_kind(kind, [np.divide(part.image.getbbox() or (0, 0, 0, 0), part.image.size * 2)])
    return Labelled(part.image, whole if kind == "logo" else Boxes.joined([whole, part.boxes]))


def _starts(lengths: np.ndarray, gap: int) -> np.ndarray:
    return np.cumsum(lengths + gap) - lengths - gap


def _arranged(parts: Sequence[Labelled], corners: np.ndarray) -> Labelled:
    width, height = (corners + [part.image.size for part in parts]).max(axis=0).tolist()
    image, boxes = Image.new("RGBA", (width, height)), []
    for part, (left, top) in zip(parts, corners.tolist(), strict=True):
        image.alpha_composite(part.image.convert("RGBA"), (left, top))
        boxes.append(part.boxes_within(image.size, left, top))
    return Labelled(image, Boxes.joined(boxes))
