"""Finds the traits that go with an outcome within groups: stepwise regression, corrected for testing many."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import stdtrit
from scipy.stats import rankdata

from adsight.explain.drivers import Driver
from adsight.explain.traits import TRAITS
from adsight.results import significant
from adsight_training.fitting.head import LEAST_VARIANCE, reliabilities
from adsight_training.fitting.outcomes import Outcomes

FALSE_ALARMS = 0.05
"""The chance that outcomes which follow no trait yield any driver."""
MOST_DRIVERS = 6
FEWEST_CREATIVES = 4
SCORING_STEPS = 12
# The outer pairs serve where most ads share one value.
LEVELS = ((0.25, 0.75), (0.1, 0.9), (0, 1))


@dataclass(frozen=True)
class Findings:
    drivers: list[Driver]
    """Strongest first."""
    tested: int
    """The traits that differ within groups in enough creatives."""


class _Slopes(NamedTuple):
    """For each trait."""

    slope: NDArray[np.float64]
    error: NDArray[np.float64]
    freedom: NDArray[np.float64]
    explained: NDArray[np.float64]
    """The sum of squares that it accounts for; 0 if it cannot be tested."""

    def margin(self, tests: int) -> NDArray[np.float64]:
        """Half of an interval with Bonferroni's correction."""
        return stdtrit(self.freedom, 1 - FALSE_ALARMS / 2 / tests) * self.error

    def strength(self, tests: int) -> NDArray[np.float64]:
        """0 unless the interval excludes 0."""
        return self.explained * (abs(self.slope) > self.margin(tests))


def find_drivers(outcomes: Outcomes, traits: NDArray[np.float32], creatives: NDArray[np.int64]) -> Findings:
    """`traits` has a column for each of `TRAITS`. Ads with the same number in `creatives` are not independent."""
    # An ad that is alone in its group has nothing to be compared with, nor has one in a group without successes.
    totals = np.bincount(outcomes.groups, outcomes.values)[outcomes.groups]
    kept = (np.bincount(outcomes.groups)[outcomes.groups] > 1) & ((totals > 0) | (not outcomes.is_rate))
    if not kept.any():
        return Findings([], 0)
    columns, levels = zip(*map(_scaled, TRAITS, traits[kept].T), strict=True)
    regression = _Regression(outcomes[kept], np.stack(columns, axis=1), creatives[kept])
    tests = int(np.count_nonzero(regression.slopes([], []).explained))
    if not tests:
        return Findings([], 0)

    chosen: list[int] = []
    while len(chosen) < MOST_DRIVERS and (strength := regression.slopes(chosen, chosen).strength(tests)).any():
        chosen.append(int(strength.argmax()))
    while True:  # An early choice may only have stood in for later ones.
        joint = {trait: regression.slopes(chosen, [each for each in chosen if each != trait]) for trait in chosen}
        chosen.sort(key=lambda trait: -joint[trait].strength(tests)[trait])
        if not chosen or joint[chosen[-1]].strength(tests)[chosen[-1]]:
            break
        chosen.pop()

    def driver(trait: int) -> Driver:
        slope, margin = joint[trait].slope[trait], joint[trait].margin(tests)[trait]
        worse, better = levels[trait][:: int(np.sign(slope))]
        gains = abs(slope) + np.array([0, -margin, margin])
        effect, low, high = map(significant, np.expm1(gains) if outcomes.is_rate else gains)
        return Driver([*TRAITS][trait], worse, better, effect, low, high, outcomes.is_rate)

    return Findings([*map(driver, chosen)], tests)


def _scaled(name: str, values: NDArray[np.float32]) -> tuple[NDArray[np.float64], tuple[float, float]]:
    """Ranks, which no outlier sways, scaled to rise by 1 between the two levels. An ad without a value is average."""
    known, column = np.isfinite(values), np.zeros(len(values))
    shown = (TRAITS[name].amount or "{}").format
    for quantiles in LEVELS if known.any() else ():
        low, high = np.quantile(values[known], quantiles, method="nearest")
        if shown(low) != shown(high):
            ranks = rankdata(values[known])
            column[known] = (ranks - ranks.mean()) / (ranks[values[known] == high][0] - ranks[values[known] == low][0])
            return column, (significant(low), significant(high))
    return column, (0, 0)


class _Regression:
    """Weighted least squares with an intercept for each group; for a rate, a negative binomial model of its counts."""

    def __init__(self, outcomes: Outcomes, traits: NDArray[np.float64], creatives: NDArray[np.int64]) -> None:
        self._outcomes, self._traits = outcomes, traits
        self._group = np.unique(outcomes.groups, return_inverse=True)[1]
        self._by_group, self._by_creative = _summing(self._group), _summing(creatives)
        self._by_cell = _summing(creatives * len(creatives) + self._group)

    def slopes(self, fitted: list[int], held: list[int]) -> _Slopes:
        """Each trait's slope with `held` held equal. A rate is made linear around its fit to `fitted`."""
        targets, weights = self._linearised(fitted)
        table = self._residuals(np.c_[self._traits, targets], weights, held)
        traits, targets = table[:, :-1], table[:, -1:]
        weighted = weights[:, None] * traits
        shares = self._by_creative @ (weighted * traits)
        spread = shares.sum(axis=0) + 1e-12
        slope = (weighted * targets).sum(axis=0) / spread
        misses = targets - slope * traits

        # How many creatives of equal weight would tell as much.
        support = spread**2 / ((shares**2).sum(axis=0) + 1e-12)
        spare = max(1, len(weights) - self._by_group.shape[0] - len(held) - 1)
        freedom = np.clip(support - 1, 1, spare)
        # The groups' intercepts absorb part of each miss, and half of it where a group has two ads.
        cells = self._by_cell @ (weighted / np.sqrt(self._by_group @ weights)[self._group, None])
        unabsorbed = (1 - (cells**2).sum(axis=0) / spread).clip(min=0.1) * freedom / (freedom + 1)
        robust = ((self._by_creative @ (weighted * misses)) ** 2).sum(axis=0) / spread**2 / unabsorbed
        # Where outcomes are skewed, a few ads often agree by chance, and their own misses understate the error.
        pooled = weights @ misses**2 / spare / spread
        testable = (support >= FEWEST_CREATIVES) & (spread > 1e-6 * weights.mean())
        return _Slopes(slope, np.sqrt(np.maximum(robust, pooled)), freedom, slope**2 * spread * testable)

    def _linearised(self, fitted: list[int]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Targets and their weights. For a rate, those of Fisher scoring, which few successes do not bias."""
        values, trials = self._outcomes.values, self._outcomes.trials
        if not self._outcomes.is_rate:
            return values, reliabilities(self._outcomes)
        expected, weights = self._group_means(values[:, None], trials)[:, 0], np.ones(len(values))
        for _ in range(SCORING_STEPS):
            misses, chance = values / expected - 1, 1 / (expected * trials)
            weights = 1 / (chance + max(LEAST_VARIANCE, np.average(misses**2 - chance, weights=weights**2)))
            targets = np.log(expected) + misses
            step = misses - self._residuals(targets[:, None], weights, fitted)[:, 0]
            expected = expected * np.exp(step.clip(-1, 1))
        return targets, weights

    def _residuals(self, table: NDArray[Any], weights: NDArray[np.float64], held: list[int]) -> NDArray[np.float64]:
        """What the groups and the traits `held` leave unexplained of each column."""
        table, basis = (each - self._group_means(each, weights) for each in (table, self._traits[:, held]))
        weighted = basis.T * weights
        return table - basis @ np.linalg.lstsq(weighted @ basis, weighted @ table, rcond=None)[0] if held else table

    def _group_means(self, table: NDArray[Any], weights: NDArray[np.float64]) -> NDArray[np.float64]:
        return (self._by_group @ (weights[:, None] * table) / (self._by_group @ weights)[:, None])[self._group]


def _summing(labels: NDArray[np.int64]) -> csr_array:
    """The matrix that sums the rows which share a label."""
    rows = np.unique(labels, return_inverse=True)[1]
    return csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))))
