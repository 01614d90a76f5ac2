"""Arithmetic on xyxy boxes, in operators that TensorRT can compile."""

from torch import Tensor


def intersection(first: Tensor, second: Tensor) -> Tensor:
    """The area that boxes (..., N, 4) and (..., M, 4) share, as (..., N, M)."""
    ax1, ay1, ax2, ay2 = (first[..., :, None, side] for side in range(4))
    bx1, by1, bx2, by2 = (second[..., None, :, side] for side in range(4))
    return (ax2.minimum(bx2) - ax1.maximum(bx1)).relu() * (ay2.minimum(by2) - ay1.maximum(by1)).relu()


def box_area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union, shaped like `intersection`."""
    shared = intersection(first, second)
    # The exporter would drop a tiny addend as if it were 0.
    return shared / (box_area(first)[..., :, None] + box_area(second)[..., None, :] - shared).clamp(min=1e-9)


def ramp(value: Tensor, start: float, end: float) -> Tensor:
    """0 up to `start`, 1 from `end`, linear between."""
    return ((value - start) / (end - start)).clamp(0, 1)


def rows_at(table: Tensor, index: Tensor) -> Tensor:
    """From (B, N, C) and (B, K), (B, K, C)."""
    return table.gather(1, index[..., None].expand(-1, -1, table.shape[2]))
