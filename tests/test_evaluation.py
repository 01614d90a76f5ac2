import json

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from adsight.bundle import SHIPPED
from adsight_training.data.boxes import Boxes
from adsight_training.data.examples import in_split
from adsight_training.data.manifest import load_examples, product_pictures
from adsight_training.evaluation.bootstrap import mean, summary
from adsight_training.evaluation.metrics import Matches, auc_within, gaze_measures, pearson, rmse, spearman
from adsight_training.evaluation.scanpaths import scan_match
from adsight_training.evaluation.whole import evaluate
from helpers import DATA, needs_data


def test_correlations():
    assert pearson([1, 1, 1], [1, 2, 3]) == 0
    assert pearson([1, 2, 3], [1, 2, 9]) == pytest.approx(np.corrcoef([1, 2, 3], [1, 2, 9])[0, 1])
    assert spearman([[1, 2, 3], [3, 2, 1]], [1, 2, 9]) == pytest.approx([1, -1])
    assert rmse(np.array([0, 0]), np.array([1, 7])) == 5


def test_auc_counts_only_pairs_from_one_source():
    chances, failed = np.random.default_rng(0).random((2, 50)).round(1)
    assert auc_within(chances, failed > 0.6, np.zeros(50)) == pytest.approx(roc_auc_score(failed > 0.6, chances))
    sources, failed = np.array([0, 0, 0, 1, 1, 1]), np.array([0, 0, 1, 0, 1, 1])
    assert auc_within(sources, failed, sources) == 0.5


def test_gaze_measures_of_a_perfect_and_of_an_even_map():
    quarter = np.zeros((256, 256), np.float32)
    quarter[:128, 128:] = 1
    measured, fixations = Image.fromarray(quarter), np.float32([[0.75, 0.25]])
    perfect = {"cc": 1, "kld": 0, "sim": 1, "nss": 3**0.5, "auc": 0.875}
    even = {"cc": 0, "kld": np.log(4), "sim": 0.25, "nss": 0, "auc": 0.5}
    assert gaze_measures(quarter, measured, fixations) == pytest.approx(perfect, abs=1e-3)
    assert gaze_measures(np.ones_like(quarter), measured, fixations) == pytest.approx(even, abs=1e-3)


@pytest.mark.parametrize(
    ("found", "precision", "f1"),
    [
        ([], 0, 0),
        ([(0, 0.9), (1, 0.8)], 1, 1),
        ([(0, 0.9), (0, 0.8), (1, 0.7)], (1 + 2 / 3) / 2, 0.8),
        ([(2, 0.9), (0, 0.8)], 0.25, 0.5),
    ],
)
def test_average_precision_and_f1(found, precision, f1):
    places = [(0, 0, 0.2, 0.2), (0.4, 0.4, 0.6, 0.6), (0.8, 0.8, 1, 1)]
    rows = np.float32([(*places[place], confidence, 1) for place, confidence in found]).reshape(-1, 6)
    matches = Matches.of("logo", [rows, rows[:0]], [Boxes.of(places[:2], [1, 1])] * 2)
    first_image_twice = np.array([2, 0])
    assert (matches.average_precision(first_image_twice), matches.f1(first_image_twice)) == pytest.approx(
        (precision, f1)
    )
    assert matches.average_precision() == pytest.approx(precision / 2)


def test_scan_match_minds_the_order():
    path = np.array([(0.1, 0.1), (0.9, 0.1), (0.5, 0.9)])
    assert [scan_match(path, other) for other in (path, path[::-1], path[:2])] == pytest.approx([1, 1 / 3, 2 / 3])


def test_an_interval_is_as_wide_as_theory_says():
    low, high = summary(np.random.default_rng(0).normal(size=(400, 1)).tolist(), mean=mean)["mean_interval"]
    assert high - low == pytest.approx(2 * 1.96 / 20, rel=0.1)


@pytest.fixture(scope="module")
def figures(scorer, tmp_path_factory):
    examples = load_examples(DATA)
    ads = [example for example in in_split(examples, "val") if example.is_ad]
    return evaluate(scorer, ads, in_split(examples, "train"), product_pictures(DATA), tmp_path_factory.mktemp("cache"))


@needs_data
@pytest.mark.full
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("output", "measure", "floor"),
    [("heatmap", "cc", 0.78), ("conversion_intent", "srcc", 0.55), ("elements", "mean_f1", 0.68)],
)
def test_the_shipped_bundle_meets_its_floors_and_its_recorded_figures(figures, output, measure, floor):
    recorded = json.loads((SHIPPED / "compact/bundle.json").read_text())["outputs"]
    assert figures[output][measure] == pytest.approx(recorded[output]["agreement_on_val"][measure], abs=0.02)
    assert figures[output][measure] >= max(floor, figures[output]["baseline"][measure])


@needs_data
@pytest.mark.full
@pytest.mark.timeout(1200)
def test_figures_come_by_kind_and_by_group(figures):
    assert figures["elements"]["by_kind"]["product"]["ap50"] > 0.3
    assert figures["groups"]["source: web_ads"]["conversion_intent"] == figures["conversion_intent"]
