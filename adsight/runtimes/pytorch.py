"""A bundle's step as its PyTorch module: in half precision, channels-last, and on a GPU as CUDA graphs or engines."""

import functools
import threading
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from adsight.bundle import Bundle
from adsight.ensemble import GPU_BATCHES, Step, Tensors, describe_steps, graph_steps
from adsight.networks.eager import call_module, run_module
from adsight.networks.presets import preset_of
from adsight.networks.weights import load_weights
from adsight.runtimes.cuda_graphs import CudaGraphs, Network
from adsight.settings import Settings
from adsight.steps.base import WANTED, Forward, Outcome, RunStep


def device_for(settings: Settings) -> torch.device:
    return torch.device("cuda" if settings.on_gpu else "cpu")


def load(bundle: Bundle, step: Step, settings: Settings) -> Forward:
    return functools.partial(run_module, _network(bundle, step, settings), step, device=device_for(settings))


def load_networks(bundle: Bundle, settings: Settings) -> RunStep:
    """The four networks as one step, so that tensors stay on the device. Only those that are wanted come back."""
    networks = {step: _network(bundle, step, settings) for step in graph_steps(bundle.shapes)}
    made = {tensor.name for step in networks for tensor in step.outputs}
    inputs = {tensor.name for step in networks for tensor in step.inputs} - made
    explain_inputs = {tensor.name for tensor in describe_steps(bundle.shapes)[-1].inputs}
    device = device_for(settings)

    def joined(rows: list[Any]) -> Tensor:
        if any(isinstance(row, Tensor) for row in rows):
            return torch.cat([torch.as_tensor(row, device=device) for row in rows])
        return torch.as_tensor(np.concatenate(rows), device=device)

    def run(ads: list[Tensors]) -> list[Outcome]:
        batch = {name: joined([ad[name] for ad in ads]) for name in inputs}
        for step, network in networks.items():
            batch |= call_module(network, step, batch, device)
        wanted = {name for ad in ads for name in ad[WANTED][0]}
        wanted |= explain_inputs if any("explain_options" in ad for ad in ads) else set()
        outputs = {name: batch[name].cpu().numpy() for name in wanted & made}
        # A view would keep the whole batch alive as long as any result.
        return [{name: values[row : row + 1].copy() for name, values in outputs.items()} for row in range(len(ads))]

    return run


@torch.inference_mode(False)  # What a caller made in that mode, the workers could not write to.
def _network(bundle: Bundle, step: Step, settings: Settings) -> Network:
    """Takes up to `GPU_BATCHES[-1]` ads. Threads may share it."""
    module = served_module(bundle, step, settings.precision).to(device_for(settings))
    if settings.runtime == "torch-tensorrt":
        return _compiled(module, step)
    return CudaGraphs(module, blank_inputs(step, GPU_BATCHES[-1], "cuda")) if settings.on_gpu else module


class Served(nn.Module):
    """A network with the inputs and outputs of its graph, in either precision."""

    def __init__(self, network: nn.Module, in_half: bool) -> None:
        super().__init__()
        self.network, self.in_half = network, in_half

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        # A CUDA graph would go on reading cached casts after they were freed.
        with torch.autocast(inputs[0].device.type, torch.float16, self.in_half, cache_enabled=False):
            outputs = self.network(*inputs)
        return tuple(
            (each.float() if each.is_floating_point() else each).contiguous()
            for each in (outputs if isinstance(outputs, tuple) else (outputs,))
        )


def served_module(bundle: Bundle, step: Step, precision: str) -> Served:
    network = getattr(preset_of(bundle), step.name)().eval().requires_grad_(False)
    load_weights(network, step.name, bundle.folder)
    for parent in [*network.modules()]:
        for (name, first), (next_name, second) in pairwise([*parent.named_children()]):
            # In all these networks, a batch norm that is listed after a convolution also runs after it.
            if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                setattr(parent, name, fuse_conv_bn_eval(first, second))
                setattr(parent, next_name, nn.Identity())
    # Fusion has no weights, and sums thousands of small numbers.
    return Served(network.to(memory_format=torch.channels_last), precision == "fp16" and step.name != "fusion").eval()


def blank_inputs(step: Step, count: int, device: torch.device | str) -> tuple[Tensor, ...]:
    """All in FP32, the canvas too, which the networks take in any type."""
    return tuple(torch.zeros(count, *tensor.shape, device=device) for tensor in step.inputs)


def exported(module: Served, step: Step, device: torch.device | str) -> torch.export.ExportedProgram:
    """Torch-TensorRT tunes its kernels for the example's batch size, whatever `opt_shape` says."""
    batch = torch.export.Dim("batch", min=1, max=GPU_BATCHES[-1])
    shapes = (tuple({0: batch} for _ in step.inputs),)
    return torch.export.export(module, blank_inputs(step, GPU_BATCHES[-1], device), dynamic_shapes=shapes)


def _compiled(module: Served, step: Step) -> Network:
    """Without CUDA graphs: an engine has one context, and each new batch size there spoils the captures before it."""
    import torch_tensorrt

    sizes = {"min_shape": 1, "opt_shape": GPU_BATCHES[-1], "max_shape": GPU_BATCHES[-1]}
    inputs = [
        torch_tensorrt.Input(**{name: (size, *tensor.shape) for name, size in sizes.items()}, dtype=torch.float32)
        for tensor in step.inputs
    ]
    engines = torch_tensorrt.dynamo.compile(
        exported(module, step, "cuda"),
        arg_inputs=inputs,
        attn_bias_is_causal=False,  # Ours keeps attention off the padding, and would be replaced by a causal mask.
        disable_tf32=True,  # It would round the sums and box coordinates that are kept in FP32.
        truncate_double=True,
        pass_through_build_failures=True,
    )
    lock = threading.Lock()

    def run(*tensors: Tensor) -> Sequence[Tensor]:
        with lock:
            return engines(*(each.float() for each in tensors))

    run(*blank_inputs(step, GPU_BATCHES[-1], "cuda"))
    return run
