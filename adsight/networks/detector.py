"""YOLOv8 with box selection of a fixed shape, which TensorRT can compile."""

from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.tasks import DetectionModel

from adsight.networks.layers import cell_centres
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
        levels, head = self._levels(canvas), self.yolo.model[-1]
        edge_logits, kind_logits = _by_anchor(head.cv2, levels), _by_anchor(head.cv3, levels)
        with torch.autocast(canvas.device.type, enabled=False):
            logits, flat_index = kind_logits.float().flatten(1).topk(CANDIDATES)
            anchor = flat_index // len(KINDS)
            anchors = torch.cat([_anchors(level.shape[2], logits) for level in levels])[anchor]
            boxes = _decode_boxes(rows_at(edge_logits, anchor).float(), anchors)
            kind = (flat_index - anchor * len(KINDS)).to(boxes.dtype)
            detections = select_boxes(boxes, logits.sigmoid(), kind, self.max_elements)
            return detections if tiles is None else unfold_boxes(detections, tiles)

    def run_yolo(self, canvas: Tensor) -> Any:
        """For Ultralytics' loss: raw logits by name."""
        return self.yolo.model[-1](self._levels(canvas))

    def _levels(self, canvas: Tensor) -> list[Tensor]:
        """The three grids that the head reads. Ultralytics' own pass would decode every anchor's box."""
        *layers, head = self.yolo.model
        outputs = [layers[0](canvas.float().permute(0, 3, 1, 2) / 255)]
        for layer in layers[1:]:
            outputs.append(layer(outputs[-1] if layer.f == -1 else [outputs[source] for source in layer.f]))
        return [outputs[source] for source in head.f]


def _by_anchor(branch: nn.ModuleList, levels: list[Tensor]) -> Tensor:
    """(B, anchors, channels), which is the order that a CPU's convolutions leave."""
    grids = (layers(level) for layers, level in zip(branch, levels, strict=True))
    return torch.cat([grid.permute(0, 2, 3, 1).flatten(1, 2) for grid in grids], dim=1)


def _anchors(side: int, like: Tensor) -> Tensor:
    """(side², 3): each cell's centre, x then y, and its size, in fractions of the canvas."""
    x, y = torch.meshgrid([cell_centres(side, like)] * 2, indexing="xy")
    return torch.stack([x, y, torch.full_like(x, 1 / side)], dim=2).flatten(0, 1)


def _decode_boxes(edge_logits: Tensor, anchors: Tensor) -> Tensor:
    """Each edge's distance from its anchor is the mean of a distribution over whole cells."""
    chances = edge_logits.unflatten(2, (4, -1)).softmax(dim=3)
    distances = (chances * torch.arange(chances.shape[3], device=chances.device)).sum(dim=3) * anchors[..., 2:]
    return torch.cat([anchors[..., :2] - distances[..., :2], anchors[..., :2] + distances[..., 2:]], dim=2)


def select_boxes(boxes: Tensor, confidence: Tensor, kind: Tensor, count: int) -> Tensor:
    """Voting and suppression among candidates (B, N, 4), which come most confident first."""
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
