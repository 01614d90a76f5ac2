"""Boxes on a square grid of cells. Fusion calls these with torch tensors, and the explain step with numpy arrays.

`cells` is `arange(side)` in the caller's library. Boxes and frames are in fractions of the grid.
"""

from adsight.images.letterbox import Array


def covered_cells(start: Array, end: Array, cells: Array) -> Array:
    """(..., side): the share of each cell along one axis that lies between `start` and `end`."""
    side = cells.shape[0]
    return ((end[..., None] * side - cells).clip(0, 1) - (start[..., None] * side - cells).clip(0, 1)).clip(min=0)


def box_axes(boxes: Array, frame: Array, cells: Array) -> tuple[Array, Array]:
    """Two (..., K, side): how much of the image in each row, then each column, lies within each box (..., K, 4)."""

    def along(axis: int) -> Array:
        image = covered_cells(frame[..., axis], frame[..., axis] + frame[..., axis + 2], cells)
        box = covered_cells(boxes[..., axis], boxes[..., axis + 2], cells)
        return (box / image[..., None, :].clip(min=1e-4)).clip(max=1)

    return along(1), along(0)


def gaze_shares(gaze: Array, rows: Array, columns: Array) -> Array:
    """(..., K): each box's share of `gaze` (..., side, side), from its `box_axes`."""
    return (rows @ gaze * columns).sum(-1).clip(0, 1)
