"""A perceptron with one hidden layer, as `norms.json` stores it."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Perceptron:
    weights: list[list[list[float]]]
    biases: list[list[float]]

    def logits(self, features: NDArray[Any]) -> NDArray[np.float64]:
        (first, first_bias), (second, second_bias) = self._layers
        return (features @ first + first_bias).clip(min=0) @ second + second_bias

    @functools.cached_property
    def _layers(self) -> list[tuple[NDArray[np.float64], NDArray[np.float64]]]:
        return [
            (np.array(weights), np.array(biases)) for weights, biases in zip(self.weights, self.biases, strict=True)
        ]
