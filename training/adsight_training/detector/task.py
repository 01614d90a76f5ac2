"""Trains YOLOv8 with Ultralytics' loss."""

from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_convert

from adsight.ensemble import Shapes
from adsight.images.folding import fold
from adsight.networks.detector import Detector
from adsight.vocabulary import CORE_KINDS
from adsight_training.data.boxes import Boxes
from adsight_training.data.labelled import Labelled
from adsight_training.detector.collages import Collages
from adsight_training.devices import Fp32ForBfloat16, batch_for, device_of, has_bfloat16, mixed_precision
from adsight_training.evaluation.metrics import Matches
from adsight_training.loop import Schedule, Task, matrices_and_vectors

# The other kinds have too few held-out boxes to choose a checkpoint by.
VALIDATED_KINDS = (*CORE_KINDS, "face")


def detector_task(
    detector: Detector, shapes: Shapes, collages: Collages, holdout: list[Labelled], schedule: Schedule
) -> Task[Detector]:
    canvas_side = shapes.canvas_side
    checks = [fold(ad.image, canvas_side, shapes.max_tiles) for ad in holdout]
    truth = [ad.letterboxed_boxes(canvas_side) for ad in holdout]
    detector.yolo.args = SimpleNamespace(box=7.5, cls=1.0, dfl=1.5)
    criterion = detector.yolo.init_criterion()

    def loss(rng: np.random.Generator, share_done: float) -> Tensor:
        # Small canvases are cheap and teach most of it; the last part of the run sees ads as they are served.
        scale = 2 / 3 if share_done < 0.4 else 5 / 6 if share_done < 0.7 else 1
        side = round(canvas_side * scale / 32) * 32
        mosaic_chance = 0.5 if share_done < 0.8 else 0.2
        canvases, boxes = zip(
            *(collages.draw(rng, side, mosaic_chance) for _ in range(schedule.batch_size)), strict=True
        )
        with mixed_precision(detector):
            raw = detector.run_yolo(batch_for(detector, canvases))
        raw = {
            "boxes": raw["boxes"].float(),
            "scores": raw["scores"].float(),
            "feats": [level.float() for level in raw["feats"]],
        }
        return criterion(raw, _targets(boxes, device_of(detector)))[0].sum()

    def validate(candidate: Detector) -> float:
        inputs = ([batch_for(candidate, [each]) for each in check[: 1 + (shapes.max_tiles > 1)]] for check in checks)
        found = [candidate(*each)[0].cpu().numpy() for each in inputs]
        matches = [Matches.of(kind, found, truth) for kind in VALIDATED_KINDS]
        return float(np.nan_to_num([each.average_precision() for each in matches]).mean())

    return Task(detector, _optimiser(detector, schedule), loss, validate)


def _targets(boxes: tuple[Boxes, ...], device: torch.device) -> dict[str, Tensor]:
    joined = Boxes.joined(boxes)
    targets = {
        "batch_idx": torch.cat([torch.full((len(each.kinds),), float(index)) for index, each in enumerate(boxes)]),
        "cls": torch.from_numpy(joined.kinds).float(),
        "bboxes": box_convert(torch.from_numpy(joined.xyxy), "xyxy", "cxcywh"),
    }
    return {name: tensor.to(device) for name, tensor in targets.items()}


def _optimiser(detector: Detector, schedule: Schedule) -> torch.optim.Optimizer:
    """Muon's orthogonalised steps get far further than plain SGD in a run this short."""
    from ultralytics.optim import MuSGD  # Must follow adsight.networks, which keeps ultralytics offline.

    matrices, vectors = matrices_and_vectors(detector)
    groups = [{"params": matrices, "use_muon": True, "weight_decay": schedule.weight_decay}, {"params": vectors}]

    class Optimiser(MuSGD):
        def step(self, closure: Any = None) -> Any:
            with nullcontext() if has_bfloat16(device_of(detector).type) else Fp32ForBfloat16():
                return super().step(closure)

    return Optimiser(groups, schedule.learning_rate, momentum=0.9, nesterov=True, muon=0.5, sgd=1.0)
