"""The letterbox: an image keeps its shape in the middle of a square canvas.

A *frame* says where it went: `left, top, width, height` in fractions of the canvas, then the
upright image's width and height in pixels. The box mappings take numpy arrays and torch tensors
alike, so the exported graphs invert the letterbox with this same code.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

FRAME_FIELDS = 6
PADDING_GREY = 114

type Array = Any
"""A numpy array or a torch tensor."""


def fitted_size(width: int, height: int, side: int) -> tuple[int, int]:
    """The size at which a `width` x `height` image just fits a square of `side` pixels."""
    scale = side / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def letterbox(
    image: Image.Image, side: int, original_size: tuple[int, int] | None = None
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Returns the RGB canvas, (side, side, 3), and the frame.

    `original_size` is the size that boxes refer to, if the decoder has already reduced `image`.
    """
    original_size = original_size or image.size
    left, top, width, height = place_on_canvas(original_size, side)
    canvas = np.full((side, side, 3), PADDING_GREY, np.uint8)
    canvas[top : top + height, left : left + width] = np.asarray(
        image.resize((width, height), Image.Resampling.BICUBIC)
    )
    return canvas, frame_of(original_size, side)


def place_on_canvas(size: tuple[int, int], side: int) -> tuple[int, int, int, int]:
    """Left, top, width and height in the canvas's pixels."""
    width, height = fitted_size(*size, side)
    return (side - width) // 2, (side - height) // 2, width, height


def frame_of(size: tuple[int, int], side: int) -> NDArray[np.float32]:
    return np.array([*(pixels / side for pixels in place_on_canvas(size, side)), *size], np.float32)


def to_canvas(pixel_boxes: Array, frame: Array) -> Array:
    """Maps xyxy boxes (..., N, 4) from image pixels to canvas fractions. `frame` is (..., 6)."""
    origin, extent, size = _per_corner(frame)
    return ((_corners(pixel_boxes) / size).clip(0, 1) * extent + origin).reshape(pixel_boxes.shape)


def to_image(canvas_boxes: Array, frame: Array) -> Array:
    """The inverse of `to_canvas`. Whatever lies in the padding is cut off."""
    origin, extent, size = _per_corner(frame)
    return (((_corners(canvas_boxes) - origin) / extent).clip(0, 1) * size).reshape(canvas_boxes.shape)


def _corners(boxes: Array) -> Array:
    return boxes.reshape(*boxes.shape[:-1], 2, 2)


def _per_corner(frame: Array) -> tuple[Array, Array, Array]:
    row = frame[..., None, None, :]
    return row[..., :2], row[..., 2:4], row[..., 4:]
