"""From a user's manifest to a served bundle."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from adsight import Scorer, ScoringError
from adsight.bundle import open_bundle
from adsight.networks import presets
from adsight.vocabulary import RULES
from adsight_client import Client
from adsight_client.cli import main as adsight
from adsight_export.cli import main as export
from adsight_training.cli import main as adsight_train
from harness import serving
from helpers import EXAMPLES, FEED

QUICKLY = ["--data", "ads.jsonl", "--steps", "2", "--batch-size", "4"]
ADS, HELD_OUT = 20, 12


def write_manifest(**more_labels):
    """Labels like the paper's. The val file is damaged, so that training fails if it reads one."""
    rng, rows = np.random.default_rng(0), []
    Image.radial_gradient("L").save("gaze.png")
    for number in range(ADS):
        Image.open(EXAMPLES[number % 4]).reduce(2).rotate(number).save(f"{number}.png")
        boxes = {"logo": [0.05, 0.05, 0.4, 0.2], "text": [0.05, 0.3, 0.5, 0.5]}
        rows.append(
            {
                "file": f"{number}.png",
                "industry": "finance" if number < 3 else "fmcg",
                "attention_capture": rng.random(),
                "memory": 5 * rng.random(),
                "conversion_intent": 5 * rng.random(),
                "ad_type": ("poster", "banner")[number % 2],
                "visual_style": "studio",
                "gaze_map": "gaze.png",
                "elements": [{"kind": kind, "box": box} for kind, box in boxes.items()] if number != 1 else None,
                **{name: label(number) for name, label in more_labels.items()},
            }
        )
    Path("val.png").write_text("damaged")
    Path("ads.jsonl").write_text("\n".join(map(json.dumps, [*rows, {**rows[0], "file": "val.png", "split": "val"}])))


@pytest.mark.full
@pytest.mark.timeout(900)
def test_one_command_trains_the_papers_networks_and_the_bundle_serves(monkeypatch, capsys):
    shapes = replace(presets.PAPER.shapes, canvas_side=128, map_side=64, feature_side=2, embedding_size=128)
    tiny = replace(presets.PAPER, shapes=shapes, encoder="resnet18.a1_in1k", decoder_width=64, ssat_layers=1)
    monkeypatch.setitem(presets.PRESETS, "paper", tiny)
    write_manifest()
    assert adsight_train(["all", "--preset", "paper", *QUICKLY, "--out", "mine"]) == 0

    with Scorer("mine") as scorer, serving("--model", "mine") as (_, address), Client(address) as client:
        result = scorer.score(FEED, explain=True)
        assert client.score(FEED, explain=True).to_dict() == result.to_dict()
    assert result.model == open_bundle("mine").id
    assert 0 <= result.scores.memory <= 5
    assert math.isnan(result.scores.aesthetic)
    assert result.to_dict()["scores"]["aesthetic"] is result.to_dict()["percentiles"]["aesthetic"] is None
    assert [name for name, rule in result.explanation.rules.items() if rule.passed is not None] == ["image_fidelity"]
    assert export(["engines", "--check", "--model", "mine"]) == 0
    with Scorer("mine", runtime="torch-cpu") as scorer:
        assert scorer.score(FEED).scores.memory == pytest.approx(result.scores.memory, abs=0.2)
    assert adsight(["report", str(FEED), "--model", "mine"]) == 0
    assert adsight(["rank", str(FEED), "--model", "mine", "--by", "aesthetic"]) == 2
    assert "has no score aesthetic" in capsys.readouterr().err


@pytest.mark.full
@pytest.mark.timeout(900)
def test_compact_is_distilled_trained_exported_calibrated_and_evaluated(capsys):
    write_manifest(aesthetic=lambda number: 1 + number % 5, failed_rules=lambda number: RULES[: number % 2])
    assert adsight_train(["detector", *QUICKLY, "--start-from", "compact"]) == 0
    for network in ("encoder", "saliency", "ssat"):
        assert adsight_train([network, *QUICKLY]) == 0
    assert export(["bundle", "compact", "--weights", "runs/compact", "--out", "mine"]) == 0
    with Scorer("mine") as scorer, pytest.raises(ScoringError, match="run `adsight-train calibrate`"):
        scorer.score(FEED, explain=True)
    assert adsight_train(["calibrate", "--data", "ads.jsonl", "--model", "mine"]) == 0

    shutil.copy(FEED, "val.png")
    capsys.readouterr()
    assert adsight_train(["evaluate", "--data", "ads.jsonl", "--model", "mine", "--record", "--pictures", "seen"]) == 0
    assert json.loads(capsys.readouterr().out)["model"] == open_bundle("mine").id != open_bundle().id
    recorded = json.loads(Path("mine/bundle.json").read_text())["outputs"]
    assert recorded["heatmap"]["agreement_on_val"]["images"] == 1
    assert recorded["memory"]["trained_on"].keys() == {"manifest"}
    assert json.loads(Path("mine/evaluation.json").read_text())["heatmap"] == recorded["heatmap"]["agreement_on_val"]
    assert Image.open("seen/00-val.png").width > 4 * 384

    assert adsight_train(["ablate", *QUICKLY]) == 0
    assert len(json.loads(capsys.readouterr().out)) == 7
    assert adsight_train(["cross-validate", *QUICKLY]) == 0
    assert json.loads(capsys.readouterr().out)["manifest"]["aesthetic"]["images"] == ADS


def test_a_finished_run_is_not_passed_off_as_that_of_other_data_or_another_detector(capsys):
    write_manifest(gaze_map=lambda number: "gaze.png" if number in (0, HELD_OUT) else None)
    assert adsight_train(["detector", *QUICKLY]) == 0
    assert adsight_train(["saliency", *QUICKLY]) == 0
    trained = Path("runs/compact/detector.safetensors").read_bytes()
    assert adsight_train(["saliency", *QUICKLY, "--detector", "compact"]) == 2
    assert "was made with other detector weights" in capsys.readouterr().err
    Image.open("3.png").rotate(90).save("3.png")
    assert adsight_train(["all", *QUICKLY, "--out", "mine"]) == 2
    assert "was made with other data" in capsys.readouterr().err
    assert not Path("mine").exists()
    assert Path("runs/compact/detector.safetensors").read_bytes() == trained


@pytest.mark.parametrize("model", [[], ["--model", "large"], ["--model", str(open_bundle().folder)]])
@pytest.mark.parametrize("command", [["evaluate", "--record"], ["calibrate"]])
def test_an_installed_bundle_is_never_changed(command, model, capsys):
    assert adsight_train([*command, "--data", "ads.jsonl", *model]) == 2
    assert "is an installed one" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "labels", "cause"),
    [
        (["ssat"], {}, "run `adsight-train detector` first"),
        (["all", "--out", "mine"], {"visual_style": lambda _: None}, "no training image has a label for visual_style"),
        (["all", "--out", "mine"], {"gaze_map": lambda _: None}, "0 training images have gaze"),
        (["all", "--out", "."], {}, "is not empty"),
        (["encoder", "--preset", "large"], {}, "only compact's is made"),
    ],
)
def test_what_is_lacking_is_said_before_anything_trains(command, labels, cause, capsys):
    write_manifest(**labels)
    assert adsight_train([*command, *QUICKLY]) == 2
    assert cause in capsys.readouterr().err
    assert not [*Path().rglob("*.checkpoint")]
