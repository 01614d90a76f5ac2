"""What SSAT reads: the earlier steps' outputs for a view of an image."""

from pathlib import Path

import torch
from torch import Tensor, nn

from adsight.networks.detector import Detector
from adsight.networks.presets import Preset
from adsight.networks.saliency import Saliency
from adsight_training.data.memo import Features, Memo
from adsight_training.data.views import View
from adsight_training.devices import batch_for, device_of, mixed_precision
from adsight_training.encoder.features import Encodings


class SsatInputs:
    def __init__(self, preset: Preset, detector: Detector, saliency: Saliency, cache: Path) -> None:
        self._detector, self._saliency, self._fusion = detector.eval(), saliency.eval(), preset.fusion()
        self._encodings = Encodings(saliency, cache) if saliency.frozen_encoder else None
        # Presets that share a detector share its cache.
        self._detections = Memo(self._detect, detector, cache / "detections")
        self._memo = Memo(self._stored, nn.ModuleList([detector, saliency]), cache / "ssat-inputs")

    def cached(self, view: View) -> list[Tensor]:
        """Without a batch axis, in the order of the step's inputs."""
        return [tensor for _, tensor in sorted(self._memo(view.canvas, view.frame).items())]

    @torch.no_grad()
    def fresh(self, view: View) -> list[Tensor]:
        canvas, frame = torch.from_numpy(view.canvas[None]), torch.from_numpy(view.frame[None])
        return [tensor[0] for tensor in self._run(canvas, frame, self._detect(canvas)["rows"])]

    def _detect(self, canvas: Tensor) -> Features:
        return {"rows": self._detector(canvas.to(device_of(self._detector)))}  # bfloat16 is too coarse for boxes.

    def _stored(self, canvas: Tensor, frame: Tensor) -> Features:
        inputs = self._run(canvas, frame, self._detections(canvas[0].numpy())["rows"][None])
        return {
            str(place): each.half() if each.ndim > 2 and each.is_floating_point() else each
            for place, each in enumerate(inputs)
        }

    def _run(self, canvas: Tensor, frame: Tensor, detections: Tensor) -> list[Tensor]:
        stored = self._encodings and self._encodings(canvas[0].numpy())
        stages = [batch_for(self._saliency, [stage]) for stage in stored or ()]
        canvas, frame, detections = (each.to(device_of(self._saliency)) for each in (canvas, frame, detections))
        with mixed_precision(self._saliency):
            gaze, cover, *features = self._saliency.from_stages(stages or self._saliency.encode(canvas), frame)
        fused = self._fusion(gaze, cover, detections, torch.zeros_like(detections), frame)
        return [*(features or [canvas]), fused.attention_maps, fused.measures, frame]
