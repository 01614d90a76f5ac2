import json
from pathlib import Path

import pytest
from safetensors.numpy import save_file

from adsight import AdsightError, Scorer
from adsight.bundle import SHIPPED, open_bundle, shipped_presets
from adsight.vocabulary import ATTRIBUTE_LABELS, SCORE_RANGES
from adsight_client import Client
from adsight_export.cli import main as export
from harness import ADSIGHT, serving
from helpers import EXAMPLES, FEED, run


def manifest_of(preset):
    return json.loads((SHIPPED / preset / "bundle.json").read_text())


@pytest.fixture
def copy():
    assert export(["bundle", "compact"]) == 0
    return Path("compact-bundle")


@pytest.fixture
def empty_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


def test_an_unknown_model_lists_the_presets():
    with pytest.raises(AdsightError, match=r"'tiny' is not a preset \(compact, large\)"):
        open_bundle("tiny")


def test_a_copy_is_the_same_model_and_is_never_overwritten(copy, capsys):
    assert open_bundle(copy).id == open_bundle().id
    assert export(["bundle", "compact"]) == 2
    assert "is not empty" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("ssat.onnx", lambda data: data[:-1] + b"x", "does not match its hash"),
        (
            "bundle.json",
            lambda data: data.replace(b'"canvas_side": 384', b'"canvas_side": 320'),
            "does not match its hash",
        ),
        ("bundle.json", lambda data: data.replace(b'"logo",', b'"mascot",'), "does not match its hash"),
        ("bundle.json", lambda data: data.replace(b'"format_version": ', b'"format_version": 9'), "upgrade adsight"),
        ("bundle.json", lambda data: data[:40], "is damaged"),
    ],
)
def test_a_changed_bundle_is_refused(copy, file, change, cause):
    (copy / file).write_bytes(change((copy / file).read_bytes()))
    with pytest.raises(AdsightError, match=cause):
        open_bundle(copy)


@pytest.mark.parametrize("preset", shipped_presets())
def test_every_shipped_output_has_its_evidence(preset):
    outputs = manifest_of(preset)["outputs"]
    assert outputs.keys() == {*SCORE_RANGES, *ATTRIBUTE_LABELS, "heatmap", "elements", "rules"}
    assert all(each["labels"] and each["trained_on"] and each["agreement_on_val"] for each in outputs.values())


def test_large_says_how_to_build_it(empty_data_folder):
    finished = run(ADSIGHT, "score", FEED, "--model", "large")
    assert finished.returncode == 2
    assert "run `adsight-export bundle large`" in finished.stderr


def test_another_encoder_is_refused(empty_data_folder, capsys):
    save_file({}, "model.safetensors")
    assert export(["bundle", "large", "--tower", "."]) == 2
    assert "is not google/siglip2" in capsys.readouterr().err
    with pytest.raises(AdsightError, match="needs its encoder"):
        open_bundle("large")


@pytest.mark.full
def test_large_is_built_from_the_hub_and_serves(empty_data_folder):
    assert export(["bundle", "large"]) == 0
    with Scorer("large") as scorer:
        assert scorer.bundle.content_hash == manifest_of("large")["content_hash"]
        results = scorer.score_many(EXAMPLES)
    assert results[1].attributes["ad_type"].label == "banner"
    with serving("--model", "large") as (_, address), Client(address) as client:
        assert client.score_many(EXAMPLES) == results

    assert export(["engines", "--check", "--model", "large"]) == 0
    assert export(["heads", str(scorer.bundle.folder), "--out", "heads"]) == 0
    assert all(path.read_bytes() == Path("heads", path.name).read_bytes() for path in (SHIPPED / "large").iterdir())
