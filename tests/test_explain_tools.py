"""The parts of the explain step that need no network."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from adsight.explain import colour
from adsight.explain.copywriting import Copy
from adsight.explain.fidelity import cut_crops, measure_detail
from adsight.explain.itti_koch import feature_maps, itti_koch, normalised
from adsight.explain.scanpath import gaze_on, scanpath
from helpers import noise


def blobs(*peaks):
    rows, columns = (np.indices((64, 64)) + 0.5) / 64
    heat = sum(height * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 0.004) for x, y, height in peaks)
    return np.float32(heat / heat.sum())


def test_gaze_takes_the_peaks_in_order_and_returns_to_them():
    path = scanpath(blobs((0.2, 0.8, 2), (0.8, 0.2, 3), (0.2, 0.2, 1.2)), (400, 400))
    assert path.shape == (20, 2)
    assert path[:3] == pytest.approx(np.array([(320, 80), (80, 320), (80, 80)]), abs=8)
    assert (np.linalg.norm(path[3:] - path[0], axis=1) < 40).any()


def test_gaze_on_a_box():
    heatmap, size = blobs((0.25, 0.5, 3), (0.75, 0.5, 1)), (800, 200)
    boxes = np.float32([(0, 0, 400, 200), (400, 0, 800, 200), (380, 0, 420, 10)])
    left, right, corner = gaze_on(boxes, heatmap, np.float32([0, 0, 1, 1, *size]), scanpath(heatmap, size))
    assert (left.attention, left.relative_attention, left.first_fixation) == (0.75, 1.5, 1)
    assert right.first_fixation > 1
    assert left.fixations + right.fixations == 20
    assert (corner.first_fixation, corner.fixations) == (None, 0)


def array_of_bars(odd_colour, odd_upright):
    image = Image.new("RGB", (500, 500), (90, 90, 90))
    for row in range(5):
        for column in range(5):
            odd = (row, column) == (1, 3)
            across, down = (7, 28) if odd and odd_upright else (28, 7)
            x, y = 50 + 100 * column, 50 + 100 * row
            ImageDraw.Draw(image).rectangle(
                (x - across, y - down, x + across, y + down), odd_colour if odd else (0, 200, 0)
            )
    return image


@pytest.mark.parametrize(
    ("odd_colour", "odd_upright"), [((200, 0, 0), False), ((0, 200, 0), True), ((255, 255, 255), False)]
)
def test_itti_koch_finds_the_odd_one_out(odd_colour, odd_upright):
    saliency = itti_koch(array_of_bars(odd_colour, odd_upright), 50)
    assert np.unravel_index(saliency.argmax(), saliency.shape) == pytest.approx((15, 35), abs=3)


def test_itti_koch_has_42_feature_maps_and_prefers_a_lone_peak():
    counts = {name: sum(map(len, maps)) for name, maps in feature_maps(noise(90, 60)).items()}
    assert counts == {"intensity": 6, "colour": 12, "orientation": 24}
    crowd = blobs(*((x, y, 1) for x in np.linspace(0.1, 0.9, 5) for y in np.linspace(0.1, 0.9, 5)))
    assert normalised(blobs((0.5, 0.5, 1))).max() > 3 * normalised(crowd).max()


@settings(max_examples=25)
@given(st.integers(1, 700), st.integers(1, 700), st.booleans())
def test_any_picture_can_be_measured(width, height, blank):
    image = Image.new("RGB", (width, height)) if blank else noise(width, height)
    assert itti_koch(image, 64).sum() == pytest.approx(1, abs=1e-4)
    assert np.isfinite(measure_detail(cut_crops(image), image.size).features).all()


def test_colourfulness_follows_haslers_formula():
    assert colour.colourfulness(np.full((4, 4, 3), 77, np.uint8)) == 0
    assert colour.colourfulness(np.uint8([[(255, 0, 0), (0, 255, 0)]])) == pytest.approx(255 + 0.3 * 127.5)


def test_hue_clusters_join_reds_across_zero_and_skip_grey():
    pixels = np.uint8([[(255, 0, 20)] * 2 + [(255, 20, 0)] * 2 + [(0, 0, 128)] + [(128, 128, 128)] * 5])
    red, blue = colour.hue_clusters(pixels)
    assert (red["share"], (red["hue"] + 180) % 360) == pytest.approx((0.4, 180), rel=0.02)
    assert blue == {"share": 0.1, "hue": 240, "saturation": 1, "lightness": 0.25}


@pytest.mark.parametrize(("fill", "ratio"), [(0, 21), (118, 4.54), (255, 1)])
def test_contrast_is_wcags(fill, ratio):
    pixels = np.full((40, 80, 3), 255, np.uint8)
    pixels[10:30, 20:60] = fill
    assert colour.contrast_with_surround(pixels, (20, 10, 60, 30)) == pytest.approx(ratio, abs=0.01)
    assert colour.contrast_within(pixels, (0, 0, 80, 40)) == pytest.approx(ratio, abs=0.01)


def test_baiting_copy_raises_the_odds_and_plain_copy_does_not():
    bait = Copy(["You WON'T believe", "this simpletrick!!"])
    assert bait.pushy_phrases == ["You WON'T believe", "simpletrick"]
    assert Copy([]).log_odds < Copy(["Cold-pressed juice", "Ask our secretary"]).log_odds < 0 < bait.log_odds
