import base64
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from adsight import Ad, Brief, Explain, Scorer, ScoringError
from adsight.ranking import first_fall, rank
from adsight.screen.ocr import _grown
from adsight.vocabulary import DEFECTS
from adsight_client.cli import main
from harness import encode
from helpers import FEED, ROOT, STORY, noise, records
from test_explain import plain_call

VARIANTS, BRIEF, LOGO = (ROOT / "examples" / name for name in ("variants", "brief.json", "sunpress.png"))
CLEAN = VARIANTS / "clean.webp"


def clean():
    return Image.open(CLEAN).convert("RGB")


def with_line(words, size=64):
    ImageDraw.Draw(image := clean()).text((66, 580), words, "#3b1d00", ImageFont.load_default(size))
    return image


def told(scorer, image, **brief):
    return scorer.score(Ad(image, brief=brief or None), explain=True).explanation


def gating(explanation):
    return [each.code for each in explanation.defects if each.gates]


@pytest.fixture(scope="module")
def screened(scorer):
    paths = sorted(VARIANTS.iterdir())
    return dict(
        zip(
            (path.stem for path in paths),
            scorer.score_many(paths, explain=Explain(brief=Brief.read(BRIEF))),
            strict=True,
        )
    )


def test_text_is_read_letter_for_letter_with_its_place(screened):
    lines = {line.text: line for line in screened["misspelt"].explanation.text}
    assert {"Snakc tmie,", "made simple.", "$2.49", "Shop now"} <= lines.keys()
    assert lines["Snakc tmie,"].box == pytest.approx((66, 340, 510, 425), abs=25)
    assert lines["Snakc tmie,"].confidence > 0.9


@pytest.mark.parametrize(
    ("name", "hurdle", "code", "said"),
    [
        ("blank", "defects", "blank", "empty"),
        ("misspelt", "defects", "garbled_text", '"Snakc" and "tmie" are not words.'),
        ("placeholder", "defects", "placeholder_text", "is placeholder text."),
        ("cut-off", "defects", "cut_off", "runs off the edge."),
        ("wrong-price", "brief", "copy_mismatch", 'It reads "$24.90" where the brief has "$2.49".'),
        ("wrong-brand", "brief", "brand_missing", '"Sunpress"'),
    ],
)
def test_a_spoilt_variant_falls_and_is_advised_on_first(screened, name, hurdle, code, said):
    fell_at, faults = first_fall(screened[name])
    first = screened[name].explanation.advice[0]
    assert (fell_at, faults[0], first.code) == (hurdle, code, code)
    assert said in first.message


def test_the_clean_variant_is_first_and_a_missing_button_counts_against_an_ad(screened):
    standings = rank(screened.values())
    assert [(Path(each.outcome.file).stem, each.rank) for each in standings if not each.fell_at] == [
        ("clean", 1),
        ("no-button", 2),
    ]
    assert [each.code for each in screened["no-button"].explanation.advice] == ["no_button"]
    assert screened["clean"].explanation.advice == ()
    assert [*screened["clean"].explanation.defect_probabilities] == [*DEFECTS]
    liked = replace(screened["no-button"], scores=replace(screened["clean"].scores, conversion_intent=5))
    assert rank([screened["clean"], liked])[0].outcome is liked


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (ImageOps.mirror, "mirrored"),
        (lambda image: image.rotate(180), "upside down"),
        (lambda image: image.rotate(90), "on its side"),
        (lambda image: image.resize((1024, 480)), "squashed"),
    ],
)
def test_a_turned_or_squashed_ad_falls(scorer, spoil, said):
    (defect,) = told(scorer, spoil(clean())).defects
    assert (defect.code, defect.gates) == ("stretched", True)
    assert said in defect.message


@pytest.mark.parametrize("reads", [True, False])
@pytest.mark.parametrize("image", [Image.new("RGB", (512, 512), "white"), Image.linear_gradient("L"), noise(400, 300)])
def test_no_blank_or_noise_passes_read_or_not(scorer, image, reads):
    explanation = scorer.score(image, explain=Explain(ocr=reads)).explanation
    assert gating(explanation) == [each.code for each in explanation.advice] == ["blank"]


def test_without_reading_no_defect_of_the_text_is_assessed(scorer):
    explanation = scorer.score(VARIANTS / "misspelt.webp", explain=Explain(ocr=False)).explanation
    assert (explanation.text, [*explanation.defect_probabilities]) == ((), ["blank", "distorted_subject"])


@pytest.mark.parametrize(
    "words", ["Vers geperst, elke ochtend", "Jeden Morgen frisch gepresst", "Zumo de naranja natural"]
)
def test_another_language_is_not_garbled(scorer, words):
    assert gating(told(scorer, with_line(words, 40))) == []


def test_the_words_of_a_brief_count_as_known(scorer):
    assert gating(told(scorer, VARIANTS / "misspelt.webp", copy=["Snakc tmie"])) == []


def test_no_message_gates_only_if_the_brief_asks_for_words(scorer):
    picture = Image.open(STORY).crop((380, 600, 700, 1080))
    plain, briefed = (
        next(each for each in told(scorer, picture, **brief).defects if each.code == "no_message")
        for brief in ({}, {"brand": "Tidewell"})
    )
    assert (plain.gates, briefed.gates) == (False, True)


@pytest.mark.parametrize(
    ("brief", "codes"),
    [
        ({"copy": "SNACK TIME,\nmade   simple."}, []),
        (
            {
                "copy": ["made simple. Snack time,", "2.49", "Shop now \N{ROCKET}"],
                "brand": "Sunpress\N{TRADE MARK SIGN}",
            },
            [],
        ),
        ({"copy": ["Snack time, made simple!"]}, ["copy_mismatch"]),
        ({"copy": ["Snack time, made simpler."]}, ["copy_mismatch"]),
        ({"copy": ["Snack time, made simpl"]}, ["copy_mismatch"]),
        ({"copy": ["$2.4"]}, ["copy_mismatch"]),
        ({"copy": ["$249"]}, ["copy_mismatch"]),
        ({"copy": ["\N{EURO SIGN}2.49"]}, ["copy_mismatch"]),
        ({"copy": ["Shop now Shop now"]}, ["copy_mismatch"]),
        ({"copy": ["Free delivery over twenty pounds"]}, ["copy_missing"]),
        ({"brand": "Sunpross"}, ["brand_mismatch"]),
        ({"forbid": ["SIMPLE", "shop now", "nack", "simply"]}, ["forbidden_word"] * 2),
        ({"require": ["Product", "cta", "face"]}, ["missing_element"]),
        ({"logo": LOGO}, []),
        ({"logo": encode(ImageOps.invert(Image.open(LOGO)).resize((1260, 330)), "JPEG")}, []),
        ({"logo": encode(Image.open(STORY).crop((300, 250, 800, 390)), "PNG")}, ["logo_mismatch"]),
    ],
    ids=lambda each: repr(each)[:50],
)
def test_a_brief_is_checked_to_the_character(scorer, brief, codes):
    check = told(scorer, CLEAN, **brief).brief
    assert ([each.code for each in check.faults], check.met) == (codes, not codes)


def test_small_print_is_sought_again_before_it_is_called_missing(scorer):
    large = with_line("Offer ends 31 May", 11).resize((2048, 2048), Image.Resampling.LANCZOS)
    assert told(scorer, large, copy=["Offer ends 31 May"]).brief.met


@pytest.mark.parametrize(
    ("brief", "cause"),
    [
        ({"copy": [2.5]}, "text in quotes"),
        ({"copies": ["a"]}, "unknown key 'copies'"),
        ({"require": ["button"]}, "the kinds are"),
        ({"languages": ["English"]}, "codes such as en"),
        ({"copy": ["a" * 501]}, "over the limit"),
        ({"copy": ["\N{CYRILLIC CAPITAL LETTER ZHE}"]}, "cannot be read"),
        ({"logo": "absent.png"}, "cannot read its logo absent.png"),
        ({"logo": b"no image"}, "its logo: not a whole"),
        ({"logo": encode(Image.new("RGB", (9, 9)), "PNG")}, "its logo is blank"),
    ],
    ids=lambda each: repr(each)[:40],
)
def test_a_faulty_brief_costs_its_own_ad_and_names_the_cause(scorer, brief, cause):
    failure, result = scorer.score_many([Ad(CLEAN, brief=brief), FEED])
    assert (failure.code, cause in failure.message, result.file) == ("invalid_request", True, str(FEED))


def test_words_cannot_be_checked_unread():
    with pytest.raises(ScoringError, match="without reading the text"):
        Explain(ocr=False, brief={"brand": "Sunpress"})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_brief_as_windows_saves_it_is_read(encoding):
    Path("brief.json").write_text('{\r\n"brand": "Caf\xe9", "copy": null, "logo": ""}', encoding)
    assert Brief.read(Path("brief.json").resolve()) == Brief(brand="Caf\xe9", logo="")


def test_near_duplicates_are_marked_but_not_another_price_or_brand(scorer, screened):
    copy = encode(ImageEnhance.Brightness(clean().resize((800, 800))).enhance(0.98), "JPEG", quality=80)
    results = [screened[name] for name in ("clean", "no-button", "wrong-price", "wrong-brand")]
    standings = rank([*results, scorer.score(Ad(copy, id="copy"), explain=True)])
    assert {each.outcome.id or Path(each.outcome.file).stem for each in standings[:2]} == {"clean", "copy"}
    assert [each.duplicate_of for each in standings] == [None, 1, None, None, None]


def test_a_server_screens_as_the_process_does(server, client, screened, capfd):
    options = Explain(brief=Brief.read(BRIEF))
    assert client.score_many(sorted(VARIANTS.iterdir()), explain=options) == [*screened.values()]
    Path("ads.jsonl").write_text(
        json.dumps({"file": str(VARIANTS / "wrong-price.webp"), "brief": {"copy": ["$24.90"]}})
    )
    assert (
        main(
            ["rank", "ads.jsonl", str(VARIANTS / "wrong-price.webp"), "--brief", str(BRIEF), "--server", server.address]
        )
        == 0
    )
    assert [(each["fell_at"], each["brief"]["met"]) for each in records(capfd.readouterr().out)] == [
        (None, True),
        ("brief", False),
    ]


def test_a_plain_grpc_caller_sends_a_brief_and_its_logo_but_no_path(server):
    def faults(logo):
        options = json.dumps({"brief": {"copy": ["Squeezed this evening"], "logo": logo}}).encode()
        return [
            each["code"] for each in json.loads(plain_call(server, options, ["explanation"])[0][0])["brief"]["faults"]
        ]

    assert faults(base64.b64encode(LOGO.read_bytes()).decode()) == ["copy_mismatch"]
    with pytest.raises(Exception, match="must be the file in base64"):
        faults(str(LOGO))
    with pytest.raises(Exception, match="may have 2048x2048 pixels"):
        faults(base64.b64encode(encode(Image.new("1", (2049, 2048)), "PNG")).decode())


@pytest.mark.full
@pytest.mark.parametrize(
    "settings", [{"precision": "fp32"}, {"runtime": "onnxruntime"}, {"runtime": "torch-cpu"}], ids=str
)
def test_every_runtime_reads_and_screens_alike(screened, settings):
    expected = screened["misspelt"].explanation
    with Scorer(**settings) as other:
        explanation = other.score(VARIANTS / "misspelt.webp", explain=True).explanation
    assert gating(explanation) == gating(expected)
    assert {"Snakc tmie,", "made simple.", "$2.49"} <= {line.text for line in explanation.text}
    assert np.allclose(*([*each.defect_probabilities.values()] for each in (explanation, expected)), atol=0.2)


@pytest.mark.parametrize("core", [((25, 5), (50, 10), 0), ((25, 5), (10, 50), 90), ((25, 5), (10, 50), -90)])
def test_a_level_line_starts_at_its_top_left_however_opencv_gives_its_angle(core):
    top_left, top_right, _, bottom_left = _grown(core)
    assert np.sign(np.round([top_right - top_left, bottom_left - top_left])).tolist() == [[1, 0], [0, 1]]
