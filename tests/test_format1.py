"""Bundles of release 0.1.0, beside what that release's own code says with them."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageEnhance

from adsight import Explain, Scorer
from adsight.bundle import open_bundle
from adsight.vocabulary import SCORE_RANGES
from adsight_client import Client
from adsight_training.cli import main as adsight_train
from harness import serving
from helpers import EXAMPLES, ROOT, noise, records, run, score_gap
from test_retraining import write_manifest

RELEASE = "9338c0c"
PACKAGES = ("adsight", "client", "export", "training")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE, *PACKAGES], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout's history does not reach {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder


def run_released(release, package, *arguments):
    code = f"import sys, {package}.cli as cli; assert cli.__file__.startswith({str(release)!r}); sys.exit(cli.main())"
    paths = os.pathsep.join(map(str, (release, *(release / package for package in PACKAGES[1:]))))
    finished = run(sys.executable, "-c", code, *arguments, env=os.environ | {"PYTHONPATH": paths})
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.fixture(scope="module")
def fitted(release):
    """That release's default, with a score that it fitted."""
    rows = ["Image,Glow"]
    for number, light in enumerate(np.linspace(0.2, 1.8, 60)):
        ImageEnhance.Brightness(noise(3, 3, number).resize((96, 96))).enhance(light).save(release / f"{number}.png")
        rows.append(f"{number}.png,{light}")
    (release / "glow.csv").write_text("\n".join(rows))
    run_released(
        release, "adsight_training", "fit", release / "glow.csv", "--name", "glow", "--out", release / "fitted"
    )
    return release / "fitted"


@pytest.fixture
def default(release):
    return release / "adsight/bundles/compact"


@pytest.mark.parametrize("stored", ["default", "fitted"])
def test_a_stored_bundle_gives_its_old_results(release, stored, request):
    bundle = request.getfixturevalue(stored)
    old = records(run_released(release, "adsight_client", "score", *EXAMPLES, "--model", bundle, "--explain"))
    with Scorer(bundle) as scorer:
        assert scorer.score(ROOT / "examples/variants/misspelt.webp", explain=True).explanation.defects[0].gates
        new = [scorer.score(path, explain=Explain(ocr=False)).to_dict() for path in EXAMPLES]
    assert len(old[0]["scores"]) == len(SCORE_RANGES) + (stored == "fitted")
    for before, after in zip(old, new, strict=True):
        for field in ("model", "scores", "percentiles", "attributes", "scanpath", "rules", "stages"):
            assert after[field] == before[field]
        assert [each["box"] for each in after["elements"]] == [each["box"] for each in before["elements"]]


def test_a_stored_bundle_is_served_and_runs_on_pytorch(fitted):
    with Scorer(fitted, precision="fp32") as graphs, Scorer(fitted, runtime="torch-cpu") as modules:
        expected = graphs.score_many(EXAMPLES)
        assert max(map(score_gap, modules.score_many(EXAMPLES), expected)) < 0.01
    with serving("--model", fitted, "--precision", "fp32") as (_, address), Client(address) as client:
        assert client.score_many(EXAMPLES) == expected


def test_a_stored_bundle_takes_another_fit(release, fitted):
    options = ["--name", "again", "--value", "Glow", "--model", str(fitted), "--out", "both"]
    assert adsight_train(["fit", str(release / "glow.csv"), *options]) == 0
    assert open_bundle("both").fitted == ("glow", "again")
    with Scorer("both") as both, Scorer(fitted) as one:
        assert both.score(EXAMPLES[0]).fitted["glow"] == one.score(EXAMPLES[0]).fitted["glow"]


def test_a_stored_u_net_is_refused_as_a_start_before_anything_trains(default, capsys):
    write_manifest()
    assert adsight_train(["all", "--data", "ads.jsonl", "--start-from", str(default), "--out", "mine"]) == 2
    assert "holds the saliency of another preset or bundle format" in capsys.readouterr().err
    assert not Path("runs/compact").exists()
