"""Measures of agreement with the labels. Those over images take any leading axes, for the bootstrap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy.stats import rankdata

from adsight.networks.overlaps import pairwise_iou
from adsight.vocabulary import KINDS
from adsight_training.data.boxes import Boxes

COMPARED_SIDE = 256


def pearson(first: Any, second: Any) -> Any:
    """PCC along the last axis. It is 0 where either is constant."""
    first, second = (values - np.mean(values, axis=-1, dtype=np.float64, keepdims=True) for values in (first, second))
    spread = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return (first * second).sum(axis=-1) * (spread > 1e-12) / spread.clip(min=1e-12)


def spearman(first: Any, second: Any) -> Any:
    return pearson(rankdata(first, axis=-1), rankdata(second, axis=-1))


def rmse(first: Any, second: Any) -> Any:
    return np.sqrt(np.mean(np.square(first - second), axis=-1))


def auc_within(chances: Any, failed: Any, groups: Any) -> Any:
    """The share of pairs of a failing and a passing image from one group that are in the right order. NaN if none."""
    right = pairs = np.zeros(np.shape(chances)[:-1])
    for group in np.unique(groups):
        member = groups == group
        positives, negatives = (member & (failed == 1)).sum(axis=-1), (member & (failed == 0)).sum(axis=-1)
        ranks = rankdata(np.where(member, chances, np.inf), axis=-1)
        right = right + (ranks * member * failed).sum(axis=-1) - positives * (positives + 1) / 2
        pairs = pairs + positives * negatives
    return right / np.where(pairs, pairs, np.nan)


def as_density(gaze: NDArray[np.float32] | Image.Image) -> NDArray[np.float64]:
    """Any map that spans the image, at 256x256 and summing to 1."""
    image = gaze if isinstance(gaze, Image.Image) else Image.fromarray(gaze)
    density = np.asarray(image.resize((COMPARED_SIDE,) * 2, Image.Resampling.BILINEAR), np.float64).clip(min=0) + 1e-20
    return density / density.sum()


def gaze_cc(heatmap: NDArray[np.float32], measured: Image.Image) -> float:
    return float(pearson(as_density(heatmap).ravel(), as_density(measured).ravel()))


def gaze_measures(
    heatmap: NDArray[np.float32], measured: Image.Image, fixations: NDArray[np.float32] | None
) -> dict[str, float]:
    """The saliency benchmarks' five. NSS and AUC need fixations, in fractions of the image."""
    predicted, truth, epsilon = as_density(heatmap), as_density(measured), np.finfo(float).eps
    measures = {
        "cc": gaze_cc(heatmap, measured),
        "kld": (truth * np.log(epsilon + truth / (predicted + epsilon))).sum(),
        "sim": np.minimum(predicted, truth).sum(),
        "nss": np.nan,
        "auc": np.nan,
    }
    if fixations is not None and len(fixations):
        columns, rows = (fixations * COMPARED_SIDE).astype(int).clip(0, COMPARED_SIDE - 1).T
        fixated, ordered = predicted[rows, columns], np.sort(predicted, axis=None)
        measures["nss"] = (fixated.mean() - predicted.mean()) / (predicted.std() + epsilon)
        # The chance that a fixated pixel outranks any pixel.
        measures["auc"] = np.mean([ordered.searchsorted(fixated, side) for side in ("left", "right")]) / ordered.size
    return measures


@dataclass(frozen=True)
class Matches:
    """One kind's detections over many images, most confident first, matched with the labels at IoU 0.5."""

    images: NDArray[np.int64]
    hits: NDArray[np.bool_]
    labelled: NDArray[np.int64]
    """How many boxes each image has."""

    @classmethod
    def of(cls, kind: str, found: Sequence[NDArray[np.float32]], truth: Sequence[Boxes]) -> "Matches":
        """`found` has each image's detections as rows of `x1, y1, x2, y2, confidence, kind`."""
        labelled = [boxes.xyxy[boxes.are(kind)] for boxes in truth]
        of_kind = [rows[(rows[:, 5] == KINDS.index(kind)) & (rows[:, 4] > 0)] for rows in found]
        matches = [
            (confidence, image, hit)
            for image, (rows, boxes) in enumerate(zip(of_kind, labelled, strict=True))
            for confidence, hit in zip(rows[:, 4], first_hits(rows, boxes), strict=True)
        ]
        _, images, hits = np.reshape(sorted(matches, reverse=True), (-1, 3)).T
        return cls(images.astype(int), hits.astype(bool), np.array([*map(len, labelled)]))

    def average_precision(self, counts: Any = None) -> Any:
        """All-points interpolated; NaN with no labelled box. `counts` says how often each image is in a resample."""
        weights, hits, total = self._weighted(counts)
        precision = hits.cumsum(axis=-1) / weights.cumsum(axis=-1).clip(min=1)
        return (np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1] * hits).sum(axis=-1) / total

    def f1(self, counts: Any = None) -> Any:
        weights, hits, total = self._weighted(counts)
        return 2 * hits.sum(axis=-1) / (weights.sum(axis=-1) + total)

    def _weighted(self, counts: Any) -> tuple[Any, Any, Any]:
        counts = np.ones(len(self.labelled)) if counts is None else counts
        total = counts @ self.labelled
        return counts[..., self.images], counts[..., self.images] * self.hits, np.where(total, total, np.nan)


def first_hits(rows: NDArray[np.float32], labelled: NDArray[np.float32]) -> NDArray[np.bool_]:
    """For each detection of one kind, whether it is the most confident to find a labelled box."""
    overlaps = pairwise_iou(torch.from_numpy(rows[:, :4]), torch.from_numpy(labelled)).numpy()
    hits = np.zeros(len(rows), bool)
    for row in np.argsort(-rows[:, 4]):
        if overlaps[row].max(initial=0) >= 0.5:
            hits[row], overlaps[:, overlaps[row].argmax()] = True, 0
    return hits
