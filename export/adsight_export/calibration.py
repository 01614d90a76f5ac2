"""Measures, on real ads, the range of values that each int8 convolution reads."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from torch import Tensor, nn

# Convolutions that run in int8, by step. The last layers stay in FP32: they cost little, and their
# rounding would reach boxes and maps unsmoothed.
INT8_LAYERS = {
    "detector": r"yolo\.model\.(?!22\.dfl).*\.conv",
    "saliency": r"encoder\.(conv|layer)\d.*|decoders\.\d\.(skips|at_stride|levels).*",
}
# A few ads have far larger peaks than the rest; covering those would coarsen every other ad.
COVERED_PERCENT = 75


class Calibration:
    def __init__(self, networks: dict[str, nn.Module]) -> None:
        self._layers = {
            (step, name): layer
            for step, pattern in INT8_LAYERS.items()
            for name, layer in networks[step].named_modules()
            if isinstance(layer, nn.Conv2d) and re.fullmatch(pattern, name)
        }
        self._extremes: dict[tuple[str, str], list[tuple[float, float]]] = {key: [] for key in self._layers}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Records each ad that the networks run on within this context."""
        hooks = [
            layer.register_forward_pre_hook(functools.partial(self._record, key)) for key, layer in self._layers.items()
        ]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def ranges(self, step: str) -> dict[str, list[float]]:
        """Low and high bounds, by the name of the convolution's weight."""
        return {
            f"{name}.weight": (np.percentile(extremes, COVERED_PERCENT, axis=0) * [-1, 1]).round(4).tolist()
            for (owner, name), extremes in self._extremes.items()
            if owner == step
        }

    def _record(self, key: tuple[str, str], _: nn.Module, inputs: tuple[Tensor]) -> None:
        self._extremes[key].append((-inputs[0].min().item(), inputs[0].max().item()))
