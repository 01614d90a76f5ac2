"""A caller's box is in pixels, is in fractions, or is refused."""

import json
import math

import pytest

from adsight import Ad, Explain, ScoringError
from adsight.images.geometry import callers_box
from helpers import FEED


@pytest.mark.parametrize(
    ("corners", "pixels"),
    [
        ([0.1, 0.1, 0.5, 1], [100, 50, 500, 500]),
        ([0.1, 0.1, 0.5, 1.01], [100, 50, 500, 500]),
        ([-0.02, -0.02, 1.1, 0.5], [0, 0, 1000, 250]),
        ([0, 0, 4, 4], [0, 0, 4, 4]),
        ([0.5, 0.5, 300, 1e30], [0.5, 0.5, 300, 500]),
    ],
)
def test_a_box_is_cut_to_the_image(corners, pixels):
    assert callers_box("box", corners, (1000, 500)).tolist() == pytest.approx(pixels)


@pytest.mark.parametrize("corners", [[0.1, 0.1, 0.5, 1.3], [0, 0, 2, 2], [10, 0.2, 300, 0.9]])
def test_a_box_that_would_be_a_speck_is_refused(corners):
    with pytest.raises(ScoringError, match=r"invalid_request: .* too large for fractions and too small for pixels"):
        callers_box("box", corners, (1000, 500))


@pytest.mark.parametrize("wild", [math.inf, -math.inf, math.nan, 1e39, 10**400, None], ids=lambda each: str(each)[:9])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_coordinate_that_is_no_finite_number_fails_its_ad_alone(scorer, wild):
    ads = [
        Ad(FEED, **given)
        for box in ([0, 0, 100, wild], [wild, 0.5, 100, 100])
        for given in ({"boxes": [("logo", box)]}, {"regions": {"headline": box}})
    ]
    assert [each.code for each in scorer.score_many(ads, explain=True)] == ["invalid_request"] * 4


@pytest.mark.parametrize(
    "box", [[0.5, 0, 10**400, 9], [0, -(10**400), 9, 0.5], [0, 0, 10**400, 9], [0, 0, math.inf, 9]], ids=range(4)
)
def test_a_region_in_raw_options_needs_finite_numbers(box):
    with pytest.raises(ScoringError, match="invalid_request: region 'a' needs four finite numbers"):
        Explain.decoded(json.dumps({"regions": {"a": box}}).encode())


def test_fractions_that_overshoot_score_as_those_that_do_not(scorer):
    exact, over = scorer.score_many([Ad(FEED, [("logo", (0.1, 0.1, 0.5, bottom))]) for bottom in (1, 1.01)])
    assert over.scores == exact.scores
