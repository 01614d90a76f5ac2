"""Images that are no ads, made by other code than training's."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from adsight.bundle import open_bundle
from adsight.results import expect_result
from adsight_training.data.examples import in_split
from adsight_training.data.manifest import load_examples
from harness import encode
from helpers import DATA, EXAMPLES, needs_data, noise

SIZES = [(1080, 1080), (300, 250), (728, 90), (540, 960)]


def percentiles(scorer, images):
    return [expect_result(each).percentiles for each in scorer.stream(encode(image, "BMP") for image in images)]


@pytest.mark.parametrize("size", SIZES)
def test_blank_and_noise_are_in_the_lowest_tenth(scorer, size):
    images = [*(Image.new("RGB", size, colour) for colour in ("white", "black", "grey", "red", "navy")), noise(*size)]
    for each in percentiles(scorer, images):
        assert max(each.attention_capture, each.conversion_intent, each.aesthetic) < 10


@pytest.mark.parametrize("size", SIZES)
def test_a_lone_word_is_below_the_median(scorer, size):
    images = [Image.new("RGB", size, ground) for ground in ("white", "gold", "black")]
    for image, word, ink in zip(images, ("SALE", "hello", "Wow"), ("black", "red", "white"), strict=True):
        ImageDraw.Draw(image).text(np.divide(size, 2).tolist(), word, ink, ImageFont.load_default(min(size) / 4), "mm")
    assert max(each.conversion_intent for each in percentiles(scorer, images)) < 50


@needs_data
@pytest.mark.full
def test_lone_faces_and_plain_photos_are_below_the_median(scorer):
    val = in_split(load_examples(DATA), "val")
    faces = [face.image for ad in val if ad.boxes for face in ad.labelled().elements("face", margin=0.3, largest=1)]
    for images in (faces, [photo.image() for photo in val if not photo.is_ad][::7]):
        assert np.mean([each.conversion_intent < 50 for each in percentiles(scorer, images)]) >= 0.95


def test_percentiles_follow_the_bundles_table(expected):
    for path in EXAMPLES:
        for name, table in open_bundle().percentiles.items():
            place = np.interp(getattr(expected[path].scores, name), table, np.linspace(0, 100, 21))
            assert getattr(expected[path].percentiles, name) == pytest.approx(place, abs=0.3)
