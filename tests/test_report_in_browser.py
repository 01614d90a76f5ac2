import io
import re
from dataclasses import replace
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from pypdf import PdfReader

from adsight import Failure, Result
from adsight.ranking import rank
from adsight.vocabulary import SCORE_RANGES
from adsight_client.report.review import score_in_words
from browser import DESKTOP, PHONE, accessibility_faults, chromium, open_page
from helpers import FEED
from made_up_campaign import FAINT, FOLDER, GARBLED, HEADLINE, HOSTILE, Campaign

pytestmark = pytest.mark.full

FAILED = {"garbled.jpg", "price.jpg", "cluttered.jpg", "story.webp", f"{HOSTILE}.jpg"}
VIEWS = [{}, {"ad": "garbled.jpg"}, {"ad": "banner.png"}, {"ad": "story.webp"}, {"a": "garbled.jpg", "b": "banner.png"}]


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def campaign(scorer):
    return Campaign(scorer)


@pytest.fixture(scope="module")
def outcomes(campaign):
    return campaign.outcomes(sound_count=26)


@pytest.fixture(scope="module")
def ranked(outcomes):
    return by_name(outcomes)


@pytest.fixture(scope="module")
def saved(campaign, tmp_path_factory):
    def save(outcomes):
        path = tmp_path_factory.mktemp("report") / "report.html"
        path.write_text(campaign.report(outcomes), "utf-8")
        return path.as_uri()

    return save


@pytest.fixture(scope="module")
def url(saved, outcomes):
    return saved(outcomes)


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
def device(request):
    return request.param


@pytest.fixture
def page(browser, url, device):
    with open_page(browser, url, device) as opened:
        yield opened


def by_name(outcomes):
    return {each.outcome.file.removeprefix(f"{FOLDER}/"): each.outcome for each in rank(outcomes) if each.rank}


def settle(page):
    """Waits for the address to be acted on, and for that to be drawn."""
    page.evaluate("new Promise(done => setTimeout(() => requestAnimationFrame(() => requestAnimationFrame(done))))")


def visit(page, **address):
    page.goto(f"{page.url.partition('#')[0]}#{urlencode({'show': 'all'} | address)}")
    settle(page)


def listed(page):
    settle(page)
    return page.locator("#cards .name").all_text_contents()


def scroll(page):
    settle(page)
    return round(page.evaluate("scrollY"))


def link(page, name):
    return page.get_by_role("link", name=name).filter(visible=True)


def heading(page):
    return page.get_by_role("heading", level=1)


def is_uncovered(element):
    return element.evaluate(
        """element => {
            const { x, y, width, height } = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }"""
    )


def tab_to(page, element):
    for _ in range(60):
        page.keyboard.press("Tab")
        if element.evaluate("element => element === document.activeElement"):
            return
    pytest.fail("Tab does not reach it")


def printed(page, paper="A4"):
    return PdfReader(io.BytesIO(page.pdf(format=paper))).pages


def squeezed(text):
    return "".join(text.split()).replace("ﬁ", "fi")


def test_it_opens_on_thumbnails_in_rank_order_and_sorts_by_every_score(page, ranked):
    assert listed(page) == [*ranked]
    expect(page.locator("#cards img").first).to_be_in_viewport(ratio=0.9)
    for score in SCORE_RANGES:
        page.get_by_label("Sort by").select_option(score)
        order = sorted(ranked, key=lambda name: -ranked[name].all_scores[score])
        assert listed(page) == order
        expect(page.locator(".score").first).to_contain_text(score_in_words(score, ranked[order[0]].all_scores[score]))
    page.get_by_label("Worst first").check()
    assert listed(page) == order[::-1]
    page.get_by_label("Sort by").select_option(label="Rank")
    assert listed(page) == [*ranked][::-1]


def test_it_filters_by_status_and_by_one_fault(page, ranked):
    link(page, "5 Failed").click()
    assert listed(page) == [name for name in ranked if name in FAILED]
    link(page, "2 Needs fixing").click()
    assert {*listed(page)} == {"faint.jpg", "wordless.jpg"}
    page.locator("#topic").select_option(label="Garbled text (1)")
    assert listed(page) == ["garbled.jpg"]
    expect(page.get_by_role("status")).to_contain_text("Showing 1 of 35 (Garbled text)")
    page.locator("#topic").select_option(label="Faint button (3)")
    assert {*listed(page)} == {"garbled.jpg", "cluttered.jpg", "faint.jpg"}
    link(page, "28 Ready").click()
    assert "faceless.jpg" in listed(page)
    expect(page.locator("#topic")).to_have_value("all")


def test_the_keyboard_reaches_everything_and_keeps_its_place(page, ranked):
    first, second = [name for name in ranked if name in FAILED][:2]
    tab_to(page, link(page, "5 Failed"))
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_label("Sort by"))
    page.keyboard.press("ArrowDown")
    expect(page).to_have_url(re.compile("#show=failed&sort=conversion_intent$"))
    page.keyboard.press("ArrowUp")
    settle(page)
    tab_to(page, link(page, first))
    page.keyboard.press("Enter")
    expect(heading(page)).to_be_focused()

    enlarge = page.get_by_role("button", name="Enlarge")
    tab_to(page, enlarge)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(enlarge).to_be_focused()
    for button in page.locator("[data-row] button").all():
        tab_to(page, button)
        expect(page.locator(".lit")).to_have_text(button.inner_text())
    for button in page.locator("[data-row] button").all()[-2::-1]:
        page.keyboard.press("Shift+Tab")
        assert is_uncovered(button)

    tab_to(page, link(page, "Next"))
    page.keyboard.press("Enter")
    expect(heading(page)).to_have_text(second)
    expect(link(page, "Next")).to_be_focused()
    link(page, "All ads").press("Enter")
    expect(link(page, second)).to_be_focused()
    expect(link(page, second)).to_be_in_viewport()


def test_a_layers_switch_changes_the_picture_and_not_the_scroll(page):
    visit(page, ad="story.webp")
    page.evaluate("scrollTo(0, 150)")
    layers = {"Faults": ".box.failed", "Heatmap": ".heat", "Gaze order": ".gaze b", "Safe area": ".safe-area"}
    for word, drawn in (layers | {"Elements": ".box.element"}).items():
        shown = page.locator(drawn).filter(visible=True)
        assert bool(shown.count()) == (word in layers)
        label = page.locator("#layers label", has_text=word).bounding_box()
        page.mouse.click(label["x"] + 40, label["y"] + 8)
        assert (bool(shown.count()), scroll(page)) == (word not in layers, 150)
    page.get_by_role("button", name="Enlarge").focus()
    for switch in page.get_by_role("checkbox").all():
        tab_to(page, switch)
        assert scroll(page) == 150


def test_back_and_reloading_return_to_the_same_place(page, ranked):
    card = link(page, [*ranked][22])
    card.scroll_into_view_if_needed()
    place = scroll(page)
    card.click()
    assert scroll(page) == 0 < place
    page.evaluate("scrollTo(0, 300)")
    page.go_back()
    assert scroll(page) == place
    page.go_forward()
    assert scroll(page) == 300
    link(page, "All ads").click()
    assert scroll(page) == place
    page.reload()
    assert scroll(page) == place
    page.evaluate("scrollTo(0, 100)")
    page.get_by_label("Sort by").select_option("memory")
    assert scroll(page) == 100
    page.go_back()
    assert listed(page) == [*ranked]
    expect(page.get_by_label("Sort by")).to_have_value("")


def test_the_comparison_shows_the_ads_that_it_names(page, ranked):
    pictures = dict(
        zip(ranked, page.eval_on_selector_all("#cards img", "all => all.map(each => each.src)"), strict=True)
    )

    def assert_shows(*names):
        settle(page)
        assert [each.input_value() for each in page.locator(".pair select").all()] == [*names]
        assert [each.get_attribute("src") for each in page.locator(".pair .artwork").all()] == [
            *map(pictures.get, names)
        ]
        for score in SCORE_RANGES:
            a, b = (ranked[name].all_scores[score] for name in names)
            is_close = abs(a - b) <= ranked[names[0]].explanation.noise[score]
            assert page.locator(f"[data-score={score}] td").all_text_contents() == [
                score_in_words(score, a),
                score_in_words(score, b),
                "too close to call" if is_close else "AB"[a < b],
            ]

    link(page, "Compare two").click()
    assert_shows(*[*ranked][:2])
    page.get_by_label("Ad A").select_option("story.webp")
    settle(page)
    page.get_by_label("Ad B").select_option("banner.png")
    assert_shows("story.webp", "banner.png")
    for leave in (link(page, "All ads").click, lambda: page.goto("about:blank")):
        leave()
        page.go_back()
        assert_shows("story.webp", "banner.png")
    page.get_by_label("Ad B").select_option("story.webp")
    assert_shows("story.webp", "story.webp")
    page.go_back()
    assert_shows("story.webp", "banner.png")


def test_a_link_restores_the_ad_the_pair_and_the_filter(page, browser, device):
    link(page, "5 Failed").click()
    settle(page)
    page.get_by_label("Sort by").select_option("memory")
    order = listed(page)
    link(page, HOSTILE).first.click()
    settle(page)
    with open_page(browser, page.url, device) as other:
        expect(heading(other)).to_have_text(f"{HOSTILE}.jpg")
        assert is_uncovered(heading(other))
        link(other, "All ads").click()
        assert listed(other) == order
    link(page, "Compare").click()
    settle(page)
    page.get_by_label("Ad B").select_option("faint.jpg")
    settle(page)
    with open_page(browser, page.url, device) as other:
        assert [each.input_value() for each in other.locator(".pair select").all()] == [f"{HOSTILE}.jpg", "faint.jpg"]
    visit(page, ad="gone.png", show="constructor", sort="__proto__", a="price.jpg")
    assert len(listed(page)) == 35


def test_a_row_lights_its_box_where_the_fault_is(page, device):
    visit(page, ad="garbled.jpg")
    numbers = page.locator("[data-row] .tag").all_text_contents()
    assert numbers == page.locator(".box .tag").all_text_contents() == [str(n + 1) for n in range(len(numbers))]
    row, lit = page.locator("[data-row]", has_text=GARBLED.message), page.locator(".lit")
    press = "tap" if device is PHONE else "click"
    getattr(row, press)()
    page.mouse.move(0, 0)
    picture, box = page.locator(".artwork").bounding_box(), lit.bounding_box()
    x, y = box["x"] - picture["x"], box["y"] - picture["y"]
    drawn = [x, y, x + box["width"], y + box["height"]]
    assert drawn == pytest.approx([each * picture["width"] / 1080 for each in HEADLINE], abs=4)
    getattr(row, press)()
    expect(lit).to_have_count(0)
    page.locator("[data-row]").last.hover()
    expect(lit).to_have_text(numbers[-1])
    expect(lit).to_be_in_viewport(ratio=0.95)


def test_the_briefs_text_stands_beside_the_ads(page):
    visit(page, ad="price.jpg")
    expected, found = page.locator(".mismatch dd").all()
    assert (expected.inner_text(), found.inner_text()) == ("Only $2.49", "ONLY $24.90")
    assert page.locator("mark").all_text_contents() == ["$2.49", "$24.90"]
    assert expected.bounding_box()["y"] == found.bounding_box()["y"]


def test_a_banner_enlarges_and_its_numbers_are_legible(page):
    visit(page, ad="banner.png")
    small = page.locator("#ad figure").bounding_box()
    assert page.locator(".gaze b").last.bounding_box()["height"] >= 18
    page.get_by_role("button", name="Enlarge").click()
    assert page.locator("dialog figure").bounding_box()["height"] > max(200, small["height"])
    expect(page.locator("dialog .gaze b").filter(visible=True)).to_have_count(10)
    page.locator("dialog .gaze b").first.scroll_into_view_if_needed()
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_every_view_fits_the_screen_and_passes_axe(page, device):
    page.get_by_text("1 file could not be scored").click()
    page.get_by_text("What stands behind each figure").click()
    for address in VIEWS:
        visit(page, **address)
        assert page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"]
        assert not accessibility_faults(page)
    page.get_by_role("button", name="Enlarge").last.click()
    assert not accessibility_faults(page)


def test_users_text_stays_text_and_nothing_is_fetched(page):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.reload()
    visit(page, ad=f"{HOSTILE}.jpg")
    assert page.title() == f"{HOSTILE}.jpg · adsight report"
    assert page.locator(".mismatch dd").all_text_contents() == [HOSTILE, f"</template></script>{HOSTILE}"]
    assert {*page.locator(".elements bdi").all_text_contents()} == {f"“{HOSTILE}”", "Button"}
    assert page.locator("img:not([src^='data:']), script").count() == 1
    assert [each for each in fetched if not each.startswith("data:")] == [page.url.partition("#")[0]]


def test_the_gallery_prints_whole_and_an_ad_on_one_page(page, ranked):
    sheets = printed(page)
    text = squeezed("".join(sheet.extract_text() for sheet in sheets))
    assert len(sheets) <= 3
    assert all(squeezed(name) in text for name in [*ranked, "lost.png"])
    assert all(len(sheet.images) for sheet in sheets[:2])
    for address in VIEWS[1:]:
        visit(page, **address)
        page.evaluate("scrollTo(0, 200)")
        (sheet,) = printed(page, "Letter")
        assert squeezed(next(iter(address.values()))) in squeezed(sheet.extract_text())
        assert "Memorability" in sheet.extract_text()
        assert scroll(page) == 200


def test_an_ad_with_forty_faults_still_prints_on_one_page(browser, campaign, saved):
    advice = [replace(FAINT, message=f"{FAINT.message * 3} No.{number}.") for number in range(40)]
    with open_page(browser, saved([campaign.ad("worst.jpg", advice=advice)]) + "#ad=worst.jpg") as page:
        (sheet,) = printed(page)
        assert all(f"No.{number}." in sheet.extract_text() for number in range(40))


def test_a_report_with_no_scored_ad_says_why(browser, saved, outcomes):
    with open_page(browser, saved([each for each in outcomes if isinstance(each, Failure)])) as page:
        expect(page.get_by_text("lost.png: cannot read its logo logo.png")).to_be_visible()
        assert not accessibility_faults(page)


def test_a_near_copy_links_to_its_original(scorer, browser, campaign, saved):
    read = {"fingerprint": scorer.score(FEED, explain=True).explanation.fingerprint}
    ads = [campaign.ad("first.jpg", FEED, **read), campaign.ad("copy.jpg", FEED, defects=[GARBLED], **read)]
    with open_page(browser, saved(ads)) as page:
        link(page, "near copy").click()
        link(page, "first.jpg").click()
        expect(heading(page)).to_have_text("first.jpg")


def test_500_ads_sort_by_the_next_frame_and_only_those_in_view_are_laid_out(browser, campaign, saved):
    outcomes = [each for each in campaign.outcomes(sound_count=491) if isinstance(each, Result)]
    ranked, url = by_name(outcomes), saved(outcomes)
    for device in (DESKTOP, PHONE):
        with open_page(browser, url, device) as page:
            page.get_by_label("Sort by").select_option("memory")
            assert listed(page) == sorted(ranked, key=lambda name: -ranked[name].scores.memory)
            drawn = "all => all.filter(each => each.checkVisibility({ contentVisibilityAuto: true })).length"
            assert 0 < page.eval_on_selector_all("#cards a", drawn) < 60
            assert page.locator("*").count() < 20 * len(ranked) == 20 * 500
