"""`--out`: a job can be stopped anywhere, and the same command finishes it."""

import csv
import io
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from adsight import Ad, AdsightError, Failure
from adsight.errors import ErrorCode
from adsight_client.cli import main
from adsight_client.result_file import ResultFile
from harness import ADSIGHT
from helpers import FEED, LEADERBOARD, RECTANGLE, ROOT, records, run, run_on_a_full_disk, wait_until

AWKWARD_NAMES = ["=a.png", 'b,"\n".png', os.fsdecode(b"c\xff.png")]


@pytest.fixture(params=["scores.jsonl", "scores.csv"])
def out(request):
    Path("ads").mkdir()
    for name in AWKWARD_NAMES:
        shutil.copy(LEADERBOARD, Path("ads", name))
    Path("ads/broken.png").write_text("broken")
    return Path(request.param)


def opened(path, model="m"):
    return ResultFile(path, model, (), None, lambda _: "int8")


def rows_of(path):
    text = path.read_bytes().decode("utf-8-sig", "surrogateescape")
    rows = records(text) if path.suffix == ".jsonl" else csv.DictReader(io.StringIO(text, newline=""))
    return sorted(rows, key=lambda row: (row["file"], row.get("id", "")))


def in_process(capfd, *arguments):
    main(["score", *map(str, arguments)])
    return capfd.readouterr().err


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


def test_a_replaced_and_restored_ad_has_one_current_row(score, out):
    score("ads", "--out", out)
    original = rows_of(out)
    shutil.copy(FEED, "ads/=a.png")
    assert score("ads", "--out", out)[2] == "1 scored, 1 failed, 2 scored earlier\n"
    score("ads", "--out", fresh := out.with_stem("fresh"))
    assert rows_of(out) == rows_of(fresh) != original
    Path("ads/=a.png").write_text("spoilt")
    score("ads", "--out", out)
    assert len(rows_of(out)) == len(original)
    shutil.copy(LEADERBOARD, "ads/=a.png")
    score("ads", "--out", out)
    assert rows_of(out) == original


def test_what_a_killed_job_added_is_dropped_once_it_is_outdated(score, scorer, out):
    score("ads", "--out", out)
    original = out.read_bytes()

    def killed():
        with opened(out, scorer.model_id) as results:
            results.write(scorer.score(FEED).to_dict() | {"file": "ads/=a.png"})
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        killed()
    assert len(rows_of(out)) == 5
    assert score("ads", "--out", out)[2] == "1 failed, 3 scored earlier\n"
    assert out.read_bytes() == original


@pytest.mark.parametrize("code", [ErrorCode.UNREADABLE_FILE, ErrorCode.UNAVAILABLE])
def test_no_score_is_lost_to_an_outage_or_to_a_job_on_other_ads(score, scorer, out, code):
    score("ads", "--out", out)
    original = out.read_bytes()
    with opened(out, scorer.model_id) as results:
        results.write(Failure("ads/=a.png", None, code, "gone").to_dict())
    assert score("ads", "--out", out)[2] == "1 failed, 3 scored earlier\n"
    assert out.read_bytes() == original
    score(FEED, "--out", out)
    assert out.read_bytes().startswith(original)


def test_a_changed_precision_or_placement_is_scored_again(score, out, capfd):
    Path("ads.jsonl").write_text(
        '{"file": "ads/=a.png", "placement": "meta-feed"}\n{"file": "ads/=a.png", "placement": "meta-reels"}'
    )
    Path("mine.toml").write_text("[meta-feed]\nsizes = [[728, 90]]")
    assert score("ads.jsonl", "--out", out)[2] == "2 scored\n"
    original = rows_of(out)
    assert in_process(capfd, "ads.jsonl", "--out", out, "--placements", "mine.toml") == "1 scored, 1 scored earlier\n"
    assert score("ads.jsonl", "--out", out)[2] == "1 scored, 1 scored earlier\n"
    assert in_process(capfd, "ads.jsonl", "--out", out, "--precision", "fp32") == "2 scored\n"
    assert [row["scored_with"][:5] for row in rows_of(out)] == ["fp32 "] * 2
    assert score("ads.jsonl", "--out", out)[2] == "2 scored\n"
    assert rows_of(out) == original


@pytest.mark.parametrize("name", ["scores.jsonl", "scores.csv", "scores.parquet"])
def test_ads_with_a_brief_and_without_share_a_file(score, name):
    lines = [{"file": str(LEADERBOARD)}, {"file": str(RECTANGLE), "brief": {"require": ["cta"]}}]
    Path("ads.jsonl").write_text("\n".join(map(json.dumps, lines)))
    job = ("ads.jsonl", "--out", name, "--no-ocr")
    assert [score(*job)[2], score(*job)[2]] == ["2 scored\n", "2 scored earlier\n"]
    assert score(LEADERBOARD, "--out", name)[2] == "1 scored earlier\n"
    assert "it was scored without --explain" in score(*job, "--explain")[2]
    lines[1]["brief"] = {"require": ["logo"]}
    Path("ads.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert score(*job)[2] == "1 scored, 1 scored earlier\n"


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


def test_an_ad_is_not_done_without_its_own_heatmap(score, out):
    job = ("ads", "--out", out, "--heatmaps", "maps")
    score("ads", "--out", out)
    assert score(*job)[2] == "3 scored, 1 failed\n"
    finished, heatmap = rows_of(out), Path("maps/=a.png").read_bytes()
    Path("maps/=a.png").unlink()
    assert score(*job)[2] == "1 scored, 1 failed, 2 scored earlier\n"
    score("ads/=a.png", "--heatmaps", "maps", "--saliency", "itti-koch")
    assert score(*job)[2] == "1 scored, 1 failed, 2 scored earlier\n"
    assert (rows_of(out), Path("maps/=a.png").read_bytes()) == (finished, heatmap)
    assert score(*job[:-1], "elsewhere")[2] == "3 scored, 1 failed\n"


def saved_again(path, ad_id="", encoding="utf-8", title="", footer=" ", **dialect):
    """As a spreadsheet does it: sorted, with its own spelling of truth, and with an empty row."""
    header, *rows = csv.reader(io.StringIO(path.read_bytes().decode(), newline=""))
    rows = [[row[0], ad_id, *("FALSE" if cell == "False" else cell for cell in row[2:])] for row in reversed(rows)]
    csv.writer(text := io.StringIO(), **dialect).writerows([header, *rows, [footer] + [""] * len(header[1:])])
    path.write_bytes((title + text.getvalue()).encode(encoding))


@pytest.fixture
def sheet(score):
    shutil.copy(RECTANGLE, "é.png")
    score("é.png", LEADERBOARD, "--out", "sheet.csv")
    return Path("sheet.csv")


@pytest.mark.parametrize("how", [{"encoding": "utf-8-sig"}, {"lineterminator": "\n"}, {"quoting": csv.QUOTE_ALL}])
def test_a_csv_that_a_spreadsheet_left_intact_resumes(score, sheet, how):
    saved_again(sheet, **how)
    shutil.copy(FEED, "é.png")
    assert score("é.png", LEADERBOARD, "--out", sheet)[2] == "1 scored, 1 scored earlier\n"
    assert [row["width"] for row in rows_of(sheet) if row["file"]] == ["728", "1080"]


@pytest.mark.parametrize(
    "how",
    [
        {"delimiter": ";"},
        {"delimiter": "\t", "encoding": "utf-16"},
        {"encoding": "cp1252"},
        {"lineterminator": "\r"},
        {"title": "Spring scores\r\n"},
        {"footer": "Total"},
        {"ad_id": "1.2021E+17"},
    ],
    ids=str,
)
def test_a_csv_that_a_spreadsheet_changed_is_kept_and_the_cause_is_named(score, sheet, how):
    saved_again(sheet, **how)
    before = sheet.read_bytes()
    status, _, err = score("é.png", "--out", sheet)
    assert (status, sheet.read_bytes()) == (2, before)
    assert "a spreadsheet or an editor has saved it again" in err


def test_other_fitted_scores_are_named_as_the_cause(sheet):
    with pytest.raises(AdsightError, match="a model with other fitted scores"):
        ResultFile(sheet, "m", ("ctr",), None, str)


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_files_of_the_first_release_resume(score, suffix):
    shutil.copytree(ROOT / "tests/released", ".", dirs_exist_ok=True)
    out = Path(f"scores.{suffix}")
    job, released = ("ads", "ads.jsonl", "--out", out, "--mix-models"), rows_of(out)
    assert score(*job) == (1, "", "1 scored, 1 failed, 3 scored earlier\n")
    for old, new in zip(released, rows_of(out), strict=True):
        if old["file"] == "ads/animated.gif":
            assert (str(new["first_frame_only"]), int(new["frame_number"])) == ("True", 2)
        else:
            assert [*new.items()][: len(old)] == [*old.items()]
    finished = out.read_bytes()
    assert (score(*job)[2], out.read_bytes()) == ("1 failed, 4 scored earlier\n", finished)

    explained = ("--out", f"explained.{suffix}", "--explain", "--heatmaps", "maps", "--mix-models")
    # That release read no text unless it was asked to.
    assert score("ads/still.png", "ads/animated.gif", *explained, "--no-ocr") == (0, "", "1 scored, 1 scored earlier\n")
    assert score("ads/still.png", *explained) == (0, "", "1 scored\n")
    assert [row["file"] for row in rows_of(Path(f"explained.{suffix}"))] == ["ads/animated.gif", "ads/still.png"]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_files_of_the_first_release_that_were_cut_short_resume(score, suffix):
    shutil.copytree(ROOT / "tests/released", ".", dirs_exist_ok=True)
    out = Path(f"scores.{suffix}")
    names = [row["file"] for row in rows_of(out)]
    out.write_bytes(out.read_bytes()[:-100])
    assert score("ads", "ads.jsonl", "--out", out, "--mix-models")[2] == "2 scored, 1 failed, 2 scored earlier\n"
    assert [row["file"] for row in rows_of(out)] == names


@pytest.mark.parametrize(
    ("arguments", "unwritten"),
    [
        (["score", "ads/still.png", "--out", "scores.csv", "--mix-models"], "scores.csv"),
        (["score", FEED, "--heatmaps", "maps"], f"maps/{FEED.stem}.png"),
        (["report", FEED], "report.html"),
    ],
)
def test_a_full_disk_names_the_file_and_leaves_all_as_it_was(server, arguments, unwritten):
    shutil.copytree(ROOT / "tests/released", ".", dirs_exist_ok=True)
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    full = run_on_a_full_disk(ADSIGHT, *arguments, "--server", server.address)
    assert (full.returncode, full.stderr) == (2, f"adsight: error: cannot write {unwritten}: File too large\n")
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


def test_a_full_disk_behind_standard_output_is_named(server):
    command = [ADSIGHT, "score", FEED, "--server", server.address]
    with Path("/dev/full").open("w") as device:
        full = subprocess.run(command, stdout=device, stderr=subprocess.PIPE, text=True)
    assert full.returncode == 2
    assert full.stderr == "adsight: error: cannot write standard output: No space left on device\n"


def test_two_jobs_cannot_share_a_file(score, out):
    with opened(out):
        assert "another job is writing" in score("ads", "--out", out)[2]


def test_a_job_survives_a_full_disk_and_three_kills(server):
    names = [shutil.copy(RECTANGLE, f"{number:03}.png") for number in range(140)]
    out = Path("scores.jsonl")
    command = [ADSIGHT, "score", *names, "--out", out, "--server", server.address]

    full = run_on_a_full_disk(*command, room=5000)
    assert (full.returncode, out.stat().st_size) == (2, 5000)
    assert full.stderr == "adsight: error: cannot write scores.jsonl: File too large\n"
    for lines in (30, 60, 90):
        with subprocess.Popen(command) as job:
            wait_until(lambda lines=lines: out.read_text().count("\n") >= lines)
            job.kill()
    assert run(*command).returncode == 0
    assert [record["file"] for record in records(out.read_text())] == names
