"""`benchmarks/gpu.py`, rehearsed on the CPU."""

import itertools
import os
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import gpu
from adsight import AdsightError
from adsight.results import Result
from gpu_parts.answers import check_answers
from gpu_parts.trial import Trial
from helpers import EXAMPLES, FEED, ROOT, STORY, run


class Replaying:
    """Gives stored results, but the call numbered `stale` gets the answer before its own."""

    def __init__(self, results, stale=None):
        self.results, self.stale, self.calls, self.last = results, stale, itertools.count(), None
        self.model_id = results[FEED].model

    def score(self, ad, **_) -> Result:
        before, self.last = self.last, self.results[ad]
        return before if next(self.calls) == self.stale else self.last

    def stream(self, ads, **_):
        return map(self.score, ads)


@pytest.fixture(scope="module")
def results(scorer):
    return {ad: scorer.score(ad, heatmap=True) for ad in (FEED, STORY)}


def test_one_answer_that_is_the_previous_ads_fails_the_check(results, capsys):
    check_answers(Replaying(results), Replaying(results), [*results], 400)
    caught = set()
    for stale in range(4, 16):
        capsys.readouterr()
        try:
            check_answers(Replaying(results, stale), Replaying(results), [*results], 400)
        except AdsightError:
            caught |= {line.split()[1] for line in capsys.readouterr().out.splitlines() if "worst 0.00%" not in line}
    assert caught == {"alternating", "concurrent"}


def test_scores_that_are_steadily_wrong_fail_the_check(results):
    swapped = dict(zip(results, reversed(results.values()), strict=True))
    with pytest.raises(AdsightError, match="the limits are"):
        check_answers(Replaying(swapped), Replaying(results), [*results], 2)


def hang(_):
    os.read(os.pipe()[0], 1)


@pytest.mark.full
def test_a_part_that_hangs_or_fails_is_an_outcome():
    trial = Trial(EXAMPLES, "no such model", 1, rehearsal=True)
    assert gpu.run_apart(f"{__name__}:hang", trial, 5).startswith("out of time")
    assert gpu.run_apart(gpu.PARTS["nvjpeg"].function, trial, 200) == "failed with status 1"


def link_with_dependencies(name, folder, extras=("",)):
    installed = distribution(name)
    for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__", *os.listdir(folder)}:
        (folder / top).symlink_to(installed.locate_file(top))
    for each in map(Requirement, installed.requires or ()):
        if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in extras):
            link_with_dependencies(each.name, folder, ("", *each.extras))


def check_with_only(packages, *options):
    (site := Path("site").resolve()).mkdir()
    for package in packages:
        link_with_dependencies(package, site)
    return run(
        sys.executable, "-S", ROOT / "benchmarks/gpu.py", ROOT / "examples/ads", *options, env={"PYTHONPATH": str(site)}
    )


def test_beside_only_numpy_and_pillow_each_part_says_what_it_lacks_and_the_check_does_not_pass():
    """If adsight gains a dependency that it imports at once, `gpu_parts.imports` must stand in for it."""
    finished = check_with_only(["numpy", "pillow"])
    rows = [line for line in finished.stdout.splitlines() if "| not run: it needs" in line and "a GPU" in line]
    assert (finished.returncode, finished.stderr, len(rows)) == (1, "", len(gpu.PARTS))


@pytest.mark.full
def test_it_runs_where_there_is_only_torchvision_and_what_that_needs():
    finished = check_with_only(["torchvision"], "--rehearse", "--seconds=0.1")
    assert finished.returncode == 0, finished.stderr
    assert "| nvjpeg | passed |\n| graphs | passed |\n| torch | not run: it needs onnx," in finished.stdout


@pytest.mark.full
def test_the_parts_that_score_rehearse_on_the_cpu(server, capfd):
    options = ["--rehearse", "--seconds=1", f"--server={server.address}", "--parts", "torch", "eager", "serve"]
    assert gpu.main([str(FEED), str(STORY), *options]) == 0
    printed = capfd.readouterr().out
    assert "| torch | passed |\n| eager | passed |\n| serve | passed |" in printed
    assert "`torch-cpu`, fp32" in printed
    assert printed.count(" in eager PyTorch, FP32") == printed.count(" concurrent ads: ") == 2
