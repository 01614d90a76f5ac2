"""A ridge regression from embeddings to an outcome, or to the logarithm of a rate."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import Ridge

from adsight_training.fitting.folds import cross_validation
from adsight_training.fitting.outcomes import Outcomes

# In units of the embeddings' mean squared length.
PENALTIES = np.logspace(-2, 2, 7)
# An ad without successes has no logarithm, so each starts with half a success at the overall rate.
PRIOR_SUCCESSES = 0.5
# Of the logarithms of ads' true rates. Without it, the ads with most trials could outweigh all the others.
LEAST_VARIANCE = 0.02


@dataclass(frozen=True)
class Head:
    weight: NDArray[np.float64]
    bias: float
    is_rate: bool

    def __call__(self, embeddings: NDArray[np.float32]) -> NDArray[np.float64]:
        reading = embeddings @ self.weight + self.bias
        return np.exp(reading.clip(max=0)) if self.is_rate else reading


def reliabilities(outcomes: Outcomes) -> NDArray[np.float64]:
    """Weights with a mean of 1. They grow with the trials until chance is small beside the ads' real differences."""
    if outcomes.is_rate:
        chance = 1 / (outcomes.trials * _overall(outcomes) + PRIOR_SUCCESSES)
        weights = 1 / (chance + max(LEAST_VARIANCE, float(np.var(_targets(outcomes)) - chance.mean())))
    else:
        weights = outcomes.trials / (outcomes.trials + np.median(outcomes.trials))
    return weights / weights.mean()


def fit_head(outcomes: Outcomes, embeddings: NDArray[np.float32], units: NDArray[np.int64]) -> Head:
    """The penalty is chosen by cross-validation over `units`."""
    weights = reliabilities(outcomes)
    table = _without_group_effects(np.c_[embeddings, _targets(outcomes)], weights, outcomes.groups)
    features, targets = table[:, :-1].astype(np.float32), table[:, -1]
    penalties = PENALTIES * embeddings.var(axis=0).sum()

    def ridge(rows: Any, alphas: NDArray[np.float64]) -> Ridge:
        return Ridge(alphas, solver="cholesky").fit(
            features[rows], np.tile(targets[rows, None], len(alphas)), weights[rows]
        )

    errors = sum(
        weights[tested] @ (ridge(~tested, penalties).predict(features[tested]) - targets[tested, None]) ** 2
        for tested in cross_validation(units)
    )
    head = Head(ridge(slice(None), penalties[[np.argmin(errors)]]).coef_.ravel().astype(float), 0, is_rate=False)
    # The mean prediction is made the mean outcome, which a mean of logarithms would fall short of.
    readings, mean = head(embeddings), np.average(outcomes.values, weights=weights)
    if outcomes.is_rate:
        return Head(head.weight, float(np.log(max(mean, 1e-12) / np.average(np.exp(readings), weights=weights))), True)
    return replace(head, bias=float(mean - np.average(readings, weights=weights)))


def _overall(outcomes: Outcomes) -> float:
    return max(float(np.average(outcomes.values, weights=outcomes.trials)), 1e-12)


def _targets(outcomes: Outcomes) -> NDArray[np.float64]:
    if not outcomes.is_rate:
        return outcomes.values
    successes = outcomes.values * outcomes.trials
    return np.log((successes + PRIOR_SUCCESSES) / (outcomes.trials + PRIOR_SUCCESSES / _overall(outcomes)))


def group_means(table: NDArray[Any], weights: NDArray[np.float64], groups: NDArray[np.int64]) -> NDArray[np.float64]:
    """For each row of `table` (ads, columns), its group's weighted mean."""
    sums = np.zeros((groups.max() + 1, table.shape[1]))
    np.add.at(sums, groups, table * weights[:, None])
    return sums[groups] / np.bincount(groups, weights)[groups, None]


def _without_group_effects(
    table: NDArray[Any], weights: NDArray[np.float64], groups: NDArray[np.int64]
) -> NDArray[Any]:
    """The random-effects transform. A campaign's audience lifts all its ads, and their look is not the cause."""
    table = table - np.average(table, axis=0, weights=weights)
    count = len(np.unique(groups))
    if not 1 < count < len(groups):
        return table
    means = group_means(table, weights, groups)
    within = weights @ (table[:, -1] - means[:, -1]) ** 2 / (len(groups) - count) + 1e-12
    between = max(0, np.average(table[:, -1] ** 2, weights=weights) - within)
    removed = 1 - np.sqrt(within / (within + np.bincount(groups, weights)[groups] * between))
    return table - removed[:, None] * means
