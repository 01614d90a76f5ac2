"""Lays drawn elements and real pictures out as ads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps, ImageStat
from scipy import ndimage

from adsight.images.decoding import decode
from adsight.images.geometry import as_box
from adsight_training.data.augmentation import Crop, resaved
from adsight_training.data.boxes import Boxes
from adsight_training.data.labelled import Labelled
from adsight_training.synthetic.elements import Designer
from adsight_training.synthetic.fonts import Fonts
from adsight_training.synthetic.stickers import Colour, as_kind, fitted

RARE_KINDS = ("certification", "rating", "avatar", "testimonial")
SIDE = 512
# A template is a shape and a grid, row by row. P is the picture, each W a wide slot and each S a small one.
TEMPLATES = (
    (1.0, "S1 W1 W1 / P P S2 / P P S3 / W2 W2 S4"),
    (1.0, "W1 W1 S1 / W2 P P / S2 P P / S3 W3 W3"),
    (1.0, "P P P / P P P / S1 W1 W1 / W2 W2 S2"),
    (0.8, "S1 S2 / W1 W1 / P P / P P / W2 S3"),
    (0.56, "S1 S2 / P P / P P / W1 W1 / W2 W2 / S3 S4"),
    (1.2, "P W1 / P W2 / S1 S2 / W3 S3"),
    (1.91, "P P W1 W1 S1 / P P W2 W2 S2 / P P S3 W3 W3"),
    (3.9, "S1 W1 W1 W2 W2 P S2"),
    (8.1, "S1 W1 W1 P S2 S3"),
    (0.5, "S1 / W1 / P / P / W2 / S2"),
)
UNSEEN_TEMPLATES = (
    (1.0, "S1 P P S2 / S3 P P S4 / W1 W1 W2 W2"),
    (0.8, "W1 W1 W1 / P P S1 / P P S2 / S3 W2 W2"),
    (1.5, "W1 W1 P / S1 S2 P / W2 W2 S3"),
    (0.56, "W1 W1 / S1 S2 / P P / P P / S3 S4 / W2 W2"),
    (3.2, "P W1 W1 S1 / P W2 W2 S2"),
)
SLOT_KINDS = {
    "W": ("text", "text", "testimonial", "testimonial", "rating", "cta"),
    "S": ("logo", "logo", "cta", "promo", "certification", "rating", "avatar"),
}
# How tall each kind may be drawn, in pixels of a composed ad.
TALLEST = {"text": 110, "testimonial": 130, "rating": 32, "cta": 50, "logo": 64}
TALLEST_BADGE = 96


class Composer:
    def __init__(self, ads: Sequence[Labelled], products: Sequence[Path], unseen: bool = False) -> None:
        """`unseen` takes the templates and fonts that training never does."""
        self._ads, self._fonts = ads, Fonts(unseen)
        self._templates = UNSEEN_TEMPLATES if unseen else TEMPLATES
        self._faces = [face for ad in ads for face in ad.elements("face", margin=0.35, largest=0.4)]
        self._logos = [logo for ad in ads for logo in ad.elements("logo") if logo.image.width > 50]
        self._products = [product for product in map(cut_out, products) if product]

    def compose(self, rng: np.random.Generator) -> Labelled:
        designer = Designer(self._fonts, self._faces, rng)
        aspect, grid = designer.pick(self._templates)
        size = (SIDE, round(SIDE / aspect)) if aspect > 1 else (round(SIDE * aspect), SIDE)
        ad = Labelled(self._backdrop(designer, size, rng), Boxes.of())
        for name, slot in _slots(grid, size, rng).items():
            room = (slot[2:] - slot[:2]) * rng.uniform(0.75, 0.95)
            if name == "P":
                part = fitted(self._picture(designer, room, rng), *room)
            else:
                kind = designer.pick(SLOT_KINDS[name[0]])
                behind = _colour_within(ad, tuple(slot))
                real_logo = kind == "logo" and self._logos and rng.random() < 0.5
                part = designer.pick(self._logos) if real_logo else getattr(designer, kind)(behind)
                part = fitted(part, room[0], min(room[1], TALLEST.get(kind, TALLEST_BADGE) * rng.uniform(0.55, 1)))
            spare = (slot[2:] - slot[:2] - part.image.size).clip(min=0)
            ad = ad.covered_by(part, *(slot[:2] + spare * rng.random(2)).astype(int).tolist())
        return Labelled(resaved(ad.image, rng), ad.boxes)

    def stamp(self, ad: Labelled, rng: np.random.Generator) -> Labelled:
        """A real ad with one rare element added, so that those are not learnt as a mark of composed ads."""
        designer = Designer(self._fonts, self._faces, rng)
        kind = designer.pick(RARE_KINDS)
        height = TALLEST.get(kind, TALLEST_BADGE) * rng.uniform(0.5, 1) * max(ad.image.size) / SIDE
        room = np.minimum((height * (6 if kind == "rating" else 2), height), np.multiply(ad.image.size, 0.7))
        corners = np.subtract(ad.image.size, room) * rng.random((8, 2))
        places = [np.r_[corner, corner + room + 1].astype(int) for corner in corners]
        taken = ad.boxes.mask(ad.image.size)
        left, top, right, bottom = min(places, key=lambda at: taken[at[1] : at[3], at[0] : at[2]].mean()).tolist()
        sticker = getattr(designer, kind)(_colour_within(ad, (left, top, right, bottom)))
        return ad.covered_by(fitted(sticker, *room), left, top)

    def _backdrop(self, designer: Designer, size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
        if rng.random() < 0.3:
            return designer.pick(self._ads).image.resize((12, 12)).resize(size).filter(ImageFilter.BoxBlur(4))
        lightness = designer.pick(((0.1, 0.4), (0.75, 0.95), (0.97, 1)))
        top, bottom = designer.colour(lightness), designer.colour(lightness)
        return ImageOps.colorize(Image.linear_gradient("L").resize(size), top, designer.pick((top, bottom)))

    def _picture(self, designer: Designer, room: np.ndarray, rng: np.random.Generator) -> Labelled:
        if self._products and rng.random() < 0.3:
            return designer.pick(self._products)
        ad = designer.pick(self._ads)
        window = room / ad.image.size
        return ad.cropped(Crop.random(rng, (window / window.max() * rng.uniform(0.7, 1)), flip_chance=0))


def _colour_within(ad: Labelled, box: tuple[float, float, float, float]) -> Colour:
    return tuple(map(round, ImageStat.Stat(ad.image.crop(as_box(np.array(box)))).mean))


def _slots(grid: str, size: tuple[int, int], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Each slot's box in pixels. Half of the ads are laid out from the right."""
    cells = np.array([line.split() for line in grid.split("/")])[:, :: rng.choice([1, -1])]
    cell_size = np.divide(size, cells.shape[::-1])
    places = {str(name): np.argwhere(name == cells.T) for name in np.unique(cells)}
    return {name: np.r_[at.min(axis=0), at.max(axis=0) + 1] * np.tile(cell_size, 2) for name, at in places.items()}


def cut_out(path: Path) -> Labelled | None:
    """A product that was photographed on white, without the white. Others have no exact box."""
    image = decode(path.read_bytes()).image
    solid = ndimage.binary_fill_holes(np.asarray(image).min(axis=2) < 240)
    if np.mean([solid[0], solid[-1]]) > 0.2 or not solid.any():
        return None
    image.putalpha(Image.fromarray(solid).convert("L"))
    return as_kind("product", Labelled(image.crop(image.getbbox()), Boxes.of()))
