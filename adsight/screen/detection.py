"""How likely each defect is: a judge of the measured clues, and a linear reading of the encoder's features."""

import functools
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adsight.ensemble import Tensors
from adsight.explain.perceptron import Perceptron
from adsight.images.cells import covered_cells

SHIPPED_DETECTORS = Path(__file__).with_name("detectors.json")
"""Without a reading of any encoder, for bundles that have no detectors of their own."""


@dataclass(frozen=True)
class Expert:
    judge: Perceptron
    """From the clues to the odds of the defect: once for the whole ad, and once for each line. The odds add up."""
    trust: float
    """The weight of their logarithm."""
    on_look: list[float]
    """Added to it: a weight for each of `look_of`'s features, or none."""
    bias: float

    def logit(self, table: NDArray[np.float32], look: NDArray[np.float32]) -> tuple[float, int]:
        by_row, by_look = self.judge.logits(table)[:, 0], look @ self._on_look if self.on_look else 0
        return self.trust * np.logaddexp.reduce(by_row) + by_look + self.bias, int(by_row.argmax()) * bool(self.trust)

    @functools.cached_property
    def _on_look(self) -> NDArray[np.float32]:
        return np.array(self.on_look, np.float32)


@dataclass(frozen=True)
class DefectDetector:
    clues: list[str]
    experts: list[Expert]
    """One for the defect as it was made on purpose, and one as it was found in labelled ads. Their odds add up."""
    threshold: float = 0.5
    """The probability above which the defect is reported."""
    gate: float | None = None
    """That above which it fails the ad. None for a defect that only advises."""

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "DefectDetector":
        experts = [Expert(**each | {"judge": Perceptron(**each["judge"])}) for each in fields["experts"]]
        return cls(fields["clues"], experts, fields["threshold"], fields["gate"])

    def assess(self, table: NDArray[np.float32], look: NDArray[np.float32]) -> tuple[float, int]:
        """The probability, and the row of the clues' `table` that speaks most for it."""
        opinions = [expert.logit(table, look) for expert in self.experts]
        return (1 + math.tanh(np.logaddexp.reduce([logit for logit, _ in opinions]) / 2)) / 2, max(opinions)[1]


def read_detectors(stored: dict[str, Any] | None = None) -> dict[str, DefectDetector]:
    return {
        name: DefectDetector.of(each) for name, each in (stored or json.loads(SHIPPED_DETECTORS.read_bytes())).items()
    }


def look_of(tensors: Tensors) -> NDArray[np.float32]:
    """The mean of the encoder's features over the ad. Empty for a preset that shares none."""
    if "stage4" not in tensors:
        return np.zeros(0, np.float32)
    frame, cells = tensors["frame"][0], np.arange(tensors["stage3"].shape[2], dtype=np.float32)
    columns, rows = covered_cells(frame[:2], frame[:2] + frame[2:4], cells)
    weights = np.outer(rows, columns).ravel() / (rows.sum() * columns.sum())
    return np.concatenate([tensors[name][0].reshape(-1, len(weights)) @ weights for name in ("stage3", "stage4")])
