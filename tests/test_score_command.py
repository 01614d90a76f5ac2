import csv
import io
import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from adsight import Ad
from adsight_client.cli import main
from harness import ADSIGHT
from helpers import EXAMPLES, FEED, LEADERBOARD, RECTANGLE, ROOT, records, run


def test_a_folder_scores_the_same_here_and_on_a_server(server, expected):
    local = run(ADSIGHT, "score", FEED.parent)
    remote = run(sys.executable, ROOT / "client/score.py", FEED.parent, "--server", server.address)
    assert (local.returncode, remote.returncode) == (0, 0)
    assert records(local.stdout) == records(remote.stdout) == [expected[path].to_dict() for path in EXAMPLES]


def test_a_terminal_gets_a_table_that_names_cannot_drive(server):
    shutil.copy(RECTANGLE, name := "\x1b[2Jad.png")
    ours, theirs = pty.openpty()
    subprocess.run([ADSIGHT, "score", name, "--server", server.address], stdout=theirs, check=True)
    heading, row = os.read(ours, 4096).decode().splitlines()
    assert heading.startswith("capture  brand")
    assert row.endswith(r"\x1b[2Jad.png")


def test_strays_are_named_in_a_folder_and_refused_when_asked_for(score):
    Path("ads/deeper").mkdir(parents=True)
    for name in ("ads/B.PNG", "ads/deeper/download", "ads/._B.PNG"):
        shutil.copy(RECTANGLE, name)
    for name in ("ads/.DS_Store", "ads/notes.txt", "ads/cut.jpg"):
        Path(name).write_text("not an image")
    os.mkfifo("ads/pipe.png")
    Path("ads/loop").symlink_to(".")

    status, out, err = score("ads", "ads/notes.txt", "absent.jpg")
    assert [(each["file"], each.get("error", {}).get("code")) for each in records(out)] == [
        ("ads/B.PNG", None),
        ("ads/cut.jpg", "unreadable_image"),
        ("ads/deeper/download", None),
        ("ads/notes.txt", "unreadable_image"),
        ("absent.jpg", "unreadable_file"),
    ]
    strays = "ads/loop, ads/notes.txt, ads/pipe.png, ads/.DS_Store, ads/._B.PNG"
    assert (status, err) == (1, f"2 scored, 3 failed; 5 left out as hidden or not images: {strays}\n")


def test_an_animations_result_says_which_frame_was_scored(score, expected):
    ad = Image.open(RECTANGLE)
    Image.new(ad.mode, ad.size, "white").save("ad.png", save_all=True, append_images=[ad], duration=[100, 3000])
    (record,) = records(score("ad.png")[1])
    assert (record["first_frame_only"], record["frame_number"]) == (True, 2)
    assert (record["scores"], expected[RECTANGLE].frame_number) == (expected[RECTANGLE].to_dict()["scores"], 1)
    assert score("ad.png", "--format", "table")[1].endswith("ad.png  (frame 2)\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["."], "no images in ."),
        ([FEED, "--out", "scores.txt"], ".jsonl or .csv"),
        ([FEED, "--out", "s3://ads/scores.csv"], "ends in .parquet"),
        ([FEED, "--out", "scores.csv", "--ray", "auto"], "--ray needs --out NAME.parquet"),
        ([FEED, "--model", "compact"], "no effect with --server"),
        ([".", "--heatmaps", "."], "also an input"),
        (["ads.jsonl", "--out", "ads.jsonl", "--overwrite"], "also an input"),
        ([FEED, "--in-flight", "0"], "at least 1"),
        ([FEED, "--placement", "billboard"], "is not one of google-display"),
        (["absent.jsonl"], "No such file"),
    ],
)
def test_a_wrong_call_exits_2_and_says_why(score, arguments, cause):
    status, out, err = score(*arguments)
    assert (status, out, os.listdir()) == (2, "", [])
    assert cause in err


@pytest.mark.parametrize("command", ["score", "rank", "report"])
def test_empty_standard_input_is_a_wrong_call(server, command, monkeypatch, capfd):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\n")))
    assert main([command, "-", "--server", server.address]) == 2
    assert "no paths came on standard input" in capfd.readouterr().err


def test_paths_on_standard_input_as_windows_writes_them(score, monkeypatch):
    typed = f"\ufeff{FEED}\r\n\r\n{RECTANGLE}".encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed)))
    assert [each["file"] for each in records(score("-")[1])] == [str(FEED), str(RECTANGLE)]


def test_a_manifest_carries_ids_boxes_and_placements(score, scorer):
    Path("job").mkdir()
    shutil.copy(RECTANGLE, "job/é.png")
    lines = [
        {"file": "é.png", "id": 7, "boxes": [{"kind": "logo", "box": [10, 10, 120, 45]}]},
        {"file": str(FEED), "placement": "meta-feed"},
    ]
    Path("job/ads.jsonl").write_text(
        "\r\n\r\n".join(json.dumps(line, ensure_ascii=False) for line in lines), "utf-8-sig"
    )
    ads = [Ad("job/é.png", [("logo", (10, 10, 120, 45))], "7", "meta-reels"), Ad(FEED, placement="meta-feed")]
    assert records(score("job/ads.jsonl", "--placement", "meta-reels")[1]) == [
        result.to_dict() for result in scorer.score_many(ads)
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{file: 1}", "not one JSON object"),
        (b'["a.png"]', "expected an object"),
        (b'{"file": "a.png", "box": []}', "unknown key 'box'"),
        (b'{"file": "a.png", "boxes": [[0, 0, 9, 9]]}', '"boxes" must be'),
        ('{"file": "é.png"}'.encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_faulty_manifest_is_refused_before_any_scoring(score, line, cause):
    Path("ads.jsonl").write_bytes(json.dumps({"file": str(FEED)}).encode() + b"\n" + line)
    status, out, err = score("ads.jsonl")
    assert (status, out) == (2, "")
    assert f"ads.jsonl, line 2: {cause}" in err


def test_a_heatmap_is_grey_and_spans_the_ad(score, scorer):
    (record,) = records(score(LEADERBOARD, "--heatmaps", "maps")[1])
    assert record["heatmap"] == "maps/leaderboard-728x90.png"
    saved = Image.open(record["heatmap"])
    assert (saved.mode, saved.size) == ("L", (728, 90))
    density = scorer.score(LEADERBOARD, heatmap=True).heatmap
    assert np.corrcoef(np.ravel(saved.resize(density.shape)), density.ravel())[0, 1] > 0.99


def test_heatmaps_never_replace_another_file_and_keep_their_names(score):
    for name, ad in (("a/ad.png", RECTANGLE), ("b/ad.png", LEADERBOARD), ("a/maps/mine.png", FEED), ("mine.jpg", FEED)):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(ad, name)
    first = {each["file"]: each["heatmap"] for each in records(score("a", "b", "mine.jpg", "--heatmaps", "a/maps")[1])}
    again = {each["file"]: each["heatmap"] for each in records(score("mine.jpg", "b", "a", "--heatmaps", "a/maps")[1])}
    assert first == again
    assert [Image.open(path).size for path in first.values()] == [(300, 250), (728, 90), (1080, 1080)]
    assert Path("a/maps/mine.png").read_bytes() == FEED.read_bytes()


@pytest.mark.parametrize("name", ["=1+1.png", "+1.png", "@A1.png", "-1.png", "\t=1.png", " =1.png", "'a.png"])
def test_csv_cells_are_never_formulas(score, name, expected):
    shutil.copy(RECTANGLE, name)
    (row,) = csv.DictReader(io.StringIO(score("--format", "csv", "--", name)[1]))
    assert (row["file"], float(row["memory"])) == (f"'{name}", expected[RECTANGLE].scores.memory)
