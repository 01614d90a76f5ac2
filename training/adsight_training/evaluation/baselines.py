"""What can be said of an image without looking at it, from the train split and the image's source alone."""

import functools
from collections import defaultdict
from statistics import fmean, mode
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adsight.vocabulary import BRAND_KINDS, KINDS, RULES
from adsight_training.data.boxes import Boxes
from adsight_training.data.examples import Example
from adsight_training.evaluation.metrics import as_density


def labels_of(example: Example) -> dict[str, Any]:
    """Scores, attributes and whether each rule failed."""
    labels: dict[str, Any] = example.scores | example.attributes
    if example.liking_forecast is not None:
        labels["liking_forecast"] = example.liking_forecast
    if example.failed_rules is not None:
        labels |= {rule: float(rule in example.failed_rules) for rule in RULES}
    if example.has_gaze and example.boxes:
        gaze = np.asarray(example.gaze())
        on_brand = example.boxes[example.boxes.are(*BRAND_KINDS)].mask((gaze.shape[1], gaze.shape[0]))
        labels["brand_attention"] = float(gaze[on_brand].sum() / gaze.sum())
    return labels


class Baselines:
    def __init__(self, training: list[Example]) -> None:
        self._training = training
        labels = defaultdict(list)
        for example in training:
            for name, label in labels_of(example).items():
                labels[name, example.source].append(label)
                labels[name, ""].append(label)
        self._usual = {key: mode(each) if isinstance(each[0], str) else fmean(each) for key, each in labels.items()}
        self.gaze = functools.cache(self._mean_gaze)

    def label(self, name: str, source: str) -> Any:
        """The source's mean, or its commonest label."""
        return self._usual.get((name, source), self._usual.get((name, ""), np.nan))

    @functools.cached_property
    def detections(self) -> NDArray[np.float32]:
        """Each kind's median box."""
        boxes = Boxes.joined([Boxes.of(), *(example.boxes for example in self._training if example.boxes)])
        rows = [
            (*np.median(boxes.xyxy[boxes.are(kind)], axis=0), 1, index)
            for index, kind in enumerate(KINDS)
            if boxes.are(kind).any()
        ]
        return np.array(rows, np.float32).reshape(-1, 6)

    def _mean_gaze(self, of_ads: bool) -> NDArray[np.float32]:
        maps = (as_density(each.gaze()) for each in self._training if each.has_gaze and each.is_ad == of_ads)
        return np.asarray(sum(maps, as_density(np.ones((1, 1), np.float32))), np.float32)
