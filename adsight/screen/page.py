"""An ad's pixels at their own resolution, and the text on them."""

import math
from dataclasses import dataclass, field

import numpy as np

from adsight.ensemble import PAGE_PIXELS, Tensors
from adsight.explain.explanation import TextLine
from adsight.images.decoding import decode
from adsight.images.geometry import Box, as_box
from adsight.screen.ocr import Line, Ocr, Reading, Rgb
from adsight.steps.base import DECODED

LONGEST_PAGE = 16384
"""A longer ad is reduced to this length, which OpenCV takes."""
READABLE_CONFIDENCE = 0.6
# A line is read again, mirrored and upside down, if it is among the largest and its reading is in doubt.
TURNED_LINES, TURNED_WIDTH, UNDOUBTED = 3, 256, 0.97


@dataclass(frozen=True)
class Page:
    pixels: Rgb
    size: tuple[int, int]
    """Of the ad itself."""
    lines: list[Line] | None = None
    """None if the text was not read."""
    turned: dict[int, tuple[Reading, Reading]] = field(default_factory=dict)
    """By line: how its start reads in a mirror, and upside down."""

    @classmethod
    def of(cls, tensors: Tensors, ocr: Ocr | None) -> "Page":
        """From the explain step's inputs."""
        width, height = tensors["frame"][0, 4:].astype(int).tolist()
        kept = DECODED in tensors
        pixels = np.asarray(tensors[DECODED].item()(page_length)) if kept else page_pixels(tensors["image"].item())
        return cls.read(pixels, (width, height), ocr) if ocr else cls(pixels, (width, height))

    @classmethod
    def read(cls, pixels: Rgb, size: tuple[int, int], ocr: Ocr) -> "Page":
        lines, turned = ocr.read(pixels), {}
        long_lines = [index for index, line in enumerate(lines) if line.size[0] > 1.5 * line.size[1]]
        for index in sorted(long_lines, key=lambda index: -math.prod(lines[index].size))[:TURNED_LINES]:
            if is_undoubted(lines[index]):
                break
            start = lines[index].pixels[:, :TURNED_WIDTH]
            mirrored, upside_down = (ocr.read_line(each.copy()) for each in (start[:, ::-1], start[::-1, ::-1]))
            turned[index] = mirrored, upside_down
        return cls(pixels, size, lines, turned)

    @property
    def scale(self) -> float:
        """The page's pixels to one of the ad's."""
        return max(self.pixels.shape[:2]) / max(self.size)

    @property
    def readable(self) -> list[Line]:
        return [line for line in self.lines or () if is_readable(line)]

    def text(self) -> tuple[TextLine, ...]:
        return tuple(
            TextLine(line.reading.text, self.in_ad(line.box), round(line.reading.confidence, 3))
            for line in self.readable
        )

    def in_ad(self, box: np.ndarray) -> Box:
        """From the page's pixels to the ad's."""
        return as_box((box / self.scale).clip(0, self.size * 2))


def page_pixels(encoded: bytes) -> Rgb:
    return np.asarray(decode(encoded, page_length).image)


def page_length(size: tuple[int, int]) -> int:
    return min(LONGEST_PAGE, round(max(size) * min(1, math.sqrt(PAGE_PIXELS) / math.sqrt(size[0] * size[1]))))


def is_readable(line: Line) -> bool:
    """The finder takes some objects for a letter, so a lone one must be certain."""
    return line.reading.confidence >= (READABLE_CONFIDENCE if len(line.reading.text) > 1 else UNDOUBTED)


def is_undoubted(line: Line) -> bool:
    """The reader skips what it cannot make out, so too few letters for the line's length are a doubt too."""
    length, height = line.size
    return line.reading.confidence >= UNDOUBTED and len(line.reading.text.replace(" ", "")) >= 0.8 * length / height
