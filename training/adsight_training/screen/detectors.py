"""Fits a detector for each defect, and sets its thresholds on ads that it has not seen."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

from adsight.screen.detection import DefectDetector, Expert
from adsight.vocabulary import DEFECTS
from adsight_training.data.examples import GENERATED
from adsight_training.evaluation.metrics import auc_within
from adsight_training.screen.judge import clues_for, fit_judge
from adsight_training.screen.samples import CHANGED, Sample

type Column = NDArray[Any]
"""A value for each sample."""

FOLDS, FEWEST_WITH_A_DEFECT = 7, 20
# All by cross-validation, with each generator in a fold of its own.
LOOK_PENALTY, CHANGED_WEIGHT = 0.3, 0.5
USABLE_ADS_THAT_PASS = 0.92
"""Of generated ads and of the others alike. The rules take a few more."""
ADVISING_ODDS = 0.4
"""A defect is reported from this share of the odds at which it fails an ad."""


@dataclass(frozen=True)
class Fitted:
    detectors: dict[str, DefectDetector]
    unseen: NDArray[np.float64]
    """(samples, defects): each probability by a detector that had not seen the sample's group."""

    def stored(self) -> dict[str, Any]:
        return {name: asdict(detector) for name, detector in self.detectors.items()}


def fit_detectors(samples: Sequence[Sample]) -> Fitted | None:
    """None if some defect has too few examples."""
    truth = np.reshape([each.labels.defects for each in samples], (-1, len(DEFECTS)))
    if (truth == 1).sum(axis=0).min() < FEWEST_WITH_A_DEFECT or len({each.labels.group for each in samples}) < FOLDS:
        return None
    fit = _Fit(samples)
    detectors, chances = zip(*map(fit.detector, DEFECTS, truth.T), strict=True)
    gates = [
        name != "no_message" and fit.beats_chance(*each) for name, *each in zip(DEFECTS, chances, truth.T, strict=True)
    ]
    unseen = np.stack(chances, axis=1)
    worst, usable = (unseen * gates).max(axis=1), fit.is_real & fit.is_usable
    sides = [side for side in (usable & fit.is_generated, usable & ~fit.is_generated) if side.any()]
    gate = round(max(float(np.quantile(worst[side], USABLE_ADS_THAT_PASS)) for side in sides), 3)
    threshold = round(ADVISING_ODDS * gate / (ADVISING_ODDS * gate + 1 - gate), 3)
    gated = (
        replace(each, threshold=threshold, gate=gate) if does else each
        for each, does in zip(detectors, gates, strict=True)
    )
    return Fitted(dict(zip(DEFECTS, gated, strict=True)), unseen)


@dataclass(frozen=True)
class _Reading:
    """A linear one of the encoder's features."""

    unseen: Column
    weights: NDArray[np.float64]


class _Fit:
    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples
        sources, groups, self.is_usable, self._is_flawed, self.is_real = (
            np.array([getattr(each.labels, name) for each in samples])
            for name in ("source", "group", "usable", "is_flawed", "is_real")
        )
        self.is_generated, self._is_changed = sources == GENERATED, sources == CHANGED
        self._sorts = np.where(self.is_generated, groups, sources)
        # The last fit, which is kept, sees everything.
        self._folds = [*GroupKFold(FOLDS).split(groups, groups=groups), (np.arange(len(groups)), np.arange(0))]

        looks = np.array([each.look for each in samples])
        self._mean, spread = looks.mean(axis=0), looks.std(axis=0) + 1e-3
        self._spread = spread.clip(min=0.2 * np.median(spread)) * len(spread) ** 0.5 if looks.size else spread
        self._standard = (looks - self._mean) / self._spread
        # A picture that looks badly generated is likelier to have any defect.
        judged = self.is_real & (self.is_usable | self._is_flawed)
        self._of_flaws = self._read(self._is_flawed, judged * np.where(self.is_generated, 0.5, 0.1))

    def detector(self, name: str, truth: Column) -> tuple[DefectDetector, Column]:
        """With each sample's probability by a detector that had not seen its group."""
        clues, known, has = clues_for(name), np.isfinite(truth), truth == 1
        tables = [sample.clues.table(clues) for sample in self._samples]
        # A generated ad comes at two sizes.
        learnt, blended = (
            known * np.where(self._is_changed | self.is_generated, 0.5, 1),
            known * np.where(self._is_changed, CHANGED_WEIGHT, 1),
        )
        experts, of_made = [], []
        if (has & self._is_changed).sum() >= FEWEST_WITH_A_DEFECT / 2:
            made = ~(self.is_real & has)
            weights = learnt * made, blended * made * ~(self.is_real & self._is_flawed)
            of_made = [self._read(has, learnt * made)]
            experts.append(self._expert(clues, tables, has, *weights, of_made))
        if (has & self.is_real).sum() >= FEWEST_WITH_A_DEFECT / 2:
            readings = [self._read(has, learnt * self.is_real), self._of_flaws, *of_made]
            experts.append(
                self._expert(clues, tables, has, learnt, blended * (self.is_real | self.is_usable), readings)
            )
        return DefectDetector(clues, [each for each, _ in experts]), expit(
            np.logaddexp.reduce([each for _, each in experts])
        )

    def beats_chance(self, chances: Column, truth: Column) -> bool:
        """Within each generator, or sort of ad, by two standard errors."""
        known = np.isfinite(truth)
        return bool(
            auc_within(chances[known], truth[known], self._sorts[known]) - 2 * (12 * np.nansum(truth)) ** -0.5 > 0.5
        )

    def _expert(
        self,
        clues: list[str],
        tables: list[NDArray[np.float32]],
        has: Column,
        learnt: Column,
        blended: Column,
        readings: list[_Reading],
    ) -> tuple[Expert, Column]:
        """`learnt` weighs the samples for the judge, and `blended` for setting it beside the `readings`."""
        judged = np.zeros(len(has))
        for seen, unseen in self._folds:
            judge = fit_judge([tables[row] for row in seen], has[seen], learnt[seen], clues)
            judged[unseen] = [np.logaddexp.reduce(judge.logits(tables[row])[:, 0]) for row in unseen]
        # Each counts by how it does on generators that it has not seen. One that misleads there is left out.
        logits = np.stack([judged, *(each.unseen for each in readings)], axis=1)
        while ((blend := LogisticRegression().fit(logits, has, blended)).coef_ < -1e-9).any():
            logits[:, blend.coef_.argmin()] = 0
        trust, *others = blend.coef_[0].round(4).tolist()
        on_look = np.sum(
            [each * reading.weights for each, reading in zip(others, readings, strict=True)], axis=0
        ).round(5)
        bias = round(float(blend.intercept_[0] - self._mean @ on_look), 4)
        return Expert(judge, trust, on_look.tolist() if on_look.any() else [], bias), blend.decision_function(logits)

    def _read(self, truth: Column, weights: Column) -> _Reading:
        logits, coefficients = np.zeros(len(truth)), np.zeros(len(self._mean))
        for rows, unseen in self._folds if self._standard.size else ():
            if len(np.unique(truth[seen := rows[weights[rows] > 0]])) > 1:
                model = LogisticRegression(alpha=LOOK_PENALTY, max_iter=300)
                coefficients = model.fit(self._standard[seen], truth[seen], weights[seen]).coef_[0]
                logits[unseen] = self._standard[unseen] @ coefficients
        return _Reading(logits, coefficients / self._spread)
