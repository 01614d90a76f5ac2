"""Images that are not ads, with low labels. Unseen, they would score as average ads."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from adsight.networks.heads import HEAD_OUTPUTS
from adsight_training.data.labelled import Labelled
from adsight_training.data.labels import as_share
from adsight_training.synthetic.elements import PHRASES, ink_on
from adsight_training.synthetic.fonts import Fonts
from adsight_training.synthetic.stickers import fitted, lettering

Painter = Callable[[Labelled, np.random.Generator], Image.Image]

# Chosen, not measured.
WORTHLESS = {"attention_capture": 0.1, "conversion_intent": 0.5, "aesthetic": 1.1, "advertising": 1.1}
NO_OFFER = {"conversion_intent": 1.3, "advertising": 1.4}


def non_ad(ad: Labelled, rng: np.random.Generator) -> tuple[Image.Image, Tensor]:
    """An image and its targets. Most take the size of `ad`, so that no shape is learnt as poor."""
    if (faces := ad.elements("face", margin=rng.uniform(0.2, 0.8), largest=1)) and rng.random() < 0.7:
        return faces[0].image, score_targets(NO_OFFER)
    painters = (blank, gradient, noise, noise, _garbled, _lone_word, _lone_word)
    painter = painters[rng.integers(len(painters))]
    return painter(ad, rng), score_targets(NO_OFFER if painter is _lone_word else WORTHLESS)


def score_targets(scores: dict[str, float]) -> Tensor:
    return torch.tensor([as_share(name, scores[name]) if name in scores else torch.nan for name in HEAD_OUTPUTS])


def _colour(rng: np.random.Generator) -> tuple[int, ...]:
    return (int(rng.choice([0, 128, 255])),) * 3 if rng.random() < 0.4 else tuple(rng.integers(256, size=3).tolist())


def blank(ad: Labelled, rng: np.random.Generator) -> Image.Image:
    return Image.new("RGB", ad.image.size, _colour(rng))


def gradient(ad: Labelled, rng: np.random.Generator) -> Image.Image:
    ramp = Image.linear_gradient("L").rotate(90 * int(rng.integers(4))).resize(ad.image.size)
    return ImageOps.colorize(ramp, _colour(rng), _colour(rng))


def noise(ad: Labelled, rng: np.random.Generator) -> Image.Image:
    grain = int(rng.choice([1, 1, 2, 4, 16]))
    shape = (ad.image.height // grain + 1, ad.image.width // grain + 1, rng.choice([1, 3, 3]))
    values = rng.normal(128, rng.uniform(5, 90), shape).clip(0, 255).astype(np.uint8)
    return Image.fromarray(np.broadcast_to(values, (*shape[:2], 3))).resize(ad.image.size)


def _garbled(ad: Labelled, rng: np.random.Generator) -> Image.Image:
    tiles, side = int(rng.integers(10, 24)), 24
    grid = np.asarray(ad.image.resize((tiles * side,) * 2)).reshape(tiles, side, tiles, side, 3).swapaxes(1, 2)
    shuffled = rng.permutation(grid.reshape(-1, side, side, 3)).reshape(grid.shape).swapaxes(1, 2)
    return Image.fromarray(shuffled.reshape(tiles * side, tiles * side, 3)).resize(ad.image.size)


def _lone_word(ad: Labelled, rng: np.random.Generator) -> Image.Image:
    behind = _colour(rng)
    words = " ".join(phrase for purpose in ("headline", "action", "seal") for phrase in PHRASES["latin"][purpose])
    word = str(rng.choice([each for each in words.split() if each.isalpha()]))
    ink = ink_on(behind) if rng.random() < 0.6 else _colour(rng)
    sticker = lettering(word.upper() if rng.random() < 0.5 else word, Fonts(unseen=False).pick("latin", rng), ink)
    sticker = fitted(sticker, *np.multiply(ad.image.size, rng.uniform(0.15, 0.85)))
    page = Labelled(Image.new("RGB", ad.image.size, behind), ad.boxes)
    return page.covered_by(
        sticker, *(np.subtract(ad.image.size, sticker.image.size) * rng.uniform(0.35, 0.65, 2)).astype(int)
    ).image
