"""Compares a bundle's graphs with the PyTorch modules that they came from."""

import itertools
from dataclasses import dataclass

import numpy as np

from adsight.bundle import Bundle
from adsight.ensemble import Tensors, graph_steps
from adsight.errors import AdsightError
from adsight.pipeline import run_steps
from adsight.runtimes import load_graph
from adsight.settings import PRECISIONS, RUNTIMES, Settings
from adsight.vocabulary import ATTRIBUTE_LABELS, SCORE_RANGES

# The largest mean gap allowed in any output, as a share of its range.
TOLERANCES = {"fp32": 0.001, "int8": 0.04}


@dataclass(frozen=True)
class Gap:
    runtime: str
    precision: str
    output: str
    mean: float
    worst: float

    def __str__(self) -> str:
        return f"{self.runtime:<12}{self.precision:<6}{self.output:<20}mean {self.mean:7.3%}  worst {self.worst:7.3%}"


def check_parity(bundle: Bundle, expected: list[Tensors]) -> list[Gap]:
    """`expected` holds every tensor of each ad's run through PyTorch."""
    gaps = []
    for runtime, precision in itertools.product(RUNTIMES, PRECISIONS):
        settings = Settings(str(bundle.folder), runtime, precision)
        graphs = [load_graph(bundle, step, settings) for step in graph_steps(bundle.shapes)]
        by_ad = [_differences(reference, run_steps(graphs, reference)) for reference in expected]
        for output in by_ad[0]:
            values = [differences[output] for differences in by_ad]
            gaps.append(Gap(runtime, precision, output, float(np.mean(values)), float(np.max(values))))
    if too_wide := [gap for gap in gaps if not gap.mean <= TOLERANCES[gap.precision]]:
        raise AdsightError(
            "\n".join(["the graphs disagree with PyTorch, so no bundle was written:", *map(str, too_wide)])
        )
    return gaps


def _differences(expected: Tensors, actual: Tensors) -> dict[str, float]:
    def gap(name: str) -> np.ndarray:
        """An output without labels is NaN in both."""
        return np.where(np.isnan(expected[name]) & np.isnan(actual[name]), 0, np.abs(expected[name] - actual[name]))

    return {
        **{name: gap(name).item() / (high - low) for name, (low, high) in SCORE_RANGES.items()},
        # For a distribution: the share of it that moved.
        **{name: gap(name).sum() / 2 for name in ("heatmap", *ATTRIBUTE_LABELS)},
        **{name: gap(name).mean() for name in ("element_confidences", "rule_failure")},
    }
