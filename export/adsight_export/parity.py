"""Compares the outputs of one way to run a bundle with those of a reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from adsight.bundle import Bundle
from adsight.ensemble import Tensors, graph_steps, join_ads, one_ad
from adsight.errors import AdsightError
from adsight.pipeline import run_one
from adsight.runtimes import load_graph
from adsight.settings import GRAPH_RUNTIMES, Settings
from adsight.steps.base import Forward, each_ad
from adsight.vocabulary import ATTRIBUTE_LABELS, SCORE_RANGES

# The largest mean gap allowed in any output, as a share of its range.
TOLERANCES = {"fp32": 0.001, "fp16": 0.01, "int8": 0.04}


@dataclass(frozen=True)
class Gap:
    runtime: str
    precision: str
    output: str
    mean: float
    worst: float

    def __str__(self) -> str:
        return f"{self.runtime:<20}{self.precision:<6}{self.output:<20}mean {self.mean:7.3%}  worst {self.worst:7.3%}"


def check_parity(bundle: Bundle, expected: list[Tensors]) -> list[Gap]:
    """`expected` holds every tensor of each ad's run through PyTorch."""
    gaps = []
    for runtime, precisions in GRAPH_RUNTIMES.items():
        for precision in precisions:
            gaps += runtime_gaps(bundle, Settings(str(bundle.folder), runtime, precision), expected)
    return within_tolerance(gaps, "the graphs disagree with PyTorch, so no bundle was written")


def runtime_gaps(bundle: Bundle, settings: Settings, expected: list[Tensors], sizes: Sequence[int] = (1,)) -> list[Gap]:
    graphs = [load_graph(bundle, step, settings) for step in graph_steps(bundle.shapes)]
    return batched_gaps(settings.runtime, settings.precision, graphs, expected, sizes)


def batched_gaps(
    runtime: str, precision: str, graphs: Sequence[Forward], expected: list[Tensors], batch_sizes: Sequence[int]
) -> list[Gap]:
    """Runs the ads of `expected` through `graphs` in full batches of each size, with repeats to fill the last."""
    gaps = []
    for size in batch_sizes:
        ads = [expected[index % len(expected)] for index in range(-(-len(expected) // size) * size)]
        actual = []
        for start in range(0, len(ads), size):
            # As one ad, because the executor would make up for a graph that fails only on batches.
            outputs = run_one(map(each_ad, graphs), join_ads(ads[start : start + size]))
            actual += [one_ad(outputs, row) for row in range(size)]
        gaps += _measured(f"{runtime} x{size}" if size > 1 else runtime, precision, ads, actual)
    return gaps


def _measured(runtime: str, precision: str, expected: list[Tensors], actual: list[Tensors]) -> list[Gap]:
    by_ad = [_differences(*pair) for pair in zip(expected, actual, strict=True)]
    by_output = {output: [differences[output] for differences in by_ad] for output in by_ad[0]}
    return [
        Gap(runtime, precision, name, float(np.mean(each)), float(np.max(each))) for name, each in by_output.items()
    ]


def within_tolerance(gaps: list[Gap], refusal: str) -> list[Gap]:
    """A NaN on one ad makes its mean NaN, which is refused."""
    if too_wide := [gap for gap in gaps if not gap.mean <= TOLERANCES[gap.precision]]:
        raise AdsightError("\n".join([f"{refusal}:", *map(str, too_wide)]))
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
