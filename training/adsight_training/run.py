"""One training run: its preset, data and folders, and the networks that it starts from."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch

from adsight.bundle import open_bundle
from adsight.errors import AdsightError
from adsight.networks.presets import LARGE, Preset
from adsight.networks.weights import load_weights
from adsight_training.data.examples import Example, in_split
from adsight_training.data.manifest import load_examples
from adsight_training.data.text_boxes import with_text_boxes
from adsight_training.loop import Network, Schedule
from adsight_training.schedules import schedule_for
from adsight_training.teacher.teacher import Teacher


@dataclass
class Run:
    preset: Preset
    data: Path
    folder: Path
    cache: Path
    device: str = "cpu"
    teacher_folder: Path | None = None
    """A run of `large` with a detector and a U-Net."""
    start_from: str | None = None
    overrides: dict[str, int] = field(default_factory=dict)
    """Fields of the schedules."""

    def __post_init__(self) -> None:
        if self.teacher_folder and self.preset.follows_the_paper:
            raise AdsightError("the paper's recipe has no teacher; leave out --teacher")
        if self.teacher_folder and self.teacher_folder.resolve() == self.folder.resolve():
            raise AdsightError("--teacher and --run must be different folders")
        if self.device == "cuda" and not torch.cuda.is_available():
            raise AdsightError("--device cuda: PyTorch sees no GPU")

    @functools.cached_property
    def examples(self) -> list[Example]:
        """Never those of val."""
        return with_text_boxes(in_split(load_examples(self.data), "train", "holdout"), self.cache)

    @functools.cached_property
    def teacher(self) -> Teacher | None:
        if not self.teacher_folder:
            return None
        saliency = self.loaded(LARGE.saliency(), "saliency", self.teacher_folder)
        return Teacher(saliency, LARGE.shapes.canvas_side, in_split(self.examples, "train"), self.cache)

    def having(self, what: str, label: Callable[[Example], object]) -> tuple[list[Example], list[Example]]:
        """The train and holdout examples with a label."""
        chosen = [example for example in self.examples if label(example)]
        training, holdout = in_split(chosen, "train"), in_split(chosen, "holdout")
        if not (training and holdout):
            raise AdsightError(f"{len(chosen)} training images have {what}, which is too few to hold a tenth out")
        return training, holdout

    def schedule(self, step: str, image_count: int) -> Schedule:
        """Also seeds the weights of networks that are made next."""
        schedule = schedule_for(self.preset, step, self.teacher_folder is not None, image_count)
        schedule = dataclasses.replace(schedule, **self.overrides)  # type: ignore[arg-type]
        torch.manual_seed(schedule.seed)
        return schedule

    def started(self, network: Network, step: str, otherwise: Path | None = None) -> Network:
        return self.loaded(network, step, open_bundle(self.start_from).folder if self.start_from else otherwise)

    def loaded(self, network: Network, step: str, folder: Path | None) -> Network:
        if folder:
            load_weights(network, step, folder)
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def weights_path(self, step: str) -> Path:
        return self.folder / f"{step}.safetensors"
