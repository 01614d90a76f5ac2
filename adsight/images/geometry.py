"""Areas and overlaps of xyxy boxes."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from adsight.errors import ErrorCode, ScoringError

Box: TypeAlias = tuple[int, int, int, int]
"""x1, y1, x2, y2 in pixels of the upright image."""


def as_box(corners: NDArray[Any]) -> Box:
    x1, y1, x2, y2 = map(round, corners.tolist())
    return x1, y1, x2, y2


def callers_box(name: str, corners: Any, size: tuple[int, int]) -> NDArray[np.float32]:
    """The part of a box that is in the image, in pixels. A box with no corner past 1 is in fractions."""
    given, limits = np.array(corners, np.float32), np.array(size * 2, np.float32)
    visible = (given * limits if given.max() <= 1 else given).clip(0, limits)
    if not (visible[2:] > visible[:2]).all():
        raise ScoringError(
            ErrorCode.INVALID_REQUEST,
            f"{name} {[round(value, 3) for value in given.tolist()]} covers no area of the {size[0]}x{size[1]} image; "
            "boxes are x1, y1, x2, y2 in pixels or in fractions",
        )
    return visible


def area(xyxy: NDArray[np.float32]) -> NDArray[np.float32]:
    return (xyxy[..., 2:] - xyxy[..., :2]).clip(min=0).prod(axis=-1)


def share_inside(boxes: NDArray[np.float32], containers: NDArray[np.float32]) -> NDArray[np.float32]:
    """(N, M): the share of each box's area that lies within each container."""
    clipped = boxes[:, None].clip(containers[:, [0, 1, 0, 1]], containers[:, [2, 3, 2, 3]])
    return area(clipped) / area(boxes)[:, None].clip(min=1e-9)
