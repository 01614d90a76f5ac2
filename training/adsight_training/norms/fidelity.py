"""Trains the explain step's reader of native-resolution crops, on real ads at many sizes, clean and spoilt."""

import io
import warnings

import numpy as np
from PIL import Image, ImageFilter
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from tqdm import tqdm

from adsight.explain.fidelity import FLAWS, REFERENCE_SIDE, FidelityModel, cut_crops, measure_detail
from adsight_training.data.examples import Example

COPIES_PER_AD, MOST_COPIES = 6, 3600
HIDDEN_UNITS = 32
# Half of the copies are flawed, and about one real ad in twenty.
CLEAN_ODDS = 19
_FILTERS = (Image.Resampling.BICUBIC, Image.Resampling.LANCZOS, Image.Resampling.BILINEAR)


def train_fidelity(clean_ads: list[Example]) -> FidelityModel:
    rng, rows, flaws = np.random.default_rng(0), [], []
    for number in tqdm(range(min(MOST_COPIES, COPIES_PER_AD * len(clean_ads))), "fidelity", mininterval=5):
        flaws.append(max(0, number % 6 - 2))  # Half are clean.
        copy = _copy(clean_ads[rng.integers(len(clean_ads))], FLAWS[flaws[-1]], rng)
        rows.append(measure_detail(cut_crops(copy), copy.size).features)
    features = np.array(rows, float)
    mean, spread = features.mean(axis=0), features.std(axis=0) + 1e-3
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = MLPClassifier([HIDDEN_UNITS], alpha=0.3, max_iter=300, learning_rate_init=3e-3, random_state=0)
        model.fit((features - mean) / spread, flaws)
    model.intercepts_[1][0] += np.log(CLEAN_ODDS)
    first = model.coefs_[0] / spread[:, None]
    layers = [first, model.coefs_[1]], [model.intercepts_[0] - mean @ first, model.intercepts_[1]]
    return FidelityModel(*([each.round(4).tolist() for each in part] for part in layers))


def _copy(ad: Example, flaw: str, rng: np.random.Generator) -> Image.Image:
    """Flaws come before or after a change of size. Enlarging a small ad leaves it soft, but not flawed."""
    image = ad.image(None)
    if rng.random() < 0.15:  # As sharp at a large size as an ad that was made at it.
        image = Image.fromarray(np.tile(np.asarray(image), (2, 2, 1)))
    scale = rng.choice(
        [1, 1, rng.uniform(0.6, 1), rng.uniform(1, 1300 / min(1300, max(image.size))), 1080 / max(image.size)]
    )
    size = (max(8, round(image.width * scale)), max(8, round(image.height * scale)))
    resampling = _FILTERS[rng.integers(len(_FILTERS))]
    if rng.random() < 0.25:
        image = _spoilt(image, flaw, rng).resize(size, resampling)
    else:
        image = _spoilt(image.resize(size, resampling), flaw, rng)
    saved_as = str(rng.choice(["JPEG", "JPEG", "WEBP", ""]))
    return _saved(image, saved_as, int(rng.integers(60, 97))) if saved_as else image


def _spoilt(image: Image.Image, flaw: str, rng: np.random.Generator) -> Image.Image:
    strength, growth = rng.random() ** 1.5, max(1, max(image.size) / REFERENCE_SIDE) ** 0.6
    reduced = np.ceil(np.divide(image.size, (2.8 + 7 * strength) * growth)).astype(int).tolist()
    if flaw == "blurred" and rng.random() < 0.25:
        return image.resize(reduced).resize(image.size, _FILTERS[rng.integers(len(_FILTERS))])
    if flaw == "blurred":
        return image.filter(
            (ImageFilter.GaussianBlur if rng.random() < 0.8 else ImageFilter.BoxBlur)((1.4 + 4 * strength) * growth)
        )
    if flaw == "pixelated":
        return image.resize(
            reduced, int(rng.choice([Image.Resampling.NEAREST, Image.Resampling.BOX, Image.Resampling.BILINEAR]))
        ).resize(image.size, Image.Resampling.NEAREST)
    return _saved(image, "JPEG", round(16 - 13 * strength)) if flaw == "over_compressed" else image


def _saved(image: Image.Image, image_format: str, quality: int) -> Image.Image:
    image.save(saved := io.BytesIO(), image_format, quality=quality, method=0)
    return Image.open(saved).convert("RGB")
