"""How well a fit predicts ads that it has not seen, beside a constant and the built-in scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from adsight.vocabulary import SCORE_RANGES
from adsight_training.fitting.folds import Folds
from adsight_training.fitting.head import fit_head, group_means, reliabilities
from adsight_training.fitting.outcomes import Outcomes

RESAMPLES = 500
INTERVAL = (0.05, 0.95)
BANDS = 5


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


@dataclass(frozen=True)
class Validation:
    method: str
    tested: Outcomes
    predicted: NDArray[np.float64]
    figures: dict[str, dict[str, Estimate]]
    """By predictor, the fit first, and then by measure."""
    rmse: dict[str, float]
    calibration: list[tuple[float, float]]
    """The mean predicted and observed outcome in each fifth of the ads, lowest prediction first."""
    misses: tuple[float, float]
    """The 5th and 95th percentiles of observed over predicted for a rate, and of observed minus predicted otherwise."""

    @property
    def beats_chance(self) -> bool:
        return any(estimate.low > 0 for measure, estimate in self.figures["fit"].items() if measure != "top_fifth_lift")


def validate(
    outcomes: Outcomes, scores: NDArray[np.float32], embeddings: NDArray[np.float32], folds: Folds
) -> Validation:
    predicted, constant = np.full((2, len(outcomes)), np.nan)
    for tested in folds.tests:
        known = outcomes[~tested]
        predicted[tested] = fit_head(known, embeddings[~tested], folds.units[~tested])(embeddings[tested])
        constant[tested] = np.average(known.values, weights=reliabilities(known))
    held_out = np.isfinite(predicted)
    seen, predicted, weights = outcomes[held_out], predicted[held_out], reliabilities(outcomes)[held_out]

    # Whole units are drawn, since their ads are not independent. The first row is the data as it is.
    units = np.unique(folds.units[held_out], return_inverse=True)[1]
    draws = np.random.default_rng(0).multinomial(
        units.max() + 1, np.full(units.max() + 1, 1 / (units.max() + 1)), RESAMPLES
    )
    resampled = np.vstack([np.ones(len(units)), draws[:, units]]) * weights

    built_in = {
        f"{'low ' * (sign < 0)}{name}": sign * column[held_out]
        for name, column in zip(SCORE_RANGES, scores.T, strict=True)
        for sign in (1, -1)
        if np.isfinite(column).all()
    }
    best = max(built_in, key=lambda name: _correlation(rankdata(built_in[name]), rankdata(seen.values), weights))
    bands = np.array_split(np.argsort(predicted), BANDS)
    misses = seen.values / predicted if seen.is_rate else seen.values - predicted
    low, high = np.quantile(misses, INTERVAL).tolist()

    def mean(values: NDArray[Any], band: NDArray[np.int64]) -> float:
        return float(np.average(values[band], weights=weights[band]))

    return Validation(
        folds.method,
        seen,
        predicted,
        {name: _figures(guess, seen, resampled) for name, guess in {"fit": predicted, best: built_in[best]}.items()},
        {
            name: float(np.sqrt(np.average((guess - seen.values) ** 2, weights=weights)))
            for name, guess in (("fit", predicted), ("constant", constant[held_out]))
        },
        [(mean(predicted, band), mean(seen.values, band)) for band in bands],
        (low, high),
    )


def _figures(guess: NDArray[Any], seen: Outcomes, resampled: NDArray[np.float64]) -> dict[str, Estimate]:
    ranks = np.c_[rankdata(guess), rankdata(seen.values)]
    measured = {
        "pcc": _correlation(guess, seen.values, resampled),
        "srcc": _correlation(ranks[:, 0], ranks[:, 1], resampled),
    }
    if 1 < len(np.unique(seen.groups)) <= len(seen) / 2:
        within = ranks - group_means(ranks, resampled[0], seen.groups)
        measured["srcc_within_groups"] = _correlation(within[:, 0], within[:, 1], resampled)
    if seen.values.min() >= 0 < seen.values.max():
        top = resampled * (guess >= np.quantile(guess, 0.8))
        with np.errstate(invalid="ignore", divide="ignore"):
            measured["top_fifth_lift"] = (
                top @ seen.values / top.sum(axis=1) / (resampled @ seen.values / resampled.sum(axis=1))
            )
    return {
        name: Estimate(*np.round([each[0], *np.nanpercentile(each[1:], [2.5, 97.5])], 3).tolist())
        for name, each in measured.items()
    }


def _correlation(first: NDArray[Any], second: NDArray[Any], weights: NDArray[np.float64]) -> Any:
    """Weighted PCC, for each row of `weights`."""
    x, y = ((each - each.mean()) / (each.std() or 1) for each in (first.astype(float), second.astype(float)))
    mean_x, mean_y, xx, yy, xy = (weights @ each / weights.sum(axis=-1) for each in (x, y, x * x, y * y, x * y))
    return (xy - mean_x * mean_y) / np.sqrt(((xx - mean_x**2) * (yy - mean_y**2)).clip(min=1e-12))
