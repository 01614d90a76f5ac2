"""A frozen encoder's stages, computed once for each canvas."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from adsight.networks.saliency import Saliency
from adsight_training.data.memo import Features, Memo
from adsight_training.devices import device_of, mixed_precision

STAGE_NAMES = ("tap0", "tap1", "tap2", "tap3", "stage4")


class Encodings:
    def __init__(self, saliency: Saliency, cache: Path) -> None:
        saliency.encoder.eval()

        def encode(canvas: Tensor) -> Features:
            with mixed_precision(saliency):
                stages = saliency.encode(canvas.to(device_of(saliency)))
            return {name: stage.half() for name, stage in zip(STAGE_NAMES, stages, strict=True)}

        self._memo = Memo(encode, saliency.encoder, cache / "encoder")

    def __call__(self, canvas: NDArray[Any]) -> list[Tensor]:
        """The stages in FP16, without a batch axis."""
        stored = self._memo(canvas)
        return [stored[name] for name in STAGE_NAMES]
