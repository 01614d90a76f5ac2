"""Folds a banner into rows, or a skyscraper into columns, so that it fills more of the canvas than its letterbox does.

Each strip is a *tile*: the window that it shows of the letterboxed canvas, then its place on the folded one, both as
`x1, y1, x2, y2` in canvas fractions. Any other ad is its own letterbox. `adsight.networks.unfolding` is the way back.
"""

import functools

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adsight.images.letterbox import PADDING_GREY, fitted_size, frame_of, letterbox

TILE_FIELDS = 8
MAX_TILES = 3
# Neighbouring strips share at least this much of their length, so that a small element is whole in one of them.
OVERLAP = 0.15
LEAST_ZOOM = 1.25


def plan_folding(size: tuple[int, int], max_tiles: int) -> tuple[int, float]:
    """How many strips an image of `size` becomes, and how much larger they show it than its letterbox does."""
    aspect = max(size) / min(size)
    zoom, count = max((min(aspect / n, n - (n - 1) * OVERLAP), n) for n in range(1, max_tiles + 1))
    return (count, zoom) if zoom >= LEAST_ZOOM else (1, 1.0)


def is_folded(size: tuple[int, int], max_tiles: int) -> bool:
    return plan_folding(size, max_tiles)[0] > 1


def unfolded_length(size: tuple[int, int], side: int, max_tiles: int) -> int:
    """The image's longest side, in pixels, at the scale that the folded canvas shows."""
    return round(side * plan_folding(size, max_tiles)[1])


def fold(
    image: Image.Image, side: int, max_tiles: int, original_size: tuple[int, int] | None = None
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Returns the RGB canvas, (side, side, 3), and its tiles. `original_size` is as for `letterbox`."""
    size = original_size or image.size
    if not is_folded(size, max_tiles):
        return letterbox(image, side, size)[0], tiles_of(size, side, max_tiles)
    zoomed_size, cuts, places = _strips(size, side, max_tiles)
    zoomed = np.asarray(image.resize(zoomed_size, Image.Resampling.BICUBIC))
    canvas = np.full((side, side, 3), PADDING_GREY, np.uint8)
    for (left, top, right, bottom), (x1, y1, x2, y2) in zip(cuts, places, strict=True):
        canvas[y1:y2, x1:x2] = zoomed[top:bottom, left:right]
    return canvas, tiles_of(size, side, max_tiles)


def tiles_of(size: tuple[int, int], side: int, max_tiles: int) -> NDArray[np.float32]:
    """(max_tiles, 8). With fewer strips than that, the last is repeated."""
    return _tiles_of(size, side, max_tiles).copy()


@functools.lru_cache(maxsize=256)  # Ads come in few sizes.
def _tiles_of(size: tuple[int, int], side: int, max_tiles: int) -> NDArray[np.float32]:
    origin, extent = np.tile(frame_of(size, side)[:4].reshape(2, 2), 2)
    zoomed_size, cuts, places = _strips(size, side, max_tiles)
    tiles = np.hstack([origin + extent * cuts / (zoomed_size * 2), places / side]).astype(np.float32)
    return tiles[np.arange(max_tiles).clip(max=len(tiles) - 1)]


def _strips(
    size: tuple[int, int], side: int, max_tiles: int
) -> tuple[tuple[int, int], NDArray[np.int64], NDArray[np.int64]]:
    """The zoomed image's size, each strip's box in that image, and each one's box on the canvas, in pixels."""
    count = plan_folding(size, max_tiles)[0]
    length, breadth = fitted_size(max(size), min(size), unfolded_length(size, side, max_tiles))
    breadth = min(breadth, side // count)
    starts = np.linspace(0, length - side, count).round().astype(int)
    tops = (2 * np.arange(count) + 1) * side // (2 * count) - (breadth + 1) // 2
    cuts = np.array([(start, 0, start + side, breadth) for start in starts])
    places = np.array([(0, top, side, top + breadth) for top in tops.clip(min=0)])
    if size[0] >= size[1]:
        return (length, breadth), cuts, places
    return (breadth, length), cuts[:, [1, 0, 3, 2]], places[:, [1, 0, 3, 2]]
