"""An ad as a network sees it: whole, or varied at random, with maps that follow the variation."""

import zlib
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from adsight.images.letterbox import letterbox
from adsight.networks.layers import cell_centres
from adsight_training.data.augmentation import Crop, noisy, relit, worn
from adsight_training.data.examples import Example

WHOLE_FRAME = np.array([0, 0, 1, 1], np.float32)


@dataclass(frozen=True)
class View:
    canvas: NDArray[np.uint8]
    frame: NDArray[np.float32]
    crop: Crop = field(default_factory=Crop)

    @classmethod
    def of(cls, image: Image.Image, side: int) -> "View":
        return cls(*letterbox(image, side))

    @classmethod
    def varied(cls, image: Image.Image, side: int, crop: Crop, rng: np.random.Generator) -> "View":
        """The paper's augmentations (crop, flip, brightness and contrast, noise), and the wear of saving again."""
        image = relit(crop.of_image(image), rng, 0.12)
        image = noisy(image, rng) if rng.random() < 0.1 else image
        return cls(*letterbox(worn(image, rng) if rng.random() < 0.6 else image, side), crop)

    def follow(self, maps: Tensor, side: int, frame: NDArray[np.float32] = WHOLE_FRAME) -> Tensor:
        """Moves maps (C, h, w) of the whole ad, which lies at `frame` in them, to this view's canvas."""
        centres = cell_centres(side, torch.empty(0))
        x, y = ((centres - self.frame[axis]) / self.frame[axis + 2] for axis in (0, 1))
        x = frame[0] + frame[2] * (self.crop.left + self.crop.width * (1 - x if self.crop.flipped else x).clamp(0, 1))
        y = frame[1] + frame[3] * (self.crop.top + self.crop.height * y.clamp(0, 1))
        grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2)
        return functional.grid_sample(
            maps[None].float(), 2 * grid[None] - 1, padding_mode="border", align_corners=False
        )[0]


def slight_crop(rng: np.random.Generator, flip_chance: float = 0.2) -> Crop:
    """Labels judge the ad as it was designed, so little of it may go."""
    return Crop.random(rng, rng.uniform(0.88, 1.06, 2).clip(max=1), flip_chance=flip_chance)


def strip_crop(rng: np.random.Generator) -> Crop:
    """The tracked ads are all square; this cuts them to the shapes of feeds, stories and banners."""
    return Crop.random(rng, rng.permutation([1, rng.uniform(0.12, 0.8)]), flip_chance=0.3)


def view_rng(example: Example, index: int) -> np.random.Generator:
    """The same for an image wherever it stands in the data, so that its cached views stay valid."""
    return np.random.default_rng([zlib.crc32(example.path.name.encode(errors="replace")), index])
