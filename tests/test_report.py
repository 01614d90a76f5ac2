import base64
import html
import io
import re
from dataclasses import replace

import pytest
from PIL import Image

from adsight import Ad, Explain, Failure
from adsight.errors import ErrorCode
from adsight.explain.explanation import BriefFault
from adsight.ranking import rank
from adsight.results import Prediction
from adsight.vocabulary import RULE_STAGES, RULES, SCORE_RANGES
from adsight_client.report import wording
from adsight_client.report.names import short_names, without_folders
from adsight_client.report.page import render_report
from adsight_client.report.pictures import ad_picture
from adsight_client.report.review import differing_runs, marks, review
from helpers import LEADERBOARD, RECTANGLE
from made_up_campaign import FAINT, FOLDER, GARBLED, NO_MESSAGE, PRICE, Campaign


@pytest.fixture(scope="module")
def campaign(scorer):
    return Campaign(scorer)


@pytest.fixture(scope="module")
def reviews(campaign):
    standings = [each for each in rank(campaign.outcomes(0)) if each.rank]
    return {each.outcome.file.removeprefix(f"{FOLDER}/"): review(each, "aesthetic") for each in standings}


def listed_names(page):
    return [html.unescape(name) for name in re.findall(r'<li data-name="([^"]*)"', page)]


def test_every_score_stage_and_rule_has_plain_words():
    assert ({*wording.SCORES}, {*wording.STAGES}, {*wording.RULES}) == ({*SCORE_RANGES}, {*RULE_STAGES}, {*RULES})


@pytest.mark.parametrize(
    ("name", "status", "verdict"),
    [
        ("garbled.jpg", "failed", re.escape(GARBLED.message)),
        ("price.jpg", "failed", re.escape(PRICE.message)),
        ("cluttered.jpg", "failed", r"The layout is cluttered or has no clear focus\."),
        ("story.webp", "failed", r"Move the \w+ .*safe area.*meta-reels[^\[]*"),
        ("faint.jpg", "needs-fixing", FAINT.message),
        ("wordless.jpg", "needs-fixing", NO_MESSAGE.message),
        ("faceless.jpg", "ready", r"No fault found, (and it beats|but it beats only) \d+% of real ads on looks\."),
    ],
)
def test_a_verdict_gives_the_reason_for_the_ads_place(reviews, name, status, verdict):
    assert reviews[name].status == status
    assert re.fullmatch(verdict, reviews[name].verdict)


def test_each_fault_is_told_once_and_a_driver_is_none(reviews):
    assert [(each.topic, each.severity) for each in reviews["garbled.jpg"].faults] == [
        ("garbled_text", "failed"),
        ("off_brief", "failed"),
        ("no_message", "needs-fixing"),
        ("faint_button", "needs-fixing"),
    ]
    assert [each.message for each in reviews["faceless.jpg"].suggestions] == ["Try a face."]


def test_a_rule_that_fails_the_ad_is_its_verdict_though_advice_omits_it(campaign):
    ad = campaign.ad("a.jpg", advice=[FAINT], failed_rule="color_harmonization")
    assert review(rank([ad])[0], "memory").verdict == "The colours clash."


def test_real_advice_reaches_the_page_without_codes_odds_or_coordinates(scorer):
    strict = Explain(ocr=False, thresholds=dict.fromkeys(RULES, 0))
    results = scorer.score_many([Ad(RECTANGLE), Ad(RECTANGLE, placement="meta-reels")], explain=strict, heatmap=True)
    assert any(advice.code in RULES for advice in results[0].explanation.advice)
    page = render_report(results, lambda _: RECTANGLE.read_bytes())
    words = re.sub(r"<[^>]*>", " ", page[page.index("<main>") : page.index("<footer>")])
    assert not re.findall(r"\w+_\w+|\bcta\b|chance that|fell at|formal interest|\[\d+,", words)


def test_a_required_element_is_not_shown_as_text_that_the_brief_asks_for(campaign):
    fault = BriefFault("missing_element", "cta", None, None, "The brief requires the button.")
    page = campaign.report([campaign.ad("a.png", RECTANGLE, mismatches=[fault])])
    assert (fault.message in page, ">cta<" in page) == (True, False)


def test_a_blank_ad_is_not_praised_for_its_layout(campaign):
    sound, blank = (campaign.ad("a.png", RECTANGLE, defects=each) for each in ([], [replace(GARBLED, code="blank")]))
    assert ["has a clear focus" in campaign.report([ad]) for ad in (sound, blank)] == [True, False]


def test_numbers_that_would_cover_each_other_stand_in_a_row(campaign):
    shifted = [replace(FAINT, box=(x, 0, 900, 900), message=str(x)) for x in (30, 0, 10, 600)]
    ad = campaign.ad("a.jpg", advice=shifted)
    marked = marks(review(rank([ad])[0], "memory"), ad)[:4]
    assert [(each.number, each.tag_x, each.shift) for each in marked] == [
        (1, 30, 0),
        (2, 30, 1),
        (3, 30, 2),
        (4, 600, 0),
    ]


@pytest.mark.parametrize(
    ("text", "other", "marked"),
    [
        ("", "a", []),
        ("Only $2.49 now", "ONLY $24.90 NOW", ["$2.49"]),
        ("限时特价", "限时持价", ["特"]),
        ("a b", "A B c", []),
    ],
)
def test_the_words_that_differ_from_the_brief_are_marked(text, other, marked):
    runs = differing_runs(text, other)
    assert ("".join(run for run, _ in runs), [run for run, differs in runs if differs]) == (text, marked)


@pytest.mark.parametrize(
    ("named", "shown"),
    [
        ([], []),
        (["/home/ann/ads/a.png", "/tmp/b.png"], ["a.png", "b.png"]),
        (["/x/red/1/a.png", "/x/blue/1/a.png", "/x/blue/2/a.png"], ["red/1/a.png", "blue/1/a.png", "2/a.png"]),
        (["a.png", "old/a.png"], ["a.png", "old/a.png"]),
        (["/x/a", "/x/a (2)", "/x/a", "/x/a"], ["a", "a (2)", "a (3)", "a (4)"]),
        ([("/x/a.png", "7"), (None, "b.png"), None, None], ["a.png (7)", "b.png", "Unnamed ad", "Unnamed ad (2)"]),
        (["https://cdn.test/q/a.png#1f", "s3://bucket/x.tar::b.png"], ["a.png#1f", "x.tar::b.png"]),
        (["/x/why?.png", "/x/a\r\udce9.png"], ["why?.png", "a\\r\\udce9.png"]),
    ],
)
def test_names_tell_ads_apart_and_no_more(named, shown):
    pairs = [each if isinstance(each, tuple) else (each, None) for each in named]
    assert short_names([Failure(*pair, ErrorCode.INTERNAL, "") for pair in pairs]) == shown


@pytest.mark.parametrize(
    ("message", "shared"),
    [
        (
            "3 left out: /home/ann lee/a.txt, ads/b.txt, /tmp/.c and 2 more",
            "3 left out: a.txt, ads/b.txt, .c and 2 more",
        ),
        ("cannot read 'C:\\Users\\ann\\logo.png'", "cannot read 'logo.png'"),
        ("https://cdn.test/a.png: not found", "a.png: not found"),
        ("width and/or height", "width and/or height"),
    ],
)
def test_messages_lose_their_absolute_paths(message, shared):
    assert without_folders(message) == shared


def test_a_report_follows_rank_and_names_no_folder(campaign):
    outcomes = campaign.outcomes(3)
    page = campaign.report(outcomes, by="memory", left_out=f"1 left out: {FOLDER}/notes.txt")
    assert [f"{FOLDER}/{name}" for name in listed_names(page)] == [
        each.outcome.file for each in rank(outcomes, "memory") if each.rank
    ]
    assert not re.search("/home|ann lee|secret", re.sub(r'"data:[^"]*"', "", page))
    assert "notes.txt" in page
    assert page.count("data:image/jpeg") == len(outcomes) - 1


def test_a_fitted_score_orders_the_ads_unless_a_replica_lacks_it(campaign):
    low, high, old = (campaign.ad(name, RECTANGLE) for name in ("low", "high", "old"))
    noise = old.explanation.noise | {"ctr": 0.001}
    low, high = (
        replace(ad, fitted={"ctr": Prediction(ctr, 0.005, 0.04)}, explanation=replace(ad.explanation, noise=noise))
        for ad, ctr in ((low, 0.01), (high, 0.03))
    )
    page = campaign.report([low, high, low])
    assert listed_names(page) == ["high", "low", "low (2)"]
    assert "its predicted ctr is 0.03." in page
    assert "Ranked by <b>Appeal</b>" in campaign.report([low, high, old])


def test_an_ad_whose_file_has_gone_keeps_its_findings(campaign):
    page = render_report([campaign.ad("gone.jpg", advice=[FAINT])], lambda _: b"")
    assert "could not be read again" in page
    assert FAINT.message in page


def test_a_banner_keeps_its_pixels_in_the_largest_report(campaign):
    url = ad_picture(campaign.results[LEADERBOARD], LEADERBOARD.read_bytes(), ad_count=1000)
    assert Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size == (728, 90)
