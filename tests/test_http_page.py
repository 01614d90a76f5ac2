"""The page at `/`, used in Chromium as a person uses it."""

import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from adsight import Brief
from adsight_client.cli import main
from adsight_client.web import api
from browser import DESKTOP, PHONE, accessibility_faults, chromium, open_page
from helpers import LEADERBOARD, RECTANGLE
from over_http import http_for

pytestmark = pytest.mark.full
AWKWARD_NAME = '<img src=x onerror=alert(1)> "é".png'


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, server, request):
    with http_for(server) as http, open_page(browser, http.url, getattr(request, "param", DESKTOP)) as opened:
        yield opened


def drop(page, *paths):
    """As from a file manager, which Playwright's own calls cannot imitate."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(Path(path).resolve()) for path in paths], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 150, "data": data})


def saved_report(page):
    page.get_by_role("button", name="Score the ads").click()
    with page.expect_download(timeout=120_000) as download:
        page.get_by_text("Save report").click(timeout=120_000)
    return Path(download.value.path()).read_bytes()


def commands_report(server, *arguments):
    main(["report", *arguments, "--server", server.address])
    return Path("report.html").read_bytes()


def test_a_dropped_folder_with_its_brief_and_logo_gives_the_commands_report(page, server):
    Path("spring/brand").mkdir(parents=True)
    ads = [shutil.copy(RECTANGLE, f"spring/{AWKWARD_NAME}"), shutil.copy(LEADERBOARD, "spring/b.png")]
    shutil.copy(LEADERBOARD, "spring/brand/logo.png")
    Path("spring/.DS_Store").write_text("hidden")
    Path("spring/brief.json").write_text(json.dumps({"logo": "brand/logo.png", "require": ["face"]}))
    drop(page, "spring")
    expect(page.locator("#saved-brief")).to_contain_text("brief.json")
    expect(page.locator("#ads li")).to_have_text([f"{Path(ad).name}\N{MULTIPLICATION SIGN}" for ad in ads])
    assert saved_report(page) == commands_report(server, *ads, "--brief=spring/brief.json")

    report = page.frame_locator("iframe")
    expect(report.locator("body")).to_contain_text(AWKWARD_NAME)
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    expect(page.locator("#ads li")).to_have_count(2)


@pytest.mark.parametrize("page", [DESKTOP, PHONE], ids=["desktop", "phone"], indirect=True)
def test_a_typed_brief_reaches_the_server_as_it_was_meant(page, server, monkeypatch):
    jobs, score_job = [], api.score_job
    monkeypatch.setattr(api, "score_job", lambda gate, job, heatmap: jobs.append(job) or score_job(gate, job, heatmap))
    page.locator("#chooser").set_input_files([shutil.copy(RECTANGLE, "ad.png"), LEADERBOARD])
    page.get_by_label(f"Remove {LEADERBOARD.name}").click()
    page.get_by_label("Where they will run").select_option("meta-feed")
    page.get_by_label("that must appear").fill("Simple, at last.\n\n $1,299 ")
    page.get_by_label("Brand name").fill("Café")
    page.get_by_label("button").check()
    page.get_by_label("must not appear").fill("free, best ever\n1,000")
    page.get_by_label("Languages").fill("en, de")
    assert not accessibility_faults(page)
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]

    brief = {"copy": ["Simple, at last.", "$1,299"], "brand": "Café", "require": ["cta"], "languages": ["en", "de"]}
    Path("brief.json").write_text(json.dumps(brief | {"forbid": ["free", "best ever", "1,000"]}))
    assert saved_report(page) == commands_report(server, "ad.png", "--brief=brief.json", "--placement=meta-feed")
    assert jobs[0].explain.brief == Brief.read("brief.json")


def test_what_is_wrong_is_said_and_nothing_is_lost(page):
    score, status = page.get_by_role("button", name="Score the ads"), page.get_by_role("status")
    score.click()
    expect(status).to_have_text("Add at least one ad.")
    Path("brief.json").write_text('{"logo": "sunpress.png"}')
    drop(page, RECTANGLE, "brief.json")
    expect(page.locator("#saved-brief")).to_be_visible()
    score.click()
    expect(status).to_contain_text("the brief names the logo 'sunpress.png'")
    with Path("huge.png").open("wb") as huge:
        huge.truncate(66 * 2**20)
    drop(page, RECTANGLE, "huge.png")
    expect(page.locator("#ads li")).to_have_count(2)
    score.click()
    expect(status).to_contain_text("over 100 ads or 65 MB")
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#ads li")).to_have_count(0)
    expect(page.get_by_label("Brand name")).to_be_visible()


def test_a_page_of_another_origin_cannot_have_an_ad_scored(page, server):
    with http_for(server) as other, page.context.new_page() as foreign:
        foreign.goto(f"{other.url}/health")
        with foreign.expect_response("**/v1/score") as response:
            foreign.evaluate(
                "url => void fetch(url, {method: 'POST', mode: 'no-cors', body: 'ad'}).catch(() => {})",
                f"{page.url}v1/score",
            )
    assert response.value.status == 403
