from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from adsight.images.decoding import decode
from adsight_training.norms.noise import resave_noise


def test_noise_is_the_98th_percentile_of_each_scores_gaps_on_evenly_spaced_ads():
    files = [Path(f"{grey}.png") for grey in range(102)]
    for grey, file in enumerate(files):
        Image.new("L", (16, 16), grey).save(file)

    def score(pair):
        assert pair[1].startswith(b"BM")
        return np.array([[decode(pair[0]).image.getpixel((0, 0))[0], 7, np.nan], [0, 7, np.nan]])

    assert resave_noise(files, score, most_ads=51).tolist() == pytest.approx([98, 0, 0])


def test_the_copy_of_a_large_ad_is_within_the_limits():
    Image.new("L", (4000, 4000)).save(file := Path("large.jpg"))
    assert resave_noise([file], lambda pair: np.array([decode(each, 8).size for each in pair]), most_ads=1).all()
