import html
import os
import re
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image, ImageFilter

from adsight import AdsightError
from adsight.ranking import rank
from adsight_client.cli import main
from helpers import FEED, STORY, records

HOSTILE = "<img src=x onerror=document.title=1>\"'&.jpg"


@pytest.fixture
def command(server, capfd):
    def call(*arguments):
        capfd.readouterr()
        return main([*map(str, arguments), "--server", server.address]), capfd.readouterr()

    return call


@pytest.fixture
def variants():
    Image.open(FEED).filter(ImageFilter.GaussianBlur(6)).save("blurred.jpg")
    Image.open(FEED).save("resaved.webp", quality=90)
    Path("broken.jpg").write_text("no image")
    return ["broken.jpg", "blurred.jpg", "resaved.webp", FEED]


def test_rank_screens_orders_and_calls_a_tie(command, variants):
    status, printed = command("rank", *variants)
    standings = [(each["rank"], each["tied"], each["fell_at"]) for each in records(printed.out)]
    assert standings == [(1, True, None), (1, True, None), (3, False, "perceptual_attention"), (None, False, "input")]
    assert "image_fidelity" in records(printed.out)[2]["faults"]
    assert (status, printed.err) == (0, "2 of 4 passed; = marks ads that are too close to call\n")
    table = command("rank", *variants, "--format", "table")[1].out
    assert re.search(r"^  =1 +\d\.\d\d  resaved.webp($|  \(nearly the same as )", table, re.MULTILINE)
    assert re.search(r"blurred.jpg  \(failed\).*\n +Replace the blurred image", table)
    assert [each["duplicate_of"] for each in records(printed.out)][:2] == [None, 1]


def test_ranks_exit_status_gates(command, variants):
    assert command("rank", *variants, "--all")[0] == command("rank", *variants[:2])[0] == 1
    assert command("rank", *variants[2:], "--all")[0] == 0
    status, printed = command("rank", STORY, "--placement", "meta-reels")
    assert (status, records(printed.out)[0]["fell_at"]) == (1, "placement")


def test_rank_and_report_name_what_they_left_out(command):
    Path("ads").mkdir()
    shutil.copy(FEED, "ads")
    for name in ("<b>\x1b.mp4", "brief.pdf", *(f".hidden{number}" for number in range(4))):
        Path("ads", name).write_text("no image")
    for name in ("rank", "report"):
        assert command(name, "ads")[1].err.endswith(
            "; 6 left out as hidden or not images: ads/<b>\\x1b.mp4, ads/brief.pdf, "
            "ads/.hidden0, ads/.hidden1, ads/.hidden2 and 1 more\n"
        )
    assert re.search(r"6 left out .*ads/&lt;b&gt;.*brief.pdf.*hidden3</p>", Path("report.html").read_text())


def test_small_steps_do_not_chain_into_one_tie(scorer, expected):
    result = scorer.score(FEED, explain=True)
    step = 0.7 * result.explanation.noise["aesthetic"]
    ladder = [replace(result, scores=replace(result.scores, aesthetic=2 + rung * step)) for rung in range(5)]
    assert [(each.rank, each.tied) for each in rank(ladder, "aesthetic")] == [
        (1, True),
        (1, True),
        (3, True),
        (3, True),
        (5, False),
    ]
    assert rank(ladder, "aesthetic")[0].outcome is ladder[-1]
    with pytest.raises(AdsightError, match="explain=True"):
        rank([expected[FEED]])


def test_a_report_is_self_contained_and_keeps_names_as_text(command, variants):
    shutil.copy(FEED, HOSTILE)
    assert command("report", HOSTILE, *variants, "--region", "</svg><script>=0,0,1,0.5")[0] == 1
    page = Path("report.html").read_text()
    assert (page.count("<article"), page.count("<script"), page.count("<img src=x")) == (4, 1, 0)
    assert HOSTILE in html.unescape(page)
    assert "broken.jpg</bdi></b>: not a whole JPEG" in page
    assert not re.search(r'(src|href)="(?!data:|#)|url\(|@import', page)


def test_a_report_replaces_only_a_report(command):
    Path("mine.html").write_text("<p>mine")
    assert command("report", FEED, "--out", "mine.html")[0] == command("report", FEED, "--out", "ad.jpg")[0] == 2
    assert Path("mine.html").read_text() == "<p>mine"
    assert command("report", FEED)[0] == command("report", STORY)[0] == 0
    assert STORY.name in Path("report.html").read_text()


def test_a_report_ranks_by_the_score_that_is_asked_for(command):
    status, printed = command("report", FEED, "--by", "memroy")
    assert (status, "there is no score 'memroy'" in printed.err, Path("report.html").exists()) == (2, True, False)
    assert command("report", FEED, "--by", "memory")[0] == 0
    assert "Ranked by <b>Memorability</b>" in Path("report.html").read_text()


def test_a_report_of_a_named_pipe_ends_without_its_picture(command):
    os.mkfifo("piped.jpg")
    threading.Thread(target=Path("piped.jpg").write_bytes, args=[FEED.read_bytes()], daemon=True).start()
    assert command("report", "piped.jpg")[0] == 0
    assert "could not be read again" in Path("report.html").read_text()
