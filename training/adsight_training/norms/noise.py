"""How far scores move when an ad is only resized and saved again. `fit` uses this too, so it imports no torch."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adsight.images.decoding import decode
from adsight_training.data.augmentation import resaved

NOISE_PERCENTILE = 98
# The enlarged copy of a longer ad could be over the limit for a file.
LONGEST_SIDE = 2048


def resave_noise(files: Sequence[Path], score: Callable[[list[bytes]], NDArray[Any]], most_ads: int) -> NDArray[Any]:
    """By score, on evenly spaced `files`. `score` gives a row for each image. A score that is NaN has no noise."""
    gaps = []
    for index in range(0, len(files), -(-len(files) // most_ads)):
        encoded = files[index].read_bytes()
        image = decode(encoded, lambda size: min(max(size), LONGEST_SIDE)).image
        resaved(image, np.random.default_rng(index)).save(copy := io.BytesIO(), "BMP")
        before, after = score([encoded, copy.getvalue()])
        gaps.append(abs(after - before))
    return np.percentile(np.nan_to_num(gaps), NOISE_PERCENTILE, axis=0)
