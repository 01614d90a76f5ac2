"""Where a network runs, and in what precision."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


def mixed_precision(network: nn.Module) -> torch.autocast:
    """bfloat16 on processors that have it, where it more than doubles the rate."""
    kind = device_of(network).type
    native = torch.cuda.is_bf16_supported() if kind == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(kind, torch.bfloat16, enabled=native)


def batch_for(network: nn.Module, rows: Sequence[Any]) -> Tensor:
    """Stacks arrays or tensors on the network's device, with any kind of float as FP32."""
    batch = torch.stack([*rows]) if isinstance(rows[0], Tensor) else torch.from_numpy(np.stack(rows))
    return batch.to(device_of(network), torch.float32 if batch.is_floating_point() else None)
