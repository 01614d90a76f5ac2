"""Real ads damaged on purpose, as generators and careless exports damage them, with what each does to the labels."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from scipy import ndimage
from torch import Tensor

from adsight.images.geometry import as_box
from adsight.networks.heads import HEAD_OUTPUTS
from adsight_training.data.augmentation import Crop
from adsight_training.data.labelled import Labelled
from adsight_training.data.labels import as_share

Generator = np.random.Generator
FAILS = 0.9


@dataclass(frozen=True)
class Damage:
    paint: Callable[[Labelled, Sequence[Labelled], Generator], Image.Image]
    """Takes the ad, and other ads to cut pieces from."""
    rule: str | None
    needs: tuple[str, ...] = ()
    """The ad must hold one of these kinds."""

    def applied_to(self, targets: Tensor) -> Tensor:
        """The sizes of these falls are chosen, not measured: they teach a direction."""
        changed = targets.clone()
        intent, looks = (0.35, 0.7) if self.rule else (0.8, 0.3)
        falls = {"conversion_intent": intent, "aesthetic": looks, "advertising": 0.6}
        for name, fall in falls.items():
            index = HEAD_OUTPUTS.index(name)
            changed[index] = (targets[index] - as_share(name, fall) + as_share(name, 0)).clamp(min=0.02)
        changed[HEAD_OUTPUTS.index("attention_capture")] = np.nan
        if self.rule:
            changed[HEAD_OUTPUTS.index(self.rule)] = FAILS
        return changed


def damaged(ad: Labelled, donors: Sequence[Labelled], rng: Generator) -> tuple[Image.Image, Damage]:
    possible = [damage for damage in DAMAGES if not damage.needs or ad.boxes.are(*damage.needs).any()]
    damage = possible[rng.integers(len(possible))]
    return damage.paint(ad, donors, rng), damage


def _degraded(ad: Labelled, _: Sequence[Labelled], rng: Generator) -> Image.Image:
    way, small = rng.integers(3), ad.scaled(rng.uniform(0.15, 0.3)).image
    if way == 0:
        return ad.image.filter(ImageFilter.GaussianBlur(rng.uniform(1.5, 4)))
    if way == 1:
        return small.resize(ad.image.size, Image.Resampling.NEAREST)
    ad.scaled(rng.uniform(0.5, 1)).image.save(saved := io.BytesIO(), "JPEG", quality=int(rng.integers(3, 11)))
    return Image.open(saved).resize(ad.image.size)


def scrambled_lettering(ad: Labelled, _: Sequence[Labelled], rng: Generator) -> Image.Image:
    warp = rng.random() < 0.4

    def scramble(line: Image.Image) -> Image.Image:
        if warp:
            return _warped(line, rng, grain=min(line.size) / 3)
        slices = np.array_split(np.asarray(line), max(2, round(line.width / line.height * rng.uniform(1.5, 3))), axis=1)
        turned = [
            slices[index][:: rng.choice([1, -1]), :: rng.choice([1, -1])] for index in rng.permutation(len(slices))
        ]
        return Image.fromarray(np.concatenate(turned, axis=1))

    return _repainted(ad, ("text",), scramble)


def _spoilt_logo(ad: Labelled, _: Sequence[Labelled], rng: Generator) -> Image.Image:
    if rng.random() < 0.5:
        return _repainted(ad, ("logo",), lambda logo: _warped(logo, rng, grain=min(logo.size) / rng.uniform(2, 4)))
    image = ad.image.copy()
    for box in ad.boxes[ad.boxes.are("logo")].in_pixels(image.size):
        logo = ad.image.crop(as_box(box))
        shift = np.multiply(logo.size, rng.uniform(0.1, 0.5, 2) * rng.choice([1, -1], 2)).astype(int)
        image.paste(logo, tuple(box[:2] + shift), Image.new("L", logo.size, int(rng.uniform(130, 255))))
    return image


def _melted(ad: Labelled, _: Sequence[Labelled], rng: Generator) -> Image.Image:
    molten = _warped(ad.image, rng, grain=rng.uniform(12, 35)).filter(ImageFilter.GaussianBlur(rng.uniform(0, 3)))
    middles = (ad.boxes.xyxy[:, :2] + ad.boxes.xyxy[:, 2:]) / 2
    middle = (middles[rng.integers(len(middles))] + 0.5) / 2 if len(middles) else 0.5
    reach, patch = rng.uniform(0.18, 0.35, 2), Image.new("L", ad.image.size)
    ImageDraw.Draw(patch).ellipse((np.r_[middle - reach, middle + reach] * (ad.image.size * 2)).tolist(), 255)
    return Image.composite(molten, ad.image, patch.filter(ImageFilter.BoxBlur(6)))


def _pasted_in_wrong_light(ad: Labelled, donors: Sequence[Labelled], rng: Generator) -> Image.Image:
    def relight(product: Image.Image) -> Image.Image:
        cast = np.exp(rng.choice([1, -1]) * rng.uniform(0.15, 0.45) * np.array([1, rng.uniform(-0.5, 0.5), -1]))
        light = rng.choice([rng.uniform(0.45, 0.75), rng.uniform(1.2, 1.6)]) * np.linspace(
            rng.uniform(0.75, 1.25), rng.uniform(0.75, 1.25), product.width
        )
        return Image.fromarray((np.asarray(product) * cast * light[:, None]).clip(0, 255).astype(np.uint8))

    if ad.boxes.are("product").any() and rng.random() < 0.35:
        return _repainted(ad, ("product",), relight)
    piece = relight(pieces(donors, rng, 1, "product", "face")[0]).convert("RGBA")
    if rng.random() < 0.6:  # Cut out roughly, by its difference from its own edge.
        pixels = np.asarray(piece, float)[..., :3]
        solid = np.abs(pixels - np.median(np.r_[pixels[0], pixels[:, 0], pixels[:, -1]], axis=0)).sum(axis=2) > 45
        piece.putalpha(Image.fromarray(ndimage.binary_fill_holes(solid) | (solid.mean() < 0.3)).convert("L"))
    return scattered(ad.image, [piece], rng, (0.35, 0.65))


def _garish(ad: Labelled, _: Sequence[Labelled], rng: Generator) -> Image.Image:
    tinted = Image.blend(ad.image, _vivid(ad.image.size, rng.random()), rng.uniform(0.05, 0.25))
    return ImageEnhance.Color(tinted).enhance(rng.uniform(2.5, 5))


def _clashing(ad: Labelled, _: Sequence[Labelled], rng: Generator) -> Image.Image:
    hue, saturation, value = np.asarray(ad.image.convert("HSV")).transpose(2, 0, 1)
    if rng.random() < 0.5:
        turns = Image.fromarray(rng.integers(256, size=rng.integers(2, 4, 2), dtype=np.uint8))
        turn = np.asarray(turns.resize(ad.image.size, Image.Resampling.NEAREST))
    else:
        turn = rng.integers(256, dtype=np.uint8) + np.uint8(110) * (
            ad.boxes.mask(ad.image.size) ^ (value > np.median(value))
        )
    channels = (hue * (saturation > 40) + turn, saturation.clip(min=int(rng.uniform(130, 230))), value.clip(min=90))
    return Image.merge("HSV", [Image.fromarray(channel) for channel in channels]).convert("RGB")


def _cluttered(ad: Labelled, donors: Sequence[Labelled], rng: Generator) -> Image.Image:
    if ad.boxes.are("text").sum() > 1 and rng.random() < 0.3:
        return Crop.random(rng, rng.permutation([1, rng.uniform(0.55, 0.7)]), flip_chance=0).of_image(ad.image)
    return scattered(
        ad.image, pieces(donors, rng, int(rng.integers(6, 12)), "text", "logo", "product"), rng, (0.2, 0.45)
    )


def _plastered_with_offers(ad: Labelled, donors: Sequence[Labelled], rng: Generator) -> Image.Image:
    return scattered(ad.image, pieces(donors, rng, int(rng.integers(3, 7)), "promo"), rng, (0.2, 0.4))


def _brand_hidden(ad: Labelled, _: Sequence[Labelled], rng: Generator) -> Image.Image:
    kinds = [kind for kind in ("logo", "product") if ad.boxes.are(kind).any()]
    way, grey = rng.integers(4), (int(rng.choice([0, 128, 128, 255])),) * 3

    def hide(element: Image.Image) -> Image.Image:
        pixels = np.asarray(element)
        surround = tuple(np.median(np.r_[pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]], axis=0).astype(int))
        if way == 0:
            return element.resize((2, 2), Image.Resampling.BOX).resize(element.size)
        return Image.new("RGB", element.size, grey if way == 1 else surround)

    return _repainted(ad, (kinds[rng.integers(len(kinds))],), hide)


DAMAGES = (
    Damage(_degraded, "image_fidelity"),
    Damage(scrambled_lettering, "professional_polish", ("text",)),
    Damage(_spoilt_logo, "professional_polish", ("logo",)),
    Damage(_melted, "professional_polish"),
    *[Damage(_pasted_in_wrong_light, "integration_realism")] * 2,
    Damage(_garish, "hue_adaptability"),
    Damage(_clashing, "color_harmonization"),
    Damage(_cluttered, "layout_adaptability"),
    Damage(_plastered_with_offers, "promotional_iconography"),
    *[Damage(_brand_hidden, None, ("logo", "product"))] * 3,
)


def _repainted(ad: Labelled, kinds: tuple[str, ...], paint: Callable[[Image.Image], Image.Image]) -> Image.Image:
    image = ad.image.copy()
    for box in ad.boxes[ad.boxes.are(*kinds)].in_pixels(image.size):
        if (box[2:] - box[:2]).min() > 2:
            image.paste(paint(image.crop(as_box(box))), tuple(box[:2]))
    return image


def _warped(image: Image.Image, rng: Generator, grain: float) -> Image.Image:
    """Pixels pushed about by a smooth random field, by about `grain`."""
    knots = np.ceil(np.divide(image.size[::-1], max(grain, 2) * 1.5)).astype(int) + 1
    rows, columns = (
        (places + np.asarray(Image.fromarray(rng.normal(0, grain / 2, knots).astype(np.float32)).resize(image.size)))
        .round()
        .clip(0, places.max())
        .astype(int)
        for places in np.indices(image.size[::-1])
    )
    return Image.fromarray(np.asarray(image)[rows, columns])


def _vivid(size: tuple[int, int], hue: float) -> Image.Image:
    return Image.new("HSV", size, (int(255 * hue), 255, 255)).convert("RGB")


def pieces(donors: Sequence[Labelled], rng: Generator, count: int, *kinds: str) -> list[Image.Image]:
    """Elements cut from other ads, or whole ads where none has such an element."""
    holders = [donor for donor in donors if donor.boxes.are(*kinds).any()] or donors
    cut = []
    for index in rng.integers(len(holders), size=count):
        donor = holders[index]
        boxes = donor.boxes[donor.boxes.are(*kinds)].in_pixels(donor.image.size) + np.array([0, 0, 1, 1])
        cut.append(donor.image.crop(as_box(rng.choice(boxes))) if len(boxes) else donor.image)
    return cut


def scattered(image: Image.Image, parts: list[Image.Image], rng: Generator, sizes: tuple[float, float]) -> Image.Image:
    image = image.copy()
    for piece in parts:
        side = max(2, round(rng.uniform(*sizes) * np.sqrt(image.width * image.height)))
        piece = ImageOps.pad(piece.convert("RGBA"), (side, side), color=(0, 0, 0, 0)).rotate(
            float(rng.choice([0, rng.uniform(-15, 15)]))
        )
        image.paste(piece, tuple((np.subtract(image.size, side) * rng.random(2)).astype(int)), piece)
    return image
