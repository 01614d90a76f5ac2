"""Runs a step's PyTorch module on the same tensors as its graph."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from adsight.ensemble import Step, Tensors
from adsight.steps.base import RunStep, each_ad

type Device = torch.device | str


@torch.no_grad()
def call_module(
    network: Callable[..., Any], step: Step, tensors: Mapping[str, Any], device: Device = "cpu"
) -> dict[str, Any]:
    """Takes arrays or tensors by name, and returns the step's outputs as tensors on `device`."""
    outputs = network(*(torch.as_tensor(tensors[tensor.name], device=device) for tensor in step.inputs))
    values = [outputs] if isinstance(outputs, torch.Tensor) else outputs
    return {tensor.name: value for tensor, value in zip(step.outputs, values, strict=True)}


def run_module(network: Callable[..., Any], step: Step, tensors: Tensors, device: Device = "cpu") -> Tensors:
    """`call_module`, with the arrays that the step's graph would return."""
    outputs = call_module(network, step, tensors, device)
    return {name: (each.float() if each.is_floating_point() else each).cpu().numpy() for name, each in outputs.items()}


def module_step(network: Callable[..., Any], step: Step, device: Device = "cpu") -> RunStep:
    return each_ad(functools.partial(run_module, network, step, device=device))
