import json
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from adsight import Explain, Scorer
from adsight.bundle import NORMS_FILE, open_bundle, seal_bundle
from adsight.explain.drivers import Driver, cite_drivers, read_drivers
from adsight.explain.traits import SHAPES, TRAITS, measure_traits, style_traits
from adsight.images.letterbox import letterbox
from adsight.settings import Settings
from adsight.vocabulary import KINDS
from adsight_client import Client
from adsight_training.fitting.driver_presentation import driver_lines
from adsight_training.fitting.driver_search import Findings, find_drivers
from adsight_training.fitting.fitted_bundle import write_fitted
from adsight_training.fitting.head import Head
from adsight_training.fitting.measurements import Measurer
from adsight_training.fitting.outcomes import Outcomes
from adsight_training.fitting.validation import Validation
from harness import serving
from helpers import EXAMPLES, FEED, noise

FACE, TEXT, LINES, LOGO_AREA = map([*TRAITS].index, ("face", "text_area", "text_lines", "logo_area"))
WANTS_A_FACE = Driver("face", 0, 1, 0.97, 0.67, 1.34, is_relative=True)
WANTS_LESS_TEXT = Driver("text_area", 0.2, 0.04, 1250.0, 0.5, 2499.5, is_relative=False)


def drawn_traits(rng, count):
    shares, is_amount = rng.random((count, len(TRAITS))), [bool(trait.amount) for trait in TRAITS.values()]
    return np.where(is_amount, shares, shares < rng.uniform(0.03, 0.5, len(TRAITS))).astype(np.float32)


def clicks(rng, lift, groups, trials=10_000):
    count = len(groups)
    rates = 0.01 * lift * rng.lognormal(0, 0.3, count) * rng.lognormal(0, 0.4, count)[groups]
    trials = np.broadcast_to(trials, count)
    values = rng.binomial(trials, rates) / trials
    return Outcomes(np.arange(count), values, trials.astype(float), groups, np.full(count, np.nan), True)


def found(outcomes, traits, creatives=None):
    return find_drivers(outcomes, traits, np.arange(len(outcomes)) if creatives is None else creatives).drivers


@pytest.mark.parametrize(("count", "trials"), [(400, 10_000), (4000, 60)])
def test_causes_come_in_order_with_their_effects_and_without_their_proxies(count, trials):
    traits = drawn_traits(rng := np.random.default_rng(0), count)
    traits[:, FACE], traits[:, LINES] = rng.random(count) < 0.4, np.round(8 * traits[:, TEXT] + 4 * rng.random(count))
    lift = 2.5 ** traits[:, FACE] / 1.5 ** (2 * traits[:, TEXT] - 1)
    face, text = found(clicks(rng, lift, np.arange(count) // 20, trials), traits)
    assert (face.trait, face.worse, face.better) == ("face", 0, 1)
    assert (text.trait, text.worse, text.better) == ("text_area", *(pytest.approx(q, abs=0.05) for q in (0.75, 0.25)))
    assert 1 < face.low < 1.5 < face.high < 2.3
    assert 0.2 < text.low < 0.5 < text.high < 0.8


def test_a_value_gains_in_its_own_unit_and_a_size_is_compared_where_it_is_known():
    traits = drawn_traits(rng := np.random.default_rng(0), 300)
    profit = rng.normal(-500, 300, 300) + np.where(np.arange(300) % 2, 2000 * (traits[:, LOGO_AREA] - 0.5), 0)
    traits[::2, LOGO_AREA] = np.nan
    [driver] = found(replace(clicks(rng, 1, np.zeros(300, int)), values=profit, is_rate=False), traits)
    assert (driver.trait, driver.is_relative) == ("logo_area", False)
    assert 700 < driver.low < 1000 < driver.high < 1300


def test_a_change_within_a_dozen_templates_is_found():
    rng, templates = np.random.default_rng(0), np.arange(240) // 20
    traits = drawn_traits(rng, 12)[templates]
    traits[:, FACE] = rng.random(240) < 0.5
    outcomes = clicks(rng, 2 ** traits[:, FACE] * rng.lognormal(0, 0.3, 12)[templates], np.zeros(240, int))
    assert [each.trait for each in found(outcomes, traits, templates)] == ["face"]


def lucky_campaigns_show_faces(rng, traits):
    groups = np.arange(200) // 10
    traits[:, FACE] = rng.random(200) < np.where(groups % 2, 0.9, 0.1)
    return clicks(rng, 4.0 ** (groups % 2), groups), traits


def campaigns_are_pairs(rng, traits):
    return clicks(rng, 1, np.arange(200) // 2), traits


def creatives_run_in_many_campaigns(rng, traits):
    creatives = np.arange(200) % 40
    return clicks(rng, rng.lognormal(0, 0.5, 40)[creatives], np.arange(200) // 20), traits[creatives], creatives


def faces_are_shown_little(rng, traits):
    return clicks(rng, 1, np.arange(200) // 10, np.where(traits[:, FACE], 40, 5000)), traits


def a_few_ads_earn_most(rng, traits):
    return replace(clicks(rng, 1, np.zeros(200, int)), values=rng.lognormal(0, 1.5, 200), is_rate=False), traits


@pytest.mark.parametrize(
    "trap",
    [
        lucky_campaigns_show_faces,
        campaigns_are_pairs,
        creatives_run_in_many_campaigns,
        faces_are_shown_little,
        a_few_ads_earn_most,
    ],
)
def test_outcomes_that_follow_no_trait_seldom_yield_a_driver(trap):
    rng = np.random.default_rng(0)
    assert sum(bool(found(*trap(rng, drawn_traits(rng, 200)))) for _ in range(50)) <= 5


def test_where_nothing_can_be_compared_nothing_is_sought():
    traits = drawn_traits(rng := np.random.default_rng(0), 40)
    alone, together = clicks(rng, 1, np.arange(40)), clicks(rng, 1, np.zeros(40, int))
    for outcomes, measured in ((alone, traits), (together, traits * 0), (together, traits * np.nan)):
        assert find_drivers(outcomes, measured, np.arange(40)) == Findings([], 0)
    assert driver_lines(Findings([], 0), "ctr", alone) == [
        "No drivers were sought: too few of the ads differ within groups."
    ]


def test_a_campaign_without_clicks_changes_nothing():
    traits = drawn_traits(rng := np.random.default_rng(0), 200)
    traits[:, FACE] = np.arange(200) % 2
    outcomes = clicks(rng, 2 ** traits[:, FACE], np.arange(200) // 10)
    outcomes.values[:10] = 0
    assert found(outcomes, traits) == found(outcomes[10:], traits[10:]) != []


def ad(image, *elements):
    """The explain step's inputs, with all gaze spread over the left half."""
    canvas, frame = letterbox(image, 384)
    rows = [(*box, confidence, KINDS.index(kind)) for kind, box, confidence in elements]
    gaze = np.zeros((64, 64), np.float32)
    gaze[:, :32] = 1 / (64 * 32)
    layout = np.array([*rows, (0,) * 6], np.float32)
    return {"canvas": canvas[None], "frame": frame[None], "layout": layout[None], "gaze_map": gaze[None]}


def test_traits_measure_what_they_name():
    image = Image.new("RGB", (400, 200), "white")
    image.paste("blue", (0, 0, 200, 200))
    lines = [("text", (0, 0, 100, 100), 0.9), ("text", (0, 50, 100, 150), 0.9)]
    values = measure_traits(ad(image, *lines, ("logo", (300, 0, 400, 50), 0.9), ("face", (0, 0, 9, 9), 0.35)))
    expected = {
        "text_area": 3 / 16,
        "text_gaze": 3 / 8,
        "text_lines": 2,
        "logo": 1,
        "logo_area": 1 / 16,
        "logo_gaze": 0,
        "cta": 0,
        "cta_area": np.nan,
        "face": np.nan,
        "blue": 1,
        "red": 0,
        "wide": 1,
        "square": 0,
        "brightness": 0.557,
        "contrast": 0.886,
        "empty_space": 127 / 128,
    }
    assert {name: values[name] for name in expected} == pytest.approx(expected, abs=0.01, nan_ok=True)
    assert values.keys() | style_traits(np.eye(5)[0]).keys() == TRAITS.keys()
    assert np.isnan([*style_traits(np.full(5, np.nan)).values()]).all()


@pytest.mark.parametrize(("size", "shape"), [((1, 1), "square"), ((1, 5000), "tall"), ((5000, 1), "banner")])
def test_any_shape_is_measured(size, shape):
    values = measure_traits(ad(noise(*size)))
    assert [name for name in SHAPES if values[name]] == [shape]
    assert np.isfinite([values[name] for name in ("brightness", "contrast", "colourfulness", "empty_space")]).all()


def test_advice_cites_only_what_an_ad_lacks():
    drivers, image = [("ctr", WANTS_A_FACE), ("profit", WANTS_LESS_TEXT)], noise(400, 200)
    face, text = cite_drivers(drivers, ad(image, ("text", (0, 0, 200, 100), 0.9)))
    assert (face.code, face.box, face.measure, face.value, face.target) == ("driver", (0, 0, 400, 200), "face", 0, 1)
    assert face.message == (
        "Try a face: in your ads, that went with 97% higher ctr (67% to 134%). "
        "It is an association, not a proven cause."
    )
    assert (text.box, text.value, text.target) == ((0, 0, 200, 100), 0.25, 0.04)
    assert text.message.startswith(
        "Try less text: in your ads, 4.0% of the ad rather than 20.0% went with 1,250 higher profit (0.5 to 2,500), "
        "and this one has 25.0%."
    )
    for confidence in (0.9, 0.35):
        assert cite_drivers(drivers, ad(image, ("face", (0, 0, 50, 50), confidence))) == ()


def test_advice_neither_contradicts_itself_nor_runs_on():
    against = replace(WANTS_A_FACE, worse=1, better=0)
    assert cite_drivers([("sales", against), ("ctr", WANTS_A_FACE)], ad(noise(9, 9))) == ()
    many = [("ctr", replace(WANTS_A_FACE, trait=kind)) for kind in KINDS[1:]]
    assert [each.measure for each in cite_drivers(many, ad(noise(9, 9)))] == [*KINDS[1:4]]


def test_a_fitted_bundle_keeps_all_that_its_base_has():
    shipped = open_bundle()
    shutil.copytree(shipped.folder, "base")
    norms = json.loads(Path("base", NORMS_FILE).read_bytes()) | {"later": [1]}
    Path("base", NORMS_FILE).write_text(json.dumps(norms))
    Path("base/later.bin").write_text("kept")
    bundle = seal_bundle(Path("base"), shipped.preset, shipped.shapes, shipped.percentiles)
    head = Head(np.zeros(shipped.shapes.embedding_size), 1, is_rate=False)
    validation = Validation("", None, np.ones(1), {}, {}, [], (0, 0))
    fits = {"old": {}, "ctr": {"drivers": [vars(WANTS_A_FACE)]}, "profit": {"drivers": [vars(WANTS_LESS_TEXT)]}}
    for name, evidence in fits.items():
        bundle = write_fitted(bundle, Path(name).resolve(), name, head, validation, 0.5, evidence)
    norms["noise"] |= dict.fromkeys(fits, 0.5)
    assert json.loads(Path("profit", NORMS_FILE).read_bytes()) == norms
    assert Path("profit/later.bin").read_text() == "kept"
    assert read_drivers(bundle) == [("profit", WANTS_LESS_TEXT), ("ctr", WANTS_A_FACE)]


@pytest.mark.full
def test_a_style_is_cited_by_what_the_result_calls_it(expected):
    shipped, own = open_bundle(), expected[FEED].attributes["visual_style"].label
    other = "collage" if own != "collage" else "studio"
    shutil.copytree(shipped.folder, "mine")
    bundle = seal_bundle(Path("mine"), shipped.preset, shipped.shapes, shipped.percentiles, ("ctr",))
    bundle.record_evidence(
        {
            "ctr": {
                "agreement_on_val": None,
                "drivers": [vars(replace(WANTS_A_FACE, trait=each)) for each in (own, other)],
            }
        }
    )
    with Scorer("mine") as scorer, serving("--model", "mine") as (_, address), Client(address) as client:
        result = scorer.score(FEED, explain=Explain(ocr=False))
        assert client.score(FEED, explain=Explain(ocr=False)) == result
    assert [each.measure for each in result.explanation.advice if each.code == "driver"] == [other]


@pytest.mark.parametrize("runtime", [Settings.runtime, pytest.param("torch-cpu", marks=pytest.mark.full)])
def test_the_fit_measures_what_results_say(runtime, monkeypatch, tmp_path):
    monkeypatch.setattr("adsight_training.fitting.measurements.user_cache_path", lambda *_, **__: tmp_path)
    with Scorer(runtime=runtime) as scorer:
        results = scorer.score_many(EXAMPLES, embedding=True)
    with closing(Measurer(Settings(runtime=runtime))) as measure:
        measured, faults = measure([*EXAMPLES, b"no image"])
    assert [*faults] == [len(EXAMPLES)]
    for result, scores, traits, embedding in zip(results, *measured, strict=False):
        values = dict(zip(TRAITS, traits, strict=True))
        assert scores == pytest.approx([*vars(result.scores).values()], abs=0.01)
        assert embedding == pytest.approx(result.embedding, abs=0.01)
        assert values[result.attributes["visual_style"].label] == 1
        assert values["text_lines"] == sum(each.kind == "text" and each.confidence >= 0.4 for each in result.elements)
