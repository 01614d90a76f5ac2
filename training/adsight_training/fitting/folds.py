"""Which ads are tested together, so that nothing is tested on what it has as good as seen."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold

from adsight.errors import AdsightError
from adsight_training.fitting.outcomes import Outcomes

FOLDS = 5
NEAR_DUPLICATE_COSINE = 0.9
LATEST_SHARE = 0.25
CHUNK = 1024


@dataclass(frozen=True)
class Folds:
    units: NDArray[np.int64]
    """Ads with the same number stay together."""
    creatives: NDArray[np.int64]
    """Near-duplicates have the same number."""
    tests: list[NDArray[np.bool_]]
    method: str


def make_folds(outcomes: Outcomes, embeddings: NDArray[np.float32]) -> Folds:
    creatives = number_creatives(embeddings)
    if creatives.max() + 1 < 2 * FOLDS:
        raise AdsightError(f"the images are only {creatives.max() + 1} different creatives; fitting takes {2 * FOLDS}")
    units, together = _joined(creatives, creatives.max() + 1 + outcomes.groups)[creatives], "near-duplicates and groups"
    if len(np.unique(units)) < FOLDS or np.bincount(units).max() > len(units) / 2:
        too_few = " (the groups are too few, or share too many creatives, to be kept whole)" * int(
            outcomes.groups.max() > 0
        )
        units, together = creatives, f"near-duplicates{too_few}"
    units = np.unique(units, return_inverse=True)[1]

    days = outcomes.first_days
    if np.isfinite(days).any():
        # A unit is as old as its first ad; undated ones count as old.
        starts = np.full(units.max() + 1, np.inf)
        np.minimum.at(starts, units, np.nan_to_num(days, nan=-1))
        latest = starts[units] >= np.quantile(starts[units], 1 - LATEST_SHARE, method="lower")
        if latest.mean() <= 0.5 and min(len(np.unique(units[each])) for each in (latest, ~latest)) >= FOLDS - 2:
            return Folds(units, creatives, [latest], f"the latest {latest.sum()} ads, keeping together {together}")
        together += "; the dates do not set enough ads apart as the latest"
    return Folds(units, creatives, cross_validation(units), f"{FOLDS} folds, keeping together {together}")


def cross_validation(units: NDArray[np.int64]) -> list[NDArray[np.bool_]]:
    splits = GroupKFold(min(FOLDS, len(np.unique(units)))).split(units, groups=units)
    return [np.isin(np.arange(len(units)), tested) for _, tested in splits]


def number_creatives(embeddings: NDArray[np.float32]) -> NDArray[np.int64]:
    """Numbers the ads so that near-duplicates share a number. Likeness is relative to the set, often one brand."""
    centred = embeddings - embeddings.mean(axis=0)
    directions = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-6)
    numbers = np.arange(len(directions))
    for start in range(0, len(directions), CHUNK):
        first, second = np.nonzero(directions[start : start + CHUNK] @ directions.T > NEAR_DUPLICATE_COSINE)
        numbers = _joined(numbers[start + first], numbers[second], len(numbers))[numbers]
    return numbers


def _joined(first: NDArray[np.int64], second: NDArray[np.int64], count: int = 0) -> NDArray[np.int64]:
    """Each node's connected component, given the two ends of each edge."""
    count = count or int(second.max()) + 1
    return connected_components(coo_array((np.ones(len(first)), (first, second)), (count, count)), directed=False)[1]
