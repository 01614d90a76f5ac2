"""Small parts that the networks share."""

from collections.abc import Iterable

import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional

from adsight.images.cells import covered_cells


def canvas_pixels(canvas: Tensor, side: int) -> Tensor:
    """uint8 canvases (B, S, S, 3) as floats (B, 3, side, side), still from 0 to 255."""
    return functional.interpolate(canvas.float().permute(0, 3, 1, 2), (side, side), mode="bilinear")


def as_in_imagenet(pixels: Tensor) -> Tensor:
    mean, spread = (constants(each, pixels)[:, None, None] for each in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))
    return (pixels - 255 * mean) / (255 * spread)


def constants(values: Iterable[float], like: Tensor) -> Tensor:
    """Filled in on the device, since a CUDA graph cannot record a copy from Python's memory."""
    return torch.cat([like.new_full([1], value) for value in values])


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def cell_centres(side: int, like: Tensor) -> Tensor:
    return (torch.arange(side, dtype=like.dtype, device=like.device) + 0.5) / side


def axis_cover(start: Tensor, end: Tensor, side: int) -> Tensor:
    """(..., side): the share of each cell along one axis that lies between `start` and `end`."""
    return covered_cells(start, end, torch.arange(side, dtype=start.dtype, device=start.device))


def content_axes(frame: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The share of each row, then of each column, that is image and not padding: two (B, side)."""
    left, top, width, height = (frame[:, field] for field in range(4))
    return axis_cover(top, top + height, side), axis_cover(left, left + width, side)


def content_mask(frame: Tensor, side: int) -> Tensor:
    """(B, side, side): the share of each cell that is image and not padding."""
    rows, columns = content_axes(frame, side)
    return rows[:, :, None] * columns[:, None, :]


def attention_bias(mask: Tensor) -> Tensor:
    """Turns (B, N) token weights into a (B, 1, N, N) bias that keeps attention off the padding."""
    return (mask + 1e-4).log()[:, None, None, :].expand(-1, 1, mask.shape[1], -1)
