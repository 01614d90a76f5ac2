from pathlib import Path

import pytest

from adsight import Ad, AdsightError, Scorer
from adsight.placements import load_placements
from adsight.ranking import rank
from adsight.vocabulary import KINDS
from adsight_client import Client
from harness import encode, serving
from helpers import FEED, RECTANGLE, STORY, noise

PLACEMENTS = load_placements()


@pytest.mark.parametrize(
    ("name", "size", "size_ok", "safe_area"),
    [
        ("google-display", (300, 250), True, (0, 0, 300, 250)),
        ("google-display", (600, 500), False, (0, 0, 600, 500)),
        ("meta-feed", (2160, 2160), True, (0, 0, 2160, 2160)),
        ("meta-feed", (540, 540), False, (0, 0, 540, 540)),
        ("meta-feed", (1080, 1920), False, (0, 285, 1080, 1635)),
        ("meta-reels", (1080, 1920), True, (65, 269, 1015, 1248)),
        ("meta-stories", (1920, 1920), False, (420, 269, 1500, 1536)),
        ("tiktok-in-feed", (1080, 1920), True, (0, 150, 930, 1480)),
    ],
)
def test_sizes_crops_and_covered_zones(name, size, size_ok, safe_area):
    assert PLACEMENTS[name].takes_size(*size) == size_ok
    assert PLACEMENTS[name].safe_area(*size) == pytest.approx(safe_area, abs=0.5)


def test_a_covered_button_is_named_and_no_score_moves(scorer, client):
    boxes = [("logo", (330, 280, 750, 370)), ("cta", (340, 1530, 740, 1640))]
    result = client.score(Ad(STORY, boxes, placement="meta-reels"))
    assert result == scorer.score(Ad(STORY, boxes, placement="meta-reels"))
    assert (result.placement.size_ok, result.placement.weight_ok) == (True, True)
    assert {0, 1} & set(result.placement.hidden_elements) == {1}
    assert result.scores == client.score(Ad(STORY, boxes)).scores


@pytest.mark.parametrize(
    ("kind", "box", "is_hidden"),
    [
        ("product", (300, 1400, 800, 1800), True),
        ("product", (0, 0, 1080, 1920), False),
        ("face", (300, 1400, 800, 1800), True),
        ("text", (300, 1148, 800, 1268), True),
        ("text", (300, 1148, 800, 1253), False),
    ],
)
def test_score_and_rank_agree_on_what_is_hidden(scorer, kind, box, is_hidden):
    in_view = [(other, (300, 400, 800, 900)) for other in KINDS if other != kind]
    result = scorer.score(Ad(STORY, [(kind, box), *in_view], placement="meta-reels"), explain=True)
    assert result.placement.hidden_elements == (0,) * is_hidden
    assert (rank([result])[0].faults == ("hidden_element",)) == is_hidden


def test_a_heavy_file(client):
    ads = [Ad(image, placement="google-display") for image in (RECTANGLE, encode(noise(300, 250), "PNG"))]
    assert [result.placement.weight_ok for result in client.score_many(ads)] == [True, False]


def test_the_table_says_what_is_wrong(score):
    assert "(meta-stories: wrong size, hides " in score(FEED, "--placement", "meta-stories", "--format", "table")[1]


def test_a_users_file_adds_placements_here_and_on_a_server():
    Path("mine.toml").write_text("[kiosk]\r\nsizes = [[1080, 1080]]\r\nkeep_clear.bottom = 0.5\r\n", "utf-8-sig")
    with (
        serving("--placements", "mine.toml") as (_, address),
        Client(address) as client,
        Scorer(placements="mine.toml") as scorer,
    ):
        for either in (client, scorer):
            assert either.score(Ad(FEED, placement="kiosk")).placement.safe_area == (0, 0, 1080, 540)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[kiosk", "mine.toml: "),
        ("[kiosk]", r"\[kiosk\]: .*sizes"),
        ("[kiosk]\nsizes = [1080, 1080]", r"\[kiosk\]"),
        ("[kiosk]\nsizes = [[9, 9]]\nkeep_clear.top = 14", "shares of the ad"),
        ("[kiosk]\nsizes = [[9, 9]]\nkeep_clear.sides = 0.1", "left, top, right, bottom"),
    ],
)
def test_a_faulty_file_is_explained(text, cause):
    Path("mine.toml").write_text(text)
    with pytest.raises(AdsightError, match=cause):
        load_placements("mine.toml")
