"""YOLOv8 with box selection of a fixed shape, which TensorRT can compile."""

from typing import Any
from unittest.mock import ANY

import torch
from torch import Tensor, nn
from ultralytics.nn.tasks import DetectionModel

from adsight.vocabulary import KINDS

CANDIDATES = 320
# Suppression fades in between these overlaps, so that no score jumps when two boxes drift apart.
SUPPRESSION_IOU = (0.35, 0.55)
VOTING_IOU = (0.5, 0.8)


class Detector(nn.Module):
    def __init__(self, architecture: str, max_elements: int) -> None:
        super().__init__()
        self.yolo: Any = DetectionModel(f"{architecture}.yaml", nc=len(KINDS), verbose=False)
        self.max_elements = max_elements

    def forward(self, canvas: Tensor) -> Tensor:
        """Maps uint8 canvases (B, S, S, 3) to (B, max_elements, 6), most confident first.

        A row is `x1, y1, x2, y2` in fractions of the canvas, confidence, index into `KINDS`.
        """
        predictions = self.run_yolo(canvas)[0].float().transpose(1, 2)
        centres, sizes = predictions[..., :2], predictions[..., 2:4]
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1) / canvas.shape[1]
        with torch.autocast(canvas.device.type, enabled=False):
            return select_boxes(boxes, predictions[..., 4:], self.max_elements)

    def fix_anchors(self, side: int) -> None:
        """YOLO would make them anew, on the host, whenever the batch size changes. CUDA graphs cannot follow that."""
        self(torch.zeros(1, side, side, 3))
        self.yolo.model[-1].shape = ANY  # The shape that they were made for now equals every other.

    def run_yolo(self, canvas: Tensor) -> Any:
        """Ultralytics' output: raw logits by name while training, and decoded predictions first otherwise."""
        return self.yolo(canvas.float().permute(0, 3, 1, 2) / 255)


def select_boxes(boxes: Tensor, scores: Tensor, count: int) -> Tensor:
    """Top-K, voting and suppression over anchors' boxes (B, A, 4) and scores by kind (B, A, kinds)."""
    kind_count = scores.shape[2]
    confidence, flat_index = scores.flatten(1).topk(min(CANDIDATES, scores.shape[1] * kind_count))
    anchor = flat_index // kind_count
    kind = (flat_index - anchor * kind_count).to(boxes.dtype)
    boxes = _rows(boxes, anchor)

    # Shifting each kind to a place of its own leaves no overlap between kinds.
    shifted = boxes + 4 * kind[..., None]
    overlap = pairwise_iou(shifted, shifted)
    rank = torch.arange(overlap.shape[1], device=overlap.device)
    worst_overlap = (overlap * (rank[None, :] < rank[:, None])).amax(dim=2)
    kept, order = (confidence * (1 - ramp(worst_overlap, *SUPPRESSION_IOU))).topk(count)

    # Neighbouring anchors nearly tie; their weighted mean stays put when the winner changes.
    votes = ramp(_rows(overlap, order), *VOTING_IOU) * confidence[:, None] ** 2
    voted = votes @ boxes / votes.sum(dim=2, keepdim=True).clamp(min=1e-12)
    return torch.cat([voted, kept[..., None], kind.gather(1, order)[..., None]], dim=-1)


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union of xyxy boxes (..., N, 4) and (..., M, 4), as (..., N, M)."""
    ax1, ay1, ax2, ay2 = (first[..., :, None, side] for side in range(4))
    bx1, by1, bx2, by2 = (second[..., None, :, side] for side in range(4))
    shared = (ax2.minimum(bx2) - ax1.maximum(bx1)).relu() * (ay2.minimum(by2) - ay1.maximum(by1)).relu()
    return shared / ((ax2 - ax1) * (ay2 - ay1) + 1e-9 + (bx2 - bx1) * (by2 - by1) - shared)


def ramp(value: Tensor, start: float, end: float) -> Tensor:
    """0 up to `start`, 1 from `end`, linear between."""
    return ((value - start) / (end - start)).clamp(0, 1)


def _rows(table: Tensor, index: Tensor) -> Tensor:
    return table.gather(1, index[..., None].expand(-1, -1, table.shape[2]))
