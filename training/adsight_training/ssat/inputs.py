"""What SSAT reads: the earlier steps' outputs for views of images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from adsight.ensemble import Tensor, graph_steps, join_ads
from adsight.networks.detector import Detector
from adsight.networks.eager import module_step
from adsight.networks.presets import Preset
from adsight.networks.saliency import Saliency
from adsight.pipeline import run_one
from adsight_training.data.cache import Cache, NamedTensors
from adsight_training.data.views import View
from adsight_training.detector.detections import cached_detections, detect
from adsight_training.devices import device_of, mixed_precision
from adsight_training.encoder.features import CachedEncoder

_FEATURES = (Tensor("patches", "FP32", ()), Tensor("pooled", "FP32", ()))


class SsatInputs:
    def __init__(self, preset: Preset, detector: Detector, saliency: nn.Module, cache: Path) -> None:
        self._shapes, self._detector, self._encoder = preset.shapes, detector.eval(), None
        _, saliency_step, fusion_step, self._ssat_step = graph_steps(preset.shapes)
        forward: Callable[..., Any] = saliency.eval()
        if isinstance(saliency, Saliency):
            self._encoder, forward = CachedEncoder(saliency.encoder, cache), saliency.from_features
            saliency_step = replace(saliency_step, inputs=(*_FEATURES, *saliency_step.inputs[1:]))
        self._steps = [
            module_step(mixed_precision(saliency)(forward), saliency_step, device_of(saliency)),
            module_step(preset.fusion(), fusion_step, device_of(saliency)),
        ]
        self._detections = cached_detections(detector, preset.shapes, cache)
        self.cached = Cache(self._from_cached, nn.ModuleList([detector, saliency]), cache / "ssat-inputs")
        """Each view's inputs by name, without a batch axis."""

    def fresh(self, view: View) -> NamedTensors:
        """For a view that will not be seen again."""
        found = detect(self._detector, self._shapes, [view])["detections"]
        return {name: rows[0] for name, rows in self._after_detector([view], found.cpu()).items()}

    def _from_cached(self, views: list[View]) -> NamedTensors:
        inputs = self._after_detector(views, [each["detections"] for each in self._detections(views)])
        return {name: each.half() if name.startswith(("stage", "attention")) else each for name, each in inputs.items()}

    def _after_detector(self, views: list[View], detections: Sequence[torch.Tensor] | torch.Tensor) -> NamedTensors:
        batch = join_ads([view.tensors() for view in views]) | {"detections": np.stack([*detections])}
        batch["given"] = np.zeros_like(batch["detections"])
        if self._encoder:
            columns = zip(*self._encoder(views), strict=True)
            batch |= {
                tensor.name: torch.stack(rows).float().numpy() for tensor, rows in zip(_FEATURES, columns, strict=True)
            }
        tensors = run_one(self._steps, batch)
        return {tensor.name: torch.from_numpy(tensors[tensor.name]) for tensor in self._ssat_step.inputs}
