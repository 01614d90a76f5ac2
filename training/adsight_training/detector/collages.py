"""Detector samples. Labelled ads go further when they are cut up and recombined."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adsight.images.folding import unfolded_length
from adsight_training.data.augmentation import Crop, recoloured, relit, resaved
from adsight_training.data.boxes import Boxes
from adsight_training.data.labelled import Labelled
from adsight_training.data.pools import Pools, draw_from_pools

# These kinds look right anywhere in an ad, and most of them are rare.
PASTED_KINDS = ("logo", "cta", "promo", "face", "certification", "rating", "avatar", "testimonial")
FLIP_CHANCE = 0.2


class Collages:
    def __init__(self, pools: Pools[Labelled], donors: Sequence[Labelled], max_tiles: int) -> None:
        """Pasted elements are cut from `donors`."""
        self._pools, self._max_tiles = pools, max_tiles
        self._patches = [patch for ad in donors for patch in ad.elements(*PASTED_KINDS, margin=0.2)]
        kinds = np.array([patch.boxes.kinds[0] for patch in self._patches], int)
        rarity = np.bincount(kinds)[kinds] ** -0.5
        self._patch_chances = rarity / rarity.sum()

    def draw(self, rng: np.random.Generator, side: int, mosaic_chance: float) -> tuple[NDArray[np.uint8], Boxes]:
        sample = self._mosaic(rng, side) if rng.random() < mosaic_chance else self._whole_ad(rng, side)
        for _ in range(rng.integers(2) if self._patches else 0):
            sample = self._with_element(sample, rng, side)
        image = relit(sample.image, rng, 0.3)
        return Labelled(resaved(image, rng) if rng.random() < 0.3 else image, sample.boxes).on_canvas(
            side, self._max_tiles
        )

    def _whole_ad(self, rng: np.random.Generator, side: int) -> Labelled:
        ad = self._any_ad(rng)
        width, height = rng.uniform(0.75, 1.15, 2).clip(max=1)
        shape = np.multiply(ad.image.size, (width, height)) * rng.uniform(0.88, 1.12, 2)
        length = unfolded_length(tuple(shape), side, self._max_tiles)
        columns, rows = np.ceil(shape * length / shape.max()).astype(int)
        return ad.cropped(Crop.random(rng, (width, height), flip_chance=FLIP_CHANCE), (columns, rows))

    def _mosaic(self, rng: np.random.Generator, side: int) -> Labelled:
        x, y = (side * rng.uniform(0.25, 0.75, 2)).astype(int).tolist()
        layouts = (
            [(0, 0, x, y), (x, 0, side - x, y), (0, y, x, side - y), (x, y, side - x, side - y)],
            [(0, 0, x, side), (x, 0, side - x, side)],
            [(0, 0, side, y), (0, y, side, side - y)],
        )
        mosaic = Labelled(Image.new("RGB", (side, side)), Boxes.of())
        for left, top, columns, rows in layouts[rng.choice(3, p=[0.5, 0.25, 0.25])]:
            ad = self._any_ad(rng)
            scale = unfolded_length(ad.image.size, side, self._max_tiles) / max(ad.image.size) * rng.uniform(0.5, 1.3)
            window = np.divide((columns, rows), ad.image.size) / scale * rng.uniform(0.88, 1.12, 2)
            width, height = window / max(1, window.max())
            tile = ad.cropped(Crop.random(rng, (width, height), flip_chance=FLIP_CHANCE), (columns, rows))
            mosaic = mosaic.covered_by(tile, left, top)
        return mosaic

    def _with_element(self, sample: Labelled, rng: np.random.Generator, side: int) -> Labelled:
        patch = self._patches[rng.choice(len(self._patches), p=self._patch_chances)]
        patch = patch.scaled(side / 512 * rng.uniform(0.7, 1.4))
        room = np.subtract(sample.image.size, patch.image.size)
        if (room < np.divide(patch.image.size, 2)).any():
            return sample
        return sample.covered_by(patch, *rng.integers(room).tolist())

    def _any_ad(self, rng: np.random.Generator) -> Labelled:
        ad = draw_from_pools(self._pools, rng, 1)[0]
        return Labelled(recoloured(ad.image, rng), ad.boxes) if rng.random() < 0.2 else ad
