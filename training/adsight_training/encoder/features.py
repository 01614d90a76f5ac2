"""A frozen encoder's features, computed once for each view."""

import copy
from collections.abc import Sequence
from pathlib import Path

from torch import nn

from adsight.networks.encoder import Features, encode
from adsight_training.data.cache import Cache, NamedTensors
from adsight_training.data.views import View
from adsight_training.devices import batch_for, mixed_precision, with_fast_matrices


class CachedEncoder:
    def __init__(self, encoder: nn.Module, cache: Path) -> None:
        self._encoder = with_fast_matrices(copy.deepcopy(encoder))
        self._cache = Cache(self._encode, encoder, cache / "encoder")

    def __call__(self, views: Sequence[View]) -> list[Features]:
        """In FP16, without a batch axis."""
        return [Features(**stored) for stored in self._cache(views)]

    def _encode(self, views: list[View]) -> NamedTensors:
        with mixed_precision(self._encoder):
            features = encode(self._encoder, batch_for(self._encoder, [view.folded for view in views]))
        return {name: values.half() for name, values in features._asdict().items()}


def batched_features(network: nn.Module, rows: Sequence[Features]) -> Features:
    return Features(*(batch_for(network, column) for column in zip(*rows, strict=True)))
