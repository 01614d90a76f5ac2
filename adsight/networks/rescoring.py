"""Corrects each box's confidence by what the encoder sees in it. A small detector knows shapes, not meanings."""

import torch
from torch import Tensor, nn

from adsight.networks.encoder import TAPPED_LAYERS, WIDTH
from adsight.networks.layers import axis_cover, constants
from adsight.networks.overlaps import box_area, intersection, ramp
from adsight.networks.unfolding import unfolding_weights
from adsight.vocabulary import COMMON_KINDS, KINDS

CANDIDATE_CONFIDENCE = 0.02
"""Below this, a box is not worth a second look."""
CLUES = 3 + 2 * len(COMMON_KINDS)


class Rescorer(nn.Module):
    """A logistic regression for each common kind. It starts as one that changes nothing."""

    def __init__(self) -> None:
        super().__init__()
        sizes = {"on_clues": CLUES, "on_patches": len(TAPPED_LAYERS) * WIDTH, "on_pooled": WIDTH, "bias": 1}
        self.weights = nn.ParameterDict({name: torch.zeros(len(COMMON_KINDS), size) for name, size in sizes.items()})
        self.requires_grad_(False).weights["on_clues"][:, 0] = 1

    def forward(self, detections: Tensor, patches: Tensor, pooled: Tensor, tiles: Tensor) -> Tensor:
        """The same rows with new confidences, which are no longer in order."""
        weights, confidence, of_kind = self.weights, detections[..., 4], common_kinds(detections)
        with torch.autocast(detections.device.type, enabled=False):
            by_patch = weights["on_patches"] @ patches.float().flatten(3).flatten(1, 2)
            logits = (by_patch @ box_weights(detections, tiles, patches.shape[3])).transpose(1, 2)
            logits = logits + (pooled.float() @ weights["on_pooled"].T + weights["bias"].T)[:, None]
            logits = logits + clues(detections) @ weights["on_clues"].T
        corrected = (logits * of_kind).sum(dim=2).sigmoid()
        # It fades in, so that a suppressed box stays at 0.
        trust = ramp(confidence, 0, CANDIDATE_CONFIDENCE) * of_kind.sum(dim=2)
        return torch.cat([detections[..., :4], confidence.lerp(corrected, trust)[..., None], detections[..., 5:]], 2)


def common_kinds(detections: Tensor) -> Tensor:
    """(B, N, common kinds): 1 for each box's own."""
    kinds = constants(map(KINDS.index, COMMON_KINDS), detections)
    return ((detections[..., 5:] - kinds).abs() < 0.5).to(detections.dtype)


def box_weights(detections: Tensor, tiles: Tensor, side: int) -> Tensor:
    """(B, side², N): takes the mean of the folded canvas's patches within each box."""
    rows, columns = (axis_cover(detections[..., edge], detections[..., edge + 2], side) for edge in (1, 0))
    cells = (rows[..., None] * columns[..., None, :]).flatten(2)
    return unfolding_weights(tiles, side, side) @ (cells / cells.sum(2, keepdim=True).clamp(min=1e-4)).transpose(1, 2)


def clues(detections: Tensor) -> Tensor:
    """(B, N, CLUES): a box's own logit and size, and how far it lies in, and holds, another box of each kind."""
    boxes, confidence = detections[..., :4], detections[..., 4:5].clamp(1e-3, 1 - 1e-3)
    others = 1 - torch.eye(boxes.shape[1], dtype=boxes.dtype, device=boxes.device)
    shared, areas = intersection(boxes, boxes) * others, box_area(boxes).clamp(min=1e-6)
    by_kind = (common_kinds(detections) * detections[..., 4:5]).transpose(1, 2)[:, None]
    nested = [((shared / each)[:, :, None] * by_kind).amax(dim=3) for each in (areas[:, :, None], areas[:, None])]
    extent = (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)
    return torch.cat([(confidence / (1 - confidence)).log(), extent.log(), *nested], dim=2)
