"""YOLOv8 with box selection of a fixed shape, which TensorRT can compile."""

from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.tasks import DetectionModel

from adsight.networks.overlaps import pairwise_iou, ramp, rows_at
from adsight.networks.unfolding import unfold_boxes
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

    def forward(self, canvas: Tensor, tiles: Tensor | None = None) -> Tensor:
        """Maps uint8 canvases (B, S, S, 3) to (B, max_elements, 6), most confident first.

        A row is `x1, y1, x2, y2` in fractions of the canvas, confidence, index into `KINDS`. With `tiles`,
        the canvas is a folded one, and the boxes are on its letterbox.
        """
        predictions = self.run_yolo(canvas)[0].float().transpose(1, 2)
        centres, sizes = predictions[..., :2], predictions[..., 2:4]
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1) / canvas.shape[1]
        with torch.autocast(canvas.device.type, enabled=False):
            detections = select_boxes(boxes, predictions[..., 4:], self.max_elements)
            return detections if tiles is None else unfold_boxes(detections, tiles)

    def fix_anchors(self, side: int) -> None:
        """YOLO would make them anew, on the host, whenever the batch size changes. CUDA graphs cannot follow that."""
        self(torch.zeros(1, side, side, 3))
        head = self.yolo.model[-1]
        head._get_decode_boxes = MethodType(_boxes_on_fixed_anchors, head)

    def run_yolo(self, canvas: Tensor) -> Any:
        """Ultralytics' output: raw logits by name while training, and decoded predictions first otherwise."""
        return self.yolo(canvas.float().permute(0, 3, 1, 2) / 255)


def _boxes_on_fixed_anchors(head: Any, raw: dict[str, Tensor]) -> Tensor:
    return head.decode_bboxes(head.dfl(raw["boxes"]), head.anchors[None]) * head.strides


def select_boxes(boxes: Tensor, scores: Tensor, count: int) -> Tensor:
    """Top-K, voting and suppression over anchors' boxes (B, A, 4) and scores by kind (B, A, kinds)."""
    kind_count = scores.shape[2]
    confidence, flat_index = scores.flatten(1).topk(min(CANDIDATES, scores.shape[1] * kind_count))
    anchor = flat_index // kind_count
    kind = (flat_index - anchor * kind_count).to(boxes.dtype)
    boxes = rows_at(boxes, anchor)

    # Shifting each kind to a place of its own leaves no overlap between kinds.
    shifted = boxes + 4 * kind[..., None]
    overlap = pairwise_iou(shifted, shifted)
    rank = torch.arange(overlap.shape[1], device=overlap.device)
    worst_overlap = (overlap * (rank[None, :] < rank[:, None])).amax(dim=2)
    kept, order = (confidence * (1 - ramp(worst_overlap, *SUPPRESSION_IOU))).topk(count)

    # Neighbouring anchors nearly tie; their weighted mean stays put when the winner changes.
    votes = ramp(rows_at(overlap, order), *VOTING_IOU) * confidence[:, None] ** 2
    voted = votes @ boxes / votes.sum(dim=2, keepdim=True).clamp(min=1e-12)
    return torch.cat([voted, kept[..., None], kind.gather(1, order)[..., None]], dim=-1)
