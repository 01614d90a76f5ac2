"""Areas and overlaps of xyxy boxes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from adsight.errors import ErrorCode, ScoringError

type Box = tuple[int, int, int, int]
"""x1, y1, x2, y2 in pixels of the upright image."""

# Fractions overshoot 1 by rounding or bleed. A box between these two limits is no likelier to be pixels than those.
LARGEST_FRACTION, LEAST_PIXEL_REACH = 1.1, 4


def as_box(corners: NDArray[Any]) -> Box:
    x1, y1, x2, y2 = map(round, corners.tolist())
    return x1, y1, x2, y2


def callers_box(name: str, corners: Any, size: tuple[int, int]) -> NDArray[np.float32]:
    """The part of a box that is in the image, in pixels. A box with no corner far past 1 is in fractions."""
    given, limits = as_coordinates(name, corners), np.array(size * 2, np.float32)
    in_fractions = given.max() <= np.float32(LARGEST_FRACTION)
    visible = given.clip(0, 1) * limits if in_fractions else given.clip(0, limits)
    if not (visible[2:] > visible[:2]).all():
        fault = f"covers no area of the {size[0]}x{size[1]} image"
    elif not in_fractions and (given.max() < LEAST_PIXEL_REACH or (given[2:] < given[:2] + 1).any()):
        fault = "is too large for fractions and too small for pixels"
    else:
        return visible
    raise ScoringError(
        ErrorCode.INVALID_REQUEST,
        f"{name} {[round(value, 3) for value in given.tolist()]} {fault}; "
        "boxes are x1, y1, x2, y2, all in pixels or all in fractions",
    )


def as_coordinates(name: str, corners: Any) -> NDArray[np.float32]:
    try:
        with np.errstate(over="ignore"):
            coordinates = np.array(corners, np.float32).reshape(4)
        if np.isfinite(coordinates).all():
            return coordinates
    except (OverflowError, TypeError, ValueError):
        pass
    raise ScoringError(ErrorCode.INVALID_REQUEST, f"{name} needs four finite numbers: x1, y1, x2, y2")


def area(xyxy: NDArray[Any]) -> NDArray[np.float32]:
    return (xyxy[..., 2:] - xyxy[..., :2]).clip(min=0).prod(axis=-1)


def share_inside(boxes: NDArray[np.float32], containers: NDArray[np.float32]) -> NDArray[np.float32]:
    """(N, M): the share of each box's area that lies within each container."""
    clipped = boxes[:, None].clip(containers[:, [0, 1, 0, 1]], containers[:, [2, 3, 2, 3]])
    return area(clipped) / area(boxes)[:, None].clip(min=1e-9)
