"""`--out`: a job can be stopped anywhere, and the same command finishes it."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from adsight import Ad
from adsight_client.result_file import ResultFile
from harness import ADSIGHT
from helpers import FEED, LEADERBOARD, RECTANGLE, records, run, wait_until

AWKWARD_NAMES = ["=a.png", 'b,"\n".png', os.fsdecode(b"c\xff.png")]


@pytest.fixture(params=["scores.jsonl", "scores.csv"])
def out(request):
    Path("ads").mkdir()
    for name in AWKWARD_NAMES:
        shutil.copy(LEADERBOARD, Path("ads", name))
    Path("ads/broken.png").write_text("broken")
    return Path(request.param)


def opened(path, model="m"):
    return ResultFile(path, model, (), None, overwrite=False, mix_models=False, with_heatmaps=False)


def test_a_finished_job_is_left_as_it_is(score, out):
    assert score("ads", "--out", out) == (1, "", "3 scored, 1 failed\n")
    finished = out.read_bytes()
    assert score("./ads/", "--out", out) == (1, "", "1 failed, 3 scored earlier\n")
    assert out.read_bytes() == finished


def test_a_file_cut_anywhere_is_completed(scorer, out):
    ads = [Ad(path) for path in [*sorted(Path("ads").iterdir()), Path("ads/broken.png")]]
    ads.append(ads[0])
    outcomes = scorer.score_many(ads)

    def finish():
        with opened(out, scorer.model_id) as results:
            for ad, outcome in zip(ads, outcomes, strict=True):
                if not results.claim_score(ad):
                    results.write(outcome.to_dict())
        return out.read_bytes()

    whole = finish()
    around_line_ends = [index + step for index, byte in enumerate(whole) if byte == ord("\n") for step in range(-4, 14)]
    for length in [*range(0, len(whole), 37), *around_line_ends]:
        out.write_bytes(whole[:length])
        assert finish() == whole, length


def test_a_mended_ad_loses_its_error(score, out):
    score("ads", "--out", out)
    shutil.copy(RECTANGLE, "ads/broken.png")
    assert score("ads", "--out", out) == (0, "", "1 scored, 3 scored earlier\n")
    score("ads", "--out", fresh := out.with_stem("fresh"))
    assert sorted(out.read_bytes().splitlines()) == sorted(fresh.read_bytes().splitlines())


def test_a_changed_ad_is_scored_again_and_its_old_score_stays(score, out):
    score("ads", "--out", out)
    before = out.read_bytes()
    shutil.copy(FEED, "ads/=a.png")
    assert score("ads", "--out", out)[2] == "1 scored, 1 failed, 2 scored earlier\n"
    assert out.read_bytes().startswith(before)


@pytest.mark.parametrize("content", ["campaign,clicks\na,1\n", "x", '{"file": "a.png"}', '{"file": "a", "error": 1}\n'])
def test_a_file_of_something_else_is_kept(score, out, content):
    out.write_text(content)
    status, _, err = score("ads", "--out", out)
    assert (status, out.read_text()) == (2, content)
    assert "--overwrite" in err
    assert score("ads", "--out", out, "--overwrite")[2] == "3 scored, 1 failed\n"


def test_models_are_mixed_only_when_asked(score, out, other_bundle):
    run(ADSIGHT, "score", FEED, "--out", out, "--model", other_bundle.folder)
    before = out.read_bytes()
    status, _, err = score("ads", "--out", out)
    assert (status, out.read_bytes()) == (2, before)
    assert f"is for model {other_bundle.id}" in err
    assert score("ads", "--out", out, "--mix-models")[0] == 1


def test_heatmaps_cannot_be_added_to_scores_that_lack_them(score, out):
    score("ads", "--out", out)
    assert "was scored without --heatmaps" in score("ads", "--out", out, "--heatmaps", "maps")[2]


def test_two_jobs_cannot_share_a_file(score, out):
    with opened(out):
        assert "another job is writing" in score("ads", "--out", out)[2]


def test_a_job_survives_a_full_disk_and_three_kills(server):
    names = [shutil.copy(RECTANGLE, f"{number:03}.png") for number in range(200)]
    out = Path("scores.jsonl")
    command = [ADSIGHT, "score", *names, "--out", out, "--server", server.address]

    full = run(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)))
    assert (full.returncode, out.stat().st_size) == (2, 5000)
    assert "Traceback" not in full.stderr
    for lines in (30, 60, 90):
        with subprocess.Popen(command) as job:
            wait_until(lambda lines=lines: out.read_text().count("\n") >= lines)
            job.kill()
    assert run(*command).returncode == 0
    assert [record["file"] for record in records(out.read_text())] == names
