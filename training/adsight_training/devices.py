"""Where a network runs, and in what precision."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


def mixed_precision(network: nn.Module) -> torch.autocast:
    """bfloat16 on processors that have it, where it more than doubles the rate."""
    device = device_of(network).type
    return torch.autocast(device, torch.bfloat16, enabled=has_bfloat16(device))


def with_fast_matrices(network: nn.Module) -> nn.Module:
    """Casts frozen linear layers once, where `mixed_precision` would cast them at every call."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear) and not layer.weight.requires_grad and has_bfloat16(layer.weight.device.type):
            layer.weight.data = layer.weight.data.bfloat16()
    return network


class Fp32ForBfloat16(TorchFunctionMode):
    """Within it, a library's `.bfloat16()` gives FP32, for processors that emulate that type very slowly."""

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is Tensor.bfloat16:
            return arguments[0].to(torch.float32, copy=True)
        return function(*arguments, **options or {})


def has_bfloat16(device: str) -> bool:
    return torch.cuda.is_bf16_supported() if device == "cuda" else torch.cpu._is_avx512_bf16_supported()


def batch_for(network: nn.Module, rows: Sequence[Any]) -> Tensor:
    """Stacks arrays or tensors on the network's device, with any kind of float as FP32."""
    batch = torch.stack([*rows]) if isinstance(rows[0], Tensor) else torch.from_numpy(np.stack(rows))
    return batch.to(device_of(network), torch.float32 if batch.is_floating_point() else None)


def batch_by_name(network: nn.Module, rows: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
    return {name: batch_for(network, [row[name] for row in rows]) for name in rows[0]}
