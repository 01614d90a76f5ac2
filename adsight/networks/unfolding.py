"""Brings boxes and features from the folded canvas back to the letterboxed one (see `adsight.images.folding`)."""

import torch
from torch import Tensor

from adsight.networks.layers import axis_cover
from adsight.networks.overlaps import intersection, pairwise_iou, ramp, rows_at

# Two strips show the same element if their boxes overlap this well in the part of the ad that both hold.
SAME_ELEMENT_IOU = (0.25, 0.45)
# A faint box must not stretch a sure one.
JOINING_CONFIDENCE = (0.1, 0.3)


def unfold_boxes(detections: Tensor, tiles: Tensor) -> Tensor:
    """Rows like `Detector`'s, most confident first. The parts of an element that a fold cut are joined."""
    boxes, confidence, kind = detections[..., :4], detections[..., 4], detections[..., 5]
    first_wins = 1e-7 * torch.arange(tiles.shape[1], dtype=tiles.dtype, device=tiles.device)
    tile = (intersection(boxes, tiles[..., 4:]) - first_wins).argmax(dim=2)
    window, place = rows_at(tiles, tile).split(4, dim=2)
    share = (_corners(boxes) - _corners(place)[:, :, :1]) / _extent(place)
    boxes = (_corners(window)[:, :, :1] + share.clamp(0, 1) * _extent(window)).flatten(2)

    # Row i, column j: box i as far as box j's strip shows it.
    near, far = (window[:, None, :, None, part] for part in (slice(2), slice(2, 4)))
    shown = _corners(boxes)[:, :, None].maximum(near).minimum(far).flatten(3)
    overlap = pairwise_iou(shown[..., None, :], shown.transpose(1, 2)[..., None, :])[..., 0, 0]
    candidates = (tile[:, :, None] != tile[:, None]) & ((kind[:, :, None] - kind[:, None]).abs() < 0.5)
    same = ramp(overlap, *SAME_ELEMENT_IOU) * candidates

    pull = (same * ramp(confidence, *JOINING_CONFIDENCE)[:, None])[..., None]
    outwards = torch.cat([-boxes[..., :2], boxes[..., 2:]], dim=2)
    for _ in range(tiles.shape[1] - 1):  # A headline can run through every strip.
        outwards = outwards + (pull * (outwards[:, None] - outwards[:, :, None]).relu()).amax(dim=2)
    boxes = torch.cat([-outwards[..., :2], outwards[..., 2:]], dim=2)

    # Parts that were joined through a third now coincide, though they never met.
    folded = (tiles[:, :1, 4:] - tiles[:, 1:2, 4:]).abs().amax(dim=2, keepdim=True) > 0
    repeated = same.maximum(ramp(pairwise_iou(boxes, boxes), 0.5, 0.7) * (candidates & folded))
    rank = torch.arange(boxes.shape[1], device=boxes.device)
    kept = confidence * (1 - (repeated * (rank[None, :] < rank[:, None])).amax(dim=2))
    order = (kept - 1e-7 * rank).topk(boxes.shape[1]).indices
    return rows_at(torch.cat([boxes, kept[..., None], kind[..., None]], dim=2), order)


def unfolding_weights(tiles: Tensor, folded_side: int, side: int) -> Tensor:
    """(B, folded_side², side²): a letterbox cell is the mean of the folded cells that show it, and padding is 0."""
    edges = torch.arange(side + 1, dtype=tiles.dtype, device=tiles.device) / side

    def along(axis: int) -> Tensor:
        start, end, folded_start, folded_end = (tiles[..., axis + field, None] for field in (0, 2, 4, 6))
        moved = folded_start + ((edges - start) / (end - start)).clamp(0, 1) * (folded_end - folded_start)
        return axis_cover(moved[..., :-1], moved[..., 1:], folded_side).transpose(2, 3)

    weights = (along(1)[:, :, :, None, :, None] * along(0)[:, :, None, :, None, :]).sum(dim=1)
    weights = weights.flatten(3).flatten(1, 2)
    # A sliver of image fades in, since rounding can leave one where the image ends on a cell's edge.
    return weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-3)


def unfold_grid(grid: Tensor, weights: Tensor) -> Tensor:
    """Maps (B, C, folded_side, folded_side) to (B, C, side, side)."""
    side = round(weights.shape[2] ** 0.5)
    return (grid.flatten(2) @ weights.to(grid.dtype)).unflatten(2, (side, side))


def _corners(boxes: Tensor) -> Tensor:
    return boxes.unflatten(2, (2, 2))


def _extent(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2])[:, :, None]
