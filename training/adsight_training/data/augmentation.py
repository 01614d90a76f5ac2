"""Random views of an image: crops, flips, colour changes and re-encoding."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from adsight.images.geometry import area
from adsight_training.data.boxes import Boxes

MIN_VISIBLE_SHARE = 0.3


@dataclass(frozen=True)
class Crop:
    """A window in fractions of the image, which cuts pictures, gaze maps and boxes alike."""

    left: float = 0.0
    top: float = 0.0
    width: float = 1.0
    height: float = 1.0
    flipped: bool = False

    @classmethod
    def random(cls, rng: np.random.Generator, extent: Any, flip_chance: float = 0.5) -> "Crop":
        """`extent` is its width and height."""
        width, height = extent
        left, top = rng.uniform(0, 1 - width), rng.uniform(0, 1 - height)
        return cls(left, top, width, height, rng.random() < flip_chance)

    def of_image(self, image: Image.Image, size: tuple[int, int] | None = None) -> Image.Image:
        x, y = self.left * image.width, self.top * image.height
        width, height = self.width * image.width, self.height * image.height
        window = (x, y, min(x + width, image.width), min(y + height, image.height))
        cut = image.resize(size or (max(1, round(width)), max(1, round(height))), Image.Resampling.BICUBIC, window)
        return ImageOps.mirror(cut) if self.flipped else cut

    def of_boxes(self, boxes: Boxes, least_visible: float = MIN_VISIBLE_SHARE) -> Boxes:
        moved = (boxes.xyxy - [self.left, self.top] * 2) / ([self.width, self.height] * 2)
        visible = moved.clip(0, 1)
        kept = area(visible) > least_visible * area(moved)
        if self.flipped:
            visible = visible[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [1, 0, 1, 0]
        return Boxes.of(visible, boxes.kinds)[kept]


def relit(image: Image.Image, rng: np.random.Generator, strength: float) -> Image.Image:
    """Brightness, contrast and saturation, each changed by up to `strength`."""
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(1 + rng.uniform(-strength, strength))
    return image


def noisy(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    grain = rng.standard_normal((image.height, image.width, 3), np.float32) * rng.uniform(1, 5)
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8))


def recoloured(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Shuffles the channels: what an element is does not depend on a brand's colours."""
    channels = image.split()
    return Image.merge("RGB", [channels[index] for index in rng.permutation(3)])


def resaved(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The image after an ordinary resize and save."""
    scale = rng.uniform(0.8, 1.6)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    resized = image.resize(size, Image.Resampling.BILINEAR if rng.random() < 0.3 else Image.Resampling.BICUBIC)
    resized.save(saved := io.BytesIO(), "JPEG", quality=int(rng.integers(65, 96)))
    return Image.open(saved).convert("RGB")
