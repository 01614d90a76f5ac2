"""Measures, on real ads, the range of values that each int8 layer reads."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

# By step. The detector's last layers stay in FP32: they cost little, and their rounding would reach boxes unsmoothed.
INT8_CONVOLUTIONS = {
    "detector": r"yolo\.model\.(?!22\.dfl).*\.conv",
    "saliency": r"encoder\.(conv|layer|embeddings).*|decoders\.\d\.(skips|at_stride|levels|logits).*",
}
# Keys and values read what queries do.
INT8_MATRICES = {"saliency": r"encoder\.encoder\.layers\..*\.(q_proj|out_proj|fc1|fc2)"}
# A few ads have far larger peaks than the rest; covering those would coarsen every other ad.
COVERED_PERCENT = 75
# A transformer is the other way about: a neuron that seldom fires means much when it does. So each channel gets
# more room than any ad took, and at least as much as most of its layer's channels.
HEADROOM, LEAST_ROOM_PERCENTILE = 1.25, 70


class Calibration:
    def __init__(self, networks: dict[str, nn.Module], with_matrices: bool) -> None:
        self._convolutions = _matching(networks, INT8_CONVOLUTIONS, nn.Conv2d)
        self._matrices = _matching(networks, INT8_MATRICES, nn.Linear) if with_matrices else {}
        self._seen: dict[nn.Module, list[NDArray[np.float32]]] = {
            layer: [] for layers in (self._convolutions, self._matrices) for layer in layers.values()
        }

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Records each ad that the networks run on within this context."""
        hooks = [layer.register_forward_pre_hook(self._record) for layer in self._seen]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def ranges(self, step: str) -> dict[str, list[float]]:
        """Low and high bounds, by the name of the convolution's weight."""
        return {
            name: (np.percentile(seen[:, ::2, 0] * [-1, 1], COVERED_PERCENT, axis=0) * [-1, 1]).round(4).tolist()
            for name, seen in self._of_step(self._convolutions, step)
        }

    def channels(self, step: str) -> dict[str, NDArray[np.float32]]:
        """Each channel's low bound, mean and high bound, by the name of the linear layer's weight."""
        return {name: _with_headroom(seen) for name, seen in self._of_step(self._matrices, step)}

    def _of_step(self, layers: dict[tuple[str, str], nn.Module], step: str) -> list[tuple[str, NDArray[np.float32]]]:
        return [(name, np.stack(self._seen[layer])) for (owner, name), layer in layers.items() if owner == step]

    def _record(self, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        """(3, channels): the least, the mean and the most. A convolution's channels count as one."""
        values = inputs[0].reshape(-1, layer.in_features if isinstance(layer, nn.Linear) else 1)
        self._seen[layer].append(torch.stack([values.amin(dim=0), values.mean(dim=0), values.amax(dim=0)]).numpy())


def _matching(
    networks: dict[str, nn.Module], patterns: dict[str, str], kind: type[nn.Module]
) -> dict[tuple[str, str], nn.Module]:
    return {
        (step, f"{name}.weight"): layer
        for step, pattern in patterns.items()
        for name, layer in networks[step].named_modules()
        if isinstance(layer, kind) and re.fullmatch(pattern, name)
    }


def _with_headroom(seen: NDArray[np.float32]) -> NDArray[np.float32]:
    mean = seen[:, 1].mean(axis=0)
    below, above = (
        HEADROOM * reach.clip(min=np.percentile(reach, LEAST_ROOM_PERCENTILE))
        for reach in (mean - seen[:, 0].min(axis=0), seen[:, 2].max(axis=0) - mean)
    )
    return np.stack([mean - below, mean, mean + above])
