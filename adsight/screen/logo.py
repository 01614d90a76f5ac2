"""Looks for the user's logo in an ad, at any size and in any colours."""

import contextlib
import functools
import io
import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adsight.brief import MAX_LOGO_PIXELS
from adsight.errors import ErrorCode, ScoringError
from adsight.screen.logo_file import logo_artwork
from adsight.screen.ocr import Rgb, resized

SAME_LOGO = 0.6
"""The likeness from which a logo counts as found."""
# The logo is sought at a small size, in the ad reduced to match, and the best places are compared at a larger one.
COARSE_SIDE, FINE_SIDE = 20, 44
"""As the side of a square of the logo's area."""
SMALLEST_SHARE, SIZE_STEP = 0.04, 1.09
COMPARED_PLACES = 6


@functools.lru_cache(maxsize=32)
def logo_pixels(encoded: bytes) -> Rgb:
    with contextlib.suppress(OSError, ValueError):  # Decoding will say what is wrong.
        if math.prod(Image.open(io.BytesIO(encoded)).size) > MAX_LOGO_PIXELS:
            raise ScoringError(ErrorCode.INVALID_REQUEST, "the brief: in a request, its logo may have 2048x2048 pixels")
    return np.asarray(logo_artwork(encoded))


def logo_likeness(page: Rgb, logo: Rgb, likely_boxes: NDArray[np.float32]) -> float:
    """The best likeness. The whole ad is searched only if none of `likely_boxes` holds the logo."""
    whole = np.array([0, 0, *page.shape[1::-1]], np.float32)
    best = 0.0
    for box in likely_boxes:
        side = math.sqrt(math.prod(box[2:] - box[:2]))
        around = (box + 0.5 * side * np.array([-1, -1, 1, 1])).clip(0, np.tile(whole[2:], 2))
        best = max(best, _search(page, logo, around, 0.6 * side, 1.6 * side))
        if best >= SAME_LOGO:
            return best
    smallest = SMALLEST_SHARE * math.sqrt(whole[2] * whole[3])
    return max(best, _search(page, logo, whole, smallest, float(whole.max())))


def _search(page: Rgb, logo: Rgb, window: NDArray[Any], smallest: float, largest: float) -> float:
    template, side, places = _inner(_edge_strength(_at_side(logo, COARSE_SIDE))), max(smallest, 10), []
    cut, origin = _cut(page, window)
    while side <= largest and cut.size:
        # Each size is reduced from one before it, so that large pages are read only once.
        while side * cut.shape[1] / (window[2] - window[0]) > 2 * COARSE_SIDE and min(cut.shape[:2]) > 3:
            cut = resized(cut, cut.shape[1] // 2, cut.shape[0] // 2)
        size = np.round((window[2:] - window[:2]) * COARSE_SIDE / side).astype(int)
        if (size < template.shape[::-1]).any():
            break
        edges = _edge_strength(resized(cut, *size))
        _, likeness, _, corner = cv2.minMaxLoc(cv2.matchTemplate(edges, template, cv2.TM_CCOEFF_NORMED))
        middle = origin + (corner + np.divide(template.shape[::-1], 2)) * side / COARSE_SIDE
        places.append((likeness, side, *middle))
        side *= SIZE_STEP
    compared = (_compare(page, logo, side, np.array(middle)) for _, side, *middle in sorted(places)[-COMPARED_PLACES:])
    return max(compared, default=0)


def _compare(page: Rgb, logo: Rgb, side: float, middle: NDArray[Any]) -> float:
    """By the direction of edges, which colours do not change. Each third of the logo must agree."""
    fine_side = min(FINE_SIDE, side, math.sqrt(math.prod(logo.shape[:2])))
    template = _inner(_edge_directions(_at_side(logo, fine_side)))
    extent, likenesses = np.array(template.shape[1::-1]), []
    for scale in side / fine_side * SIZE_STEP ** np.array([-0.5, -0.25, 0, 0.25, 0.5]):
        size = extent + 2 * math.ceil(0.12 * fine_side)
        cut: Any = cv2.getRectSubPix(page, (size * scale).round().astype(int).tolist(), middle.tolist())
        edges = _edge_directions(resized(cut, *size))
        x, y = cv2.minMaxLoc(cv2.matchTemplate(edges, template, cv2.TM_CCORR_NORMED))[3]
        likenesses.append(_agreement(edges[y : y + extent[1], x : x + extent[0]], template))
    return max(likenesses)


def _agreement(seen: NDArray[np.float32], wanted: NDArray[np.float32]) -> float:
    """Halfway between the cosine of the whole and that of its worst part, so that a shared emblem is not enough."""
    axis = int(wanted.shape[1] >= wanted.shape[0])
    parts = [(seen, wanted), *zip(*(np.array_split(each, 3, axis) for each in (seen, wanted)), strict=True)]
    whole, *thirds = (float((a * b).sum() / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-6)) for a, b in parts)
    return (whole + min(thirds)) / 2


def _inner(template: NDArray[np.float32]) -> NDArray[np.float32]:
    """In the ad, the outermost edges are as much those of whatever lies around the logo."""
    return template[1:-1, 1:-1]


def _cut(page: Rgb, window: NDArray[Any]) -> tuple[Rgb, NDArray[Any]]:
    left, top, right, bottom = window.round().astype(int)
    return page[top:bottom, left:right], np.array([left, top])


def _at_side(logo: Rgb, side: float) -> Rgb:
    scale = side / math.sqrt(math.prod(logo.shape[:2]))
    return resized(logo, *(max(5, round(length * scale)) for length in logo.shape[1::-1]))


def _slopes(pixels: Rgb) -> tuple[Any, Any]:
    return cv2.Sobel(pixels, cv2.CV_32F, 1, 0), cv2.Sobel(pixels, cv2.CV_32F, 0, 1)


def _summed(channels: Any) -> Any:
    return cv2.transform(channels, np.ones((1, 3), np.float32))


def _edge_strength(pixels: Rgb) -> NDArray[np.float32]:
    across, down = _slopes(pixels)
    return np.sqrt(np.sqrt(_summed(across * across + down * down) + 100))


def _edge_directions(pixels: Rgb) -> NDArray[np.float32]:
    """Twice each edge's angle as a vector, which is the same for dark on light and light on dark."""
    across, down = _slopes(pixels)
    xx, yy, xy = _summed(across * across), _summed(down * down), _summed(across * down)
    return np.dstack([xx - yy, 2 * xy]) / (xx + yy + 100)[..., None] ** 0.65
