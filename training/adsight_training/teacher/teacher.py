"""What the teacher says of each training image: a verdict, gaze, element cover and the tower's features."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from adsight.networks.fusion import over_image, without_padding
from adsight.networks.layers import content_mask
from adsight.networks.saliency import Saliency
from adsight.networks.ssat import mean_features
from adsight_training.data.examples import Example
from adsight_training.data.labels import labelled_verdict
from adsight_training.data.views import View
from adsight_training.devices import batch_for
from adsight_training.encoder.features import Encodings
from adsight_training.teacher.probes import read_verdicts


@dataclass(frozen=True)
class Sight:
    frame: NDArray[np.float32]
    stages: list[Tensor]


class Teacher:
    def __init__(self, saliency: Saliency, canvas_side: int, examples: list[Example], cache: Path) -> None:
        """`examples` are the train split, whose labels the teacher learns from."""
        self._saliency, self._side = saliency.eval(), canvas_side
        self._encodings = Encodings(saliency, cache)
        self.sight, self.maps = functools.cache(self._sight), functools.cache(self._maps)

        pooled = torch.cat([self._pooled(example) for example in tqdm(examples, "teacher", mininterval=5)])
        of_ads = pooled[[example.is_ad for example in examples]]
        self.feature_mean, self.feature_spread = of_ads.mean(dim=0), of_ads.std(dim=0).clamp(min=1e-3)
        features = (pooled - self.feature_mean) / self.feature_spread / pooled.shape[1] ** 0.5
        labels = torch.stack([*map(labelled_verdict, examples)])
        self._readings = dict(
            zip(examples, torch.from_numpy(read_verdicts(features.numpy(), labels.numpy())), strict=True)
        )

    def reading(self, example: Example) -> Tensor:
        """The probes' verdict. It evens out the noise in a label, so it also stands in for the labels that exist."""
        return self._readings[example]

    def features(self, example: Example) -> tuple[Tensor, Tensor]:
        """The tower's patches (C, h, w) and its summary (C,), each in standard deviations from the mean ad's."""
        patches, summary = self._for_ssat(example)
        mean, spread = (each.split(patches.shape[1]) for each in (self.feature_mean, self.feature_spread))
        return (patches[0] - mean[0][:, None, None]) / spread[0][:, None, None], (
            summary[0, :, 0, 0] - mean[1]
        ) / spread[1]

    def _sight(self, example: Example) -> Sight:
        view = View.of(example.image(self._side), self._side)
        return Sight(view.frame, self._encodings(view.canvas))

    @torch.no_grad()
    def _maps(self, example: Example) -> tuple[Tensor, Tensor]:
        """Gaze and cover, on grids that span the image."""
        sight = self.sight(example)
        frame = batch_for(self._saliency, [sight.frame])
        gaze, cover, *_ = self._saliency.from_stages(
            [batch_for(self._saliency, [each]) for each in sight.stages], frame
        )
        cover = over_image(cover * content_mask(frame, cover.shape[1]), frame)
        return without_padding(gaze, frame)[0].cpu(), cover[0].cpu()

    def _for_ssat(self, example: Example) -> tuple[Tensor, ...]:
        return self._saliency.for_ssat([stage[None].float() for stage in self.sight(example).stages])

    def _pooled(self, example: Example) -> Tensor:
        stage3, stage4 = self._for_ssat(example)
        return mean_features(stage3, stage4, torch.from_numpy(self.sight(example).frame[None]))
