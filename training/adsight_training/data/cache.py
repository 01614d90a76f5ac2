"""Keeps what frozen networks compute on disk, so that a run pays for it once however often it is resumed."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from adsight.system.files import atomic_write
from adsight_training.data.views import View

type NamedTensors = dict[str, Tensor]


def weights_digest(network: nn.Module) -> str:
    digest = hashlib.sha256()
    for weight in network.state_dict().values():
        digest.update(weight.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


class Cache:
    """A function of views. Other pixels, or other weights in `network`, compute it anew."""

    def __init__(self, compute: Callable[[list[View]], NamedTensors], network: nn.Module, folder: Path) -> None:
        """`compute` returns tensors with a row for each view."""
        self._compute, self._folder = compute, folder / weights_digest(network)
        self._folder.mkdir(parents=True, exist_ok=True)

    @torch.no_grad()
    def __call__(self, views: Sequence[View]) -> list[NamedTensors]:
        """Each view's tensors, which are mapped and not read."""
        paths = [self._folder / view.digest for view in views]
        if missing := {path: view for path, view in zip(paths, views, strict=True) if not path.exists()}:
            computed = self._compute([*missing.values()])
            for row, path in enumerate(missing):
                with atomic_write(path) as partial:
                    save_file({name: rows[row].cpu().contiguous() for name, rows in computed.items()}, partial)
        return [*map(load_file, paths)]
