"""Loads PyTorch modules from a training run's folder or from a bundle."""

from pathlib import Path

import onnx
import torch
from safetensors.torch import load_file
from torch import nn

from adsight.errors import AdsightError
from adsight.runtimes.precision import stored_weights


def load_weights(network: nn.Module, step: str, folder: Path) -> None:
    if not network.state_dict():
        return
    trained, graph = folder / f"{step}.safetensors", folder / f"{step}.onnx"
    if trained.is_file():
        weights = load_file(trained)
    elif graph.is_file():
        weights = {name: torch.from_numpy(values) for name, values in stored_weights(onnx.load(graph)).items()}
    else:
        raise AdsightError(f"{folder} has no {step} weights; run `adsight-train {step}` first")
    # A graph leaves out batch norm's step counters, which nothing reads.
    counters = {name: value for name, value in network.state_dict().items() if not value.is_floating_point()}
    network.load_state_dict(counters | weights)
