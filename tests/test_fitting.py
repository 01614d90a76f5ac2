import csv
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from adsight import Explain, Scorer
from adsight.bundle import open_bundle
from adsight.steps.preprocess import Preprocessor
from adsight_client import Client
from adsight_client.cli import main as adsight
from adsight_training.cli import main as adsight_train
from adsight_training.evaluation.metrics import spearman
from adsight_training.fitting.folds import make_folds
from adsight_training.fitting.head import fit_head
from adsight_training.fitting.outcomes import Outcomes
from adsight_training.fitting.validation import validate
from harness import serving
from helpers import FEED, records, run

ADS, UNSEEN = 160, 30
WITHOUT_TORCH = "import sys; from adsight_training.cli import main; sys.exit(main() or 'torch' in sys.modules)"


def simulated(count, seed=0, trials=3000):
    """Clicks that follow the first feature, and the campaign."""
    rng = np.random.default_rng(seed)
    embeddings, groups = rng.normal(size=(count, 32)).astype(np.float32), np.arange(count) // 10
    rates = 0.01 * np.exp(0.4 * embeddings[:, 0] + rng.normal(0, 0.4, count)[groups])
    trials = np.broadcast_to(trials, count)
    values = rng.binomial(trials, rates) / trials
    return Outcomes(np.arange(count), values, trials.astype(float), groups, np.full(count, np.nan), True), embeddings


def validation_on(outcomes, embeddings):
    return validate(outcomes, embeddings[:, -6:], embeddings, make_folds(outcomes, embeddings))


def test_a_cause_is_recovered_and_intervals_cover_new_outcomes():
    (outcomes, embeddings), (new, new_embeddings) = simulated(1000), simulated(1000, seed=1)
    validation, predicted = (
        validation_on(outcomes, embeddings),
        fit_head(outcomes, embeddings, outcomes.groups)(new_embeddings),
    )
    assert validation.beats_chance
    assert validation.figures["fit"]["srcc_within_groups"].low > validation.figures["fit"]["srcc"].value
    assert spearman(predicted, new_embeddings[:, 0]) > 0.95
    assert predicted.mean() == pytest.approx(new.values.mean(), rel=0.15)
    assert (
        0.85
        < np.mean((validation.misses[0] * predicted <= new.values) & (new.values <= validation.misses[1] * predicted))
        < 0.95
    )


def test_shuffled_outcomes_are_refused():
    outcomes, embeddings = simulated(120)
    shuffles = (
        replace(outcomes, values=np.random.default_rng(seed).permutation(outcomes.values)) for seed in range(30)
    )
    assert sum(validation_on(each, embeddings).beats_chance for each in shuffles) <= 3


def test_ads_with_few_trials_count_for_little():
    outcomes, embeddings = simulated(400, trials=np.tile([10_000, 2], 200))
    outcomes.values[1::2] = embeddings[1::2, 1] > 0
    weight = fit_head(outcomes, embeddings, outcomes.groups).weight
    assert weight[0] > 3 * abs(weight[1])


def test_near_duplicates_and_groups_are_tested_together_and_dates_pick_the_latest():
    outcomes, embeddings = simulated(200)
    embeddings[199] = embeddings[100] + 0.01
    for tested in make_folds(outcomes, embeddings).tests:
        assert tested[199] == tested[100]
        assert not set(outcomes.groups[tested]) & set(outcomes.groups[~tested])
    (latest,) = make_folds(replace(outcomes, first_days=np.arange(200.0)), embeddings).tests
    assert np.flatnonzero(latest).tolist() == [*range(130, 190)]
    assert "groups are too few" in make_folds(replace(outcomes, groups=np.arange(200) % 2), embeddings).method


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Drawn ads whose clicks rise with their brightness, and a table of all but the last few."""
    folder, rng, rows = tmp_path_factory.mktemp("export"), np.random.default_rng(0), []
    brightness = rng.uniform(0.2, 1, ADS + UNSEEN)
    for number, light in enumerate(brightness):
        image = Image.fromarray(rng.integers(128, 256, (*rng.integers(2, 9, 2), 3), dtype=np.uint8)).resize(
            tuple(rng.integers(200, 400, 2))
        )
        for _ in range(rng.integers(8)):
            ImageDraw.Draw(image).regular_polygon(
                (*rng.uniform(0, 300, 2), rng.uniform(10, 80)),
                int(rng.integers(3, 8)),
                fill=tuple(rng.integers(256, size=3)),
            )
        ImageEnhance.Brightness(image).enhance(light).save(folder / f"{number}.jpg")
        rows.append(
            f"{number}.jpg,{rng.binomial(50_000, 0.001 * np.exp(2 * light))},50000,{1e6 * (light - 0.5)},{rng.random()}"
        )
    (folder / "broken.jpg").write_text("no image")
    (folder / "results.csv").write_text(
        "\n".join(["Image,Clicks,Impressions,Profit,Luck", *rows[:ADS], "broken.jpg,1,9,1,1", "gone.jpg,1,9,1,1"])
    )
    return folder / "results.csv", [folder / f"{ADS + number}.jpg" for number in range(UNSEEN)], brightness[ADS:]


def test_a_fitted_score_appears_everywhere(export, scorer, capfd):
    table, unseen, brightness = export
    finished = run(sys.executable, "-c", WITHOUT_TORCH, "fit", table, "--name", "ctr", "--out", "mine")
    assert finished.returncode == 0, finished.stderr
    assert "no image for 'gone.jpg'" in finished.stderr
    assert "broken.jpg: not a whole JPEG" in finished.stderr
    assert f"Left out 2 of {ADS + 2} rows (under 0.1% of trials)." in finished.stdout
    assert Image.open("mine/ctr.png").format == Image.open("mine/ctr-drivers.png").format == "PNG"
    assert re.search(r"^1\. \d+% higher ctr \(\d+% to \d+%\) with a lighter picture", finished.stdout, re.MULTILINE)
    assert "associations, not proven causes" in finished.stdout
    assert open_bundle().id == scorer.model_id
    assert adsight_train(["fit", str(table), "--name", "profit", "--model", "mine", "--out", "both"]) == 0

    with Scorer("both") as fitted, serving("--model", "both") as (_, address), Client(address) as client:
        results = fitted.score_many(unseen)
        assert client.score_many(unseen) == results
        extremes = [unseen[brightness.argmin()], unseen[brightness.argmax()]]
        dark, light = explained = fitted.score_many(extremes, explain=Explain(ocr=False))
        assert client.score_many(extremes, explain=Explain(ocr=False)) == explained
    usual = scorer.score(extremes[0], explain=Explain(ocr=False)).explanation.advice
    assert dark.explanation.advice[: len(usual)] == usual
    cited = dark.explanation.advice[len(usual)]
    assert (cited.code, cited.measure, "higher profit" in cited.message) == ("driver", "brightness", True)
    assert "brightness" not in [each.measure for each in light.explanation.advice]
    assert results[0].scores == scorer.score(unseen[0]).scores
    for name, truth in (("ctr", 0.001 * np.exp(2 * brightness)), ("profit", 1e6 * (brightness - 0.5))):
        predictions = [result.fitted[name] for result in results]
        assert spearman([each.value for each in predictions], truth) > 0.6
        assert np.mean([each.low < value < each.high for each, value in zip(predictions, truth, strict=True)]) > 0.7

    capfd.readouterr()
    job = [*map(str, unseen[:3]), "--model", "mine"]
    adsight(["rank", *job])
    assert all(each["score"] == each["scores"]["ctr"] for each in records(capfd.readouterr().out))
    assert adsight(["score", *job, "--out", "out.csv"]) == adsight(["score", *job, "--out", "out.csv"]) == 0
    rows = [*csv.DictReader(Path("out.csv").read_text().splitlines())]
    assert [float(row["ctr_high"]) for row in rows] == [result.fitted["ctr"].high for result in results[:3]]
    assert adsight(["report", *job]) == 0
    assert Path("report.html").read_text().count("90% interval") == 3


def test_luck_gets_no_bundle_and_a_second_fit_scores_nothing(export, capsys, monkeypatch):
    arguments = ["fit", str(export[0]), "--name", "luck", "--out", "mine"]
    assert adsight_train(arguments) == 1
    assert re.search("No drivers: none of .*\nThe fit is no better than chance", capsys.readouterr().out)
    scored, preprocess = [], Preprocessor.__call__
    monkeypatch.setattr(
        Preprocessor, "__call__", lambda self, inputs: scored.append(inputs["image"].item()) or preprocess(self, inputs)
    )
    assert adsight_train(arguments) == 1
    assert (scored, Path("mine").exists()) == ([b"no image"], False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--name", "memory", "--out", "mine"], "already use the name"),
        (["--name", "=1+1", "--out", "mine"], "--name must be"),
        (["--name", "ctr", "--out", "."], "is not empty"),
        (["--name", "ctr", "--out", str(open_bundle().folder / "inside")], "never changed"),
        (["--name", "ctr", "--out", "mine"], "1 ads have an image and an outcome; fitting takes 30"),
    ],
)
def test_a_wrong_call_is_refused(options, cause, capsys):
    Path("results.csv").write_text(f"image,value\n{FEED},1\n")
    assert adsight_train(["fit", "results.csv", *options]) == 2
    assert cause in capsys.readouterr().err
