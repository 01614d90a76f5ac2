"""An ad as a network sees it: whole, or varied at random, with maps that follow the variation."""

import functools
import hashlib
import itertools
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from adsight.ensemble import Shapes, Tensors
from adsight.images.folding import fold
from adsight.images.letterbox import letterbox
from adsight.networks.layers import cell_centres
from adsight_training.data.augmentation import Crop, noisy, relit, resaved
from adsight_training.data.examples import Example

BATCH = 8


@dataclass(frozen=True)
class View:
    """Its arrays are the preprocess step's tensors of the same names."""

    canvas: NDArray[np.uint8]
    frame: NDArray[np.float32]
    folded: NDArray[np.uint8]
    tiles: NDArray[np.float32]
    crop: Crop = field(default_factory=Crop)

    @classmethod
    def of(cls, image: Image.Image, shapes: Shapes) -> "View":
        return cls(*letterbox(image, shapes.canvas_side), *fold(image, shapes.canvas_side, shapes.max_tiles))

    @classmethod
    def plain(cls, example: Example, shapes: Shapes) -> "View":
        return cls.of(example.image(shapes.canvas_side), shapes)

    @classmethod
    def varied(cls, example: Example, shapes: Shapes, crop: Crop, rng: np.random.Generator) -> "View":
        """The paper's augmentations (crop, flip, brightness and contrast, noise), and saving again."""
        image = relit(crop.of_image(example.image()), rng, 0.12)
        image = noisy(image, rng) if rng.random() < 0.1 else image
        return replace(cls.of(resaved(image, rng) if rng.random() < 0.6 else image, shapes), crop=crop)

    def tensors(self) -> Tensors:
        """As a batch of one."""
        return {name: getattr(self, name)[None] for name in ("canvas", "frame", "folded", "tiles")}

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.folded.tobytes() + self.frame.tobytes() + self.tiles.tobytes()).hexdigest()[:32]

    def follow(self, maps: Tensor, side: int) -> Tensor:
        """Moves maps (C, h, w) of the whole ad to this view's canvas."""
        centres = cell_centres(side, torch.empty(0))
        x, y = ((centres - self.frame[axis]) / self.frame[axis + 2] for axis in (0, 1))
        x = self.crop.left + self.crop.width * (1 - x if self.crop.flipped else x).clamp(0, 1)
        y = self.crop.top + self.crop.height * y.clamp(0, 1)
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


def fixed_views(example: Example, shapes: Shapes) -> list[View]:
    """The image as it is and, for a tracked ad, three variations: an encoder is too slow to see new ones each time."""
    if not (example.is_ad and example.has_gaze):
        return [View.plain(example, shapes)]
    rng = view_rng(example, 1)
    crops = Crop(flipped=True), Crop.random(rng, rng.uniform(0.8, 1, 2), flip_chance=0.3), strip_crop(rng)
    return [View.plain(example, shapes), *(View.varied(example, shapes, crop, rng) for crop in crops)]


def in_batches[Item](items: Iterable[Item]) -> Iterator[tuple[Item, ...]]:
    """Views are large, so only a few exist at a time."""
    return itertools.batched(items, BATCH)
