"""New pictures from a batch of canvases, made on its device. The whole encoder labels them, so they need not be ads.

A few thousand images would be learnt by heart. Strong mixing, with both encoders on the very same picture, teaches
the function instead (Beyer et al., 2022).
"""

import torch
from torch import Tensor
from torch.nn import functional

from adsight.images.letterbox import PADDING_GREY

MOVED_CHANCE, FLIP_CHANCE, RECOLOURED_CHANCE, PASTED_CHANCE, BLENDED_CHANCE = 0.85, 0.12, 0.3, 0.4, 0.2
WINDOWS = (0.45, 1.15)


def mixed(canvases: Tensor) -> Tensor:
    """uint8 (B, S, S, 3) becomes FP32 of the same shape and range."""
    pixels = _recoloured(_moved(canvases.permute(0, 3, 1, 2).float()))
    return pixels.lerp(pixels.roll(1, dims=0), _neighbours_share(pixels)).permute(0, 2, 3, 1).contiguous()


def _moved(pixels: Tensor) -> Tensor:
    """Through a random window, which is most often large."""
    window = WINDOWS[0] + (WINDOWS[1] - WINDOWS[0]) * _uniform(pixels, 0, 1).sqrt()
    extent = window * _uniform(pixels, 0.88, 1.12, columns=2)
    shift = ((1 - extent).abs() + 0.03) * _uniform(pixels, -1, 1, columns=2)
    extent[:, :1] *= 1 - 2 * _sometimes(pixels, FLIP_CHANCE)
    moves = _sometimes(pixels, MOVED_CHANCE)
    transform = torch.cat([torch.diag_embed(1 + moves * (extent - 1)), (moves * shift)[..., None]], dim=2)
    grid = functional.affine_grid(transform, [*pixels.shape], align_corners=False)
    return functional.grid_sample(pixels - PADDING_GREY, grid, align_corners=False) + PADDING_GREY


def _recoloured(pixels: Tensor) -> Tensor:
    """About the padding's grey, which stays as it is."""
    same = torch.eye(3, device=pixels.device)
    shuffled = same[_uniform(pixels, 0, 1, columns=3).argsort(dim=1)] * _uniform(pixels, 0.7, 1.2, columns=3)[..., None]
    mixing = same + _sometimes(pixels, RECOLOURED_CHANCE)[..., None] * (shuffled - same)
    return ((mixing @ (pixels - PADDING_GREY).flatten(2)).view_as(pixels) + PADDING_GREY).clamp(0, 255)


def _neighbours_share(pixels: Tensor) -> Tensor:
    """(B, 1, S, S): all of a random rectangle, and perhaps some of the rest."""
    places = torch.linspace(0, 1, pixels.shape[2], device=pixels.device)
    rows, columns = ((places - _uniform(pixels, 0, 1)).abs() < _uniform(pixels, 0.15, 0.7) for _ in range(2))
    pasted = (rows * _sometimes(pixels, PASTED_CHANCE))[:, :, None] * columns[:, None]
    return pasted.maximum((_uniform(pixels, 0, 0.5) * _sometimes(pixels, BLENDED_CHANCE))[..., None])[:, None]


def _uniform(batch: Tensor, low: float, high: float, columns: int = 1) -> Tensor:
    return batch.new_empty(len(batch), columns).uniform_(low, high)


def _sometimes(batch: Tensor, chance: float) -> Tensor:
    return (_uniform(batch, 0, 1) < chance).float()
