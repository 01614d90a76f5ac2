"""Loads PyTorch modules from a training run's folder or from a bundle."""

from pathlib import Path

import onnx
import torch
from safetensors.torch import load_file
from torch import nn

from adsight.errors import AdsightError
from adsight.runtimes.precision import stored_weights


def weights_file(step: str, folder: Path) -> Path:
    for file in (folder / f"{step}.safetensors", folder / f"{step}.onnx"):
        if file.is_file():
            return file
    raise AdsightError(f"{folder} has no {step} weights; run `adsight-train {step}` first")


def load_weights(network: nn.Module, step: str, folder: Path) -> None:
    if not network.state_dict():
        return
    if (file := weights_file(step, folder)).suffix == ".onnx":
        weights = {name: torch.from_numpy(values) for name, values in stored_weights(onnx.load(file)).items()}
    else:
        weights = load_file(file)
    # A graph leaves out batch norm's step counters, which nothing reads.
    counters = {name: value for name, value in network.state_dict().items() if not value.is_floating_point()}
    try:
        network.load_state_dict(counters | weights)
    except RuntimeError as error:
        raise AdsightError(f"{file} holds the {step} of another preset or bundle format") from error
