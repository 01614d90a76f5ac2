"""One training run: its preset, data and folders, and the networks that it starts from."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from adsight.bundle import open_bundle
from adsight.errors import AdsightError
from adsight.networks.encoder import EncoderSize, pretrained_encoder
from adsight.networks.presets import Preset
from adsight.networks.weights import load_weights
from adsight_training.data.cache import weights_digest
from adsight_training.data.examples import Example, in_split
from adsight_training.data.manifest import data_digest, load_examples
from adsight_training.data.text_boxes import with_text_boxes
from adsight_training.loop import Provenance, Schedule
from adsight_training.schedules import schedule_for

_NEEDS: dict[str, tuple[str, Callable[[Example], object]]] = {
    "detector": ("element boxes", lambda example: example.boxes),
    "encoder": ("is_ad", lambda example: example.is_ad),
    "saliency": ("gaze", lambda example: example.is_ad and example.has_gaze),
    "ssat": ("a score", lambda example: example.is_ad and (example.scores or example.liking_forecast is not None)),
}


@dataclass
class Run:
    preset: Preset
    data: Path
    folder: Path
    cache: Path
    device: str = "cpu"
    start_from: str | None = None
    detector_from: Path | None = None
    """A run or a bundle whose detector is kept as it is."""
    overrides: dict[str, int] = field(default_factory=dict)
    """Fields of the schedules."""

    def __post_init__(self) -> None:
        if self.device == "cuda" and not torch.cuda.is_available():
            raise AdsightError("--device cuda: PyTorch sees no GPU")

    @functools.cached_property
    def examples(self) -> list[Example]:
        """Never those of val."""
        return with_text_boxes(in_split(load_examples(self.data), "train", "holdout"), self.cache)

    @property
    def detector_folder(self) -> Path:
        return self.detector_from or self.folder

    def labelled_for(self, step: str) -> tuple[list[Example], list[Example]]:
        """The train and holdout examples that have what a network needs."""
        what, label = _NEEDS[step]
        chosen = [example for example in self.examples if label(example)]
        training, holdout = in_split(chosen, "train"), in_split(chosen, "holdout")
        if not (training and holdout):
            raise AdsightError(f"{len(chosen)} training images have {what}, which is too few to hold a tenth out")
        return training, holdout

    def schedule(self, step: str, image_count: int) -> Schedule:
        """Also seeds the weights of networks that are made next."""
        schedule = dataclasses.replace(schedule_for(self.preset, step, image_count), **self.overrides)  # type: ignore[arg-type]
        torch.manual_seed(schedule.seed)
        return schedule

    def provenance(self, **upstream: nn.Module) -> Provenance:
        """`upstream` has each trained network that this one reads."""
        return {
            "data": self._data_digest,
            "preset": self.preset.name,
            "starting weights": open_bundle(self.start_from).id if self.start_from else "none",
            **{f"{step} weights": weights_digest(network) for step, network in upstream.items()},
        }

    def encoder_weights(self) -> dict[str, Tensor]:
        """The hub's for `large`. For `compact`, what `adsight-train encoder` left in this run, or else the shipped."""
        if self.preset.encoder == EncoderSize():
            return pretrained_encoder().state_dict()
        if self.weights_path("encoder").exists():
            return load_file(self.weights_path("encoder"))
        return (
            self.loaded(self.preset.saliency(), "saliency", open_bundle().folder).get_submodule("encoder").state_dict()
        )

    def started[Network: nn.Module](self, network: Network, step: str) -> Network:
        return self.loaded(network, step, open_bundle(self.start_from).folder if self.start_from else None)

    def loaded[Network: nn.Module](self, network: Network, step: str, folder: Path | None) -> Network:
        if folder:
            load_weights(network, step, folder)
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def weights_path(self, step: str) -> Path:
        return self.folder / f"{step}.safetensors"

    @functools.cached_property
    def _data_digest(self) -> str:
        return data_digest(self.data, self.examples)
