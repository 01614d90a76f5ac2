"""Finds lines of text, and reads them letter for letter."""

import functools
import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from adsight.ensemble import Step
from adsight.runtimes import load_derived
from adsight.runtimes.cache import cached_bytes
from adsight.screen import ocr_graphs
from adsight.screen.ocr_graphs import FINDER, FRAME_WIDTH, LINE_HEIGHT, READER
from adsight.settings import Settings
from adsight.steps.base import Forward

cv2.setNumThreads(0)  # Ads run side by side, each on one core.

type Rgb = NDArray[np.uint8]
type Quad = NDArray[np.float32]
"""(4, 2): a line's corners in pixels, clockwise from the one where its first letter's top is."""

FINDER_SIDE = 512
"""The finder sees an ad at the area of a square of this side."""
LONGEST_FINDER_SIDE = 2048
# Each new shape costs a runtime as much as a few calls, so lengths are rounded to these.
FINDER_STEP, READER_STEP = 32, 32
WIDEST_LINE = 1600
MAX_LINES = 64
INK, SURE_INK, GROWTH = 0.3, 0.5, 1.6
"""As PP-OCR sets them. The finder marks only a line's core, which is grown again."""
BLANK = 0


@dataclass(frozen=True)
class Reading:
    """What the reader makes of a line's frames, which are slices a sixth of its height wide."""

    text: str
    frames: NDArray[np.intp]
    """(characters, 2): each one's first frame, and the one after its last."""
    confidences: NDArray[np.float32]
    """For each character."""
    classes: NDArray[np.int64]
    log_chances: NDArray[np.float32]
    """Both are (frames, candidates), likeliest first."""
    features: NDArray[np.float32]
    """(frames, features): what the reader's last layer sees."""

    @functools.cached_property
    def confidence(self) -> float:
        return float(self.confidences.mean()) if self.text else 0


@dataclass(frozen=True)
class Line:
    quad: Quad
    pixels: Rgb
    """The line laid level, `LINE_HEIGHT` high."""
    reading: Reading

    @functools.cached_property
    def box(self) -> NDArray[np.float32]:
        return np.concatenate([self.quad.min(axis=0), self.quad.max(axis=0)])

    @functools.cached_property
    def size(self) -> tuple[float, float]:
        return quad_size(self.quad)


class Ocr:
    """Threads may share it."""

    def __init__(self, finder: Forward, reader: Forward) -> None:
        self._finder, self._reader = finder, reader
        self.alphabet = cached_bytes(_source_hash(), ocr_graphs.read_alphabet).tobytes().decode().split("\n")
        self.characters = frozenset(self.alphabet)

    @classmethod
    def load(cls, settings: Settings) -> "Ocr":
        """Where the networks run in batches, it runs on the processor all the same."""
        settings = replace(settings, runtime="openvino", precision="") if settings.runs_batches else settings

        def derive(step: Step) -> Callable[[], bytes]:
            scales = ocr_graphs.shipped_scales(step) if settings.precision == "int8" else {}
            return lambda: ocr_graphs.derive_ocr_graph(step, scales).SerializeToString()

        return cls(*(load_derived(derive(step), _source_hash(), step, settings) for step in (FINDER, READER)))

    def read(self, page: Rgb, finder_side: int = FINDER_SIDE) -> list[Line]:
        """In reading order. A line may be empty, if it only looks like text."""
        return [self._read_quad(page, quad) for quad in self.find(page, finder_side)]

    def find(self, page: Rgb, side: int = FINDER_SIDE) -> list[Quad]:
        height, width = page.shape[:2]
        # Enlarging a small ad more than this shows the finder nothing new.
        scale = min(
            side / math.sqrt(width * height), LONGEST_FINDER_SIDE / max(width, height), 1.5 * side / FINDER_SIDE
        )
        size = [FINDER_STEP * max(1, round(length * scale / FINDER_STEP)) for length in (width, height)]
        ink = self._finder({"pixels": resized(page, *size)[None]})["ink"][0, 0]
        marked = cv2.dilate((ink > INK).view(np.uint8), np.ones((2, 2), np.uint8))
        contours = cv2.findContours(marked, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        cores = sorted(map(cv2.minAreaRect, contours), key=lambda core: -math.prod(core[1]))
        quads = [_grown(core) for core in cores[: 2 * MAX_LINES] if min(core[1]) >= 2 and _ink_in(core, ink) > SURE_INK]
        to_page = np.divide((width, height), size, dtype=np.float32)
        return _in_reading_order([quad * to_page for quad in quads[:MAX_LINES]])

    def read_line(self, pixels: Rgb) -> Reading:
        width = pixels.shape[1]
        padded = cv2.copyMakeBorder(pixels, 0, 0, 0, -width % READER_STEP, cv2.BORDER_CONSTANT, value=(127,) * 3)
        outputs = self._reader({"pixels": padded[None]})
        logits, classes, features = (outputs[tensor.name][0, : -(-width // FRAME_WIDTH)] for tensor in READER.outputs)
        log_chances = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        best = classes[:, 0]
        starts = np.flatnonzero(np.diff(best, prepend=-1))
        chances = np.exp(np.maximum.reduceat(log_chances[:, 0], starts))
        drawn = np.flatnonzero((best[starts] != BLANK) & (best[starts] != len(self.alphabet) - 1))
        kept = np.flatnonzero(best[starts] != BLANK)
        kept = kept[(kept >= drawn[0]) & (kept <= drawn[-1])] if len(drawn) else drawn  # Less the outer spaces.
        frames = np.stack([starts, np.append(starts[1:], len(best))], axis=1)[kept]
        text = "".join(self.alphabet[index] for index in best[starts[kept]])
        return Reading(text, frames, chances[kept], classes, log_chances, features)

    def _read_quad(self, page: Rgb, quad: Quad) -> Line:
        """A line that stands on end may run down or up, or be one upright letter."""
        width, height = quad_size(quad)
        turns = (0,) if height < 1.5 * width else (-1, 1) if height > 2.5 * width else (0, -1, 1)
        lines = (
            Line(turned, pixels, self.read_line(pixels))
            for turned in (np.roll(quad, turn, axis=0) for turn in turns)
            for pixels in [line_pixels(page, turned)]
        )
        return max(lines, key=lambda line: line.reading.confidence * min(len(line.reading.text), 3) ** 0.1)


def quad_size(quad: Quad) -> tuple[float, float]:
    """Along the line, and across it."""
    first, second, _, last = quad.tolist()
    return math.dist(first, second), math.dist(first, last)


def line_pixels(page: Rgb, quad: Quad) -> Rgb:
    length, height = quad_size(quad)
    # Cut at a whole multiple of the reader's size, so that reducing it averages every pixel.
    factor = min(max(1, round(height / LINE_HEIGHT)), 4)
    width = min(max(round(LINE_HEIGHT * length / height), FRAME_WIDTH), WIDEST_LINE)
    along, across = (quad[1] - quad[0]) / (width * factor), (quad[3] - quad[0]) / (LINE_HEIGHT * factor)
    to_page = np.stack([along, across, quad[0] + (along + across - 1) / 2], axis=1)
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_CUBIC if height < LINE_HEIGHT / 2 else cv2.INTER_LINEAR)
    cut: Any = cv2.warpAffine(page, to_page, (width * factor, LINE_HEIGHT * factor), None, flags, cv2.BORDER_REPLICATE)
    return resized(cut, width, LINE_HEIGHT)


def resized(pixels: Rgb, width: int, height: int) -> Rgb:
    """Halving is far faster than averaging over any other area."""
    changed: Any = pixels
    while changed.shape[1] >= 2 * width and changed.shape[0] >= 2 * height:
        even = changed[: changed.shape[0] // 2 * 2, : changed.shape[1] // 2 * 2]
        changed = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return changed if changed.shape[:2] == (height, width) else cv2.resize(changed, (width, height))


def _ink_in(core: Any, ink: NDArray[np.float32]) -> float:
    corners = cv2.boxPoints(core).round().astype(np.int32).clip(0, np.subtract(ink.shape[::-1], 1, dtype=np.int32))
    (left, top), (right, bottom) = corners.min(axis=0), corners.max(axis=0) + 1
    inside = cv2.fillConvexPoly(np.zeros((bottom - top, right - left), np.uint8), corners - (left, top), (1,))
    return cv2.mean(ink[top:bottom, left:right], inside)[0]


def _grown(core: Any) -> Quad:
    middle, (width, height), degrees = core
    margin = GROWTH * width * height / (width + height)
    if abs(degrees) > 45:  # OpenCV 4 gives 0 to 90, and OpenCV 5 gives -90 to 0.
        width, height, degrees = height, width, degrees - math.copysign(90, degrees)
    # The outline of a short word tilts with its letters.
    degrees *= max(width, height) > 2.5 * min(width, height) or abs(degrees) > 12
    corners = cv2.boxPoints((middle, (width + margin, height + margin), degrees))
    return np.roll(corners, -1, axis=0).astype(np.float32)


def _in_reading_order(quads: list[Quad]) -> list[Quad]:
    rows: list[list[Quad]] = []
    for quad in sorted(quads, key=lambda quad: quad[:, 1].mean()):
        first = rows[-1][0] if rows else quad
        gap, heights = (quad - first)[:, 1].mean(), (np.ptp(each[:, 1]) for each in (quad, first))
        if rows and gap < min(heights) / 2:
            rows[-1].append(quad)
        else:
            rows.append([quad])
    return [quad for row in rows for quad in sorted(row, key=lambda quad: quad[:, 0].min())]


def _source_hash() -> str:
    """The models are those of the one release of RapidOCR that is required."""
    sources = (Path(ocr_graphs.__file__), ocr_graphs.SCALES_FILE)
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
