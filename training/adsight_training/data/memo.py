"""Keeps what frozen networks compute on disk, so that a run pays for it once however often it is resumed."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

Features: TypeAlias = dict[str, Tensor]


class Memo:
    """A function of one image's pixels. Other pixels, or other weights in `network`, compute it anew."""

    def __init__(self, compute: Callable[..., Features], network: nn.Module, folder: Path) -> None:
        weights = hashlib.sha256()
        for weight in network.state_dict().values():
            weights.update(weight.cpu().numpy().tobytes())
        self._compute, self._folder = compute, folder / weights.hexdigest()[:16]
        self._folder.mkdir(parents=True, exist_ok=True)

    @torch.no_grad()
    def __call__(self, *arrays: NDArray[Any]) -> Features:
        """`compute` gets each array as a batch of one. The tensors that come back are mapped, not read."""
        path = self._folder / hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:32]
        if not path.exists():
            computed = self._compute(*(torch.from_numpy(array[None]) for array in arrays))
            partial = path.with_suffix(f".{os.getpid()}")
            save_file({name: tensor[0].cpu().contiguous() for name, tensor in computed.items()}, partial)
            partial.replace(path)
        return load_file(path)
