"""Figures with their 95% bootstrap intervals over images."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adsight import Result
from adsight_training.data.examples import Example

RESAMPLES = 1000

type Figures = dict[str, Any]
type Scored = list[tuple[Example, Result]]


def summary(rows: Sequence[Sequence[Any]], **measures: Callable[..., Any]) -> Figures:
    """Each measure takes the columns of `rows`, which has one row for each image."""
    if not rows:
        return {}
    columns = np.array(rows, float).T
    return {
        "images": len(rows),
        **intervals(len(rows), **{name: _of_columns(each, columns) for name, each in measures.items()}),
    }


def intervals(count: int, **measures: Callable[[Any], Any]) -> Figures:
    """Each measure takes indices of images, along the last axis. One that is undefined is left out."""
    resamples, figures = np.random.default_rng(0).integers(count, size=(RESAMPLES, count)), {}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for name, measure in measures.items():
            if np.isfinite(value := float(measure(np.arange(count)))):
                figures[name] = round(value, 3)
                figures[f"{name}_interval"] = np.nanpercentile(measure(resamples), [2.5, 97.5]).round(3).tolist()
    return figures


def mean(values: Any) -> Any:
    return np.nanmean(values, axis=-1)


def _of_columns(measure: Callable[..., Any], columns: np.ndarray) -> Callable[[Any], Any]:
    return lambda indices: measure(*columns[:, indices])
