"""Views of images, with the maps that the U-Net should give for them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from adsight.networks.layers import content_mask
from adsight_training.data.cache import NamedTensors
from adsight_training.data.examples import Example
from adsight_training.data.views import View


@dataclass(frozen=True)
class GazeSample:
    inputs: NamedTensors
    """What the trained part of the U-Net reads, without a batch axis."""
    targets: NamedTensors
    """`gaze`, `cover` or both."""


def target_maps(example: Example, view: View, side: int, with_cover: bool = True) -> NamedTensors:
    targets = {}
    if example.has_gaze:
        targets["gaze"] = _gaze_in(view, torch.tensor(np.asarray(example.gaze())), side)
    if example.boxes and with_cover:
        covered = torch.from_numpy(example.covering_boxes().mask((4 * side,) * 2)[None]).float()
        targets["cover"] = view.follow(functional.avg_pool2d(covered, 2), side)[0]
    return targets


def _gaze_in(view: View, gaze: Tensor, side: int) -> Tensor:
    mask = content_mask(torch.from_numpy(view.frame[None]), side)[0]
    # A strip of an ad may hold no gaze at all.
    cells = (view.follow(gaze[None] / gaze.max().clamp(min=1e-12), side)[0] + 1e-6) * mask
    return cells / cells.sum()
