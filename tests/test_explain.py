import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from tritonclient import grpc as triton

from adsight import Ad, Explain, Explanation, Result
from adsight.ensemble import describe_steps
from adsight.pipeline import load_step, run_one
from adsight.vocabulary import RULES
from harness import encode
from helpers import DATA, EXAMPLES, FEED, ROOT, STORY, needs_data, noise, records

BUTTON = (70, 820, 402, 930)


def feed():
    return Image.open(FEED).convert("RGB")


def advice_for(scorer, image, **fields):
    return scorer.score(Ad(encode(image, "PNG", compress_level=1), **fields), explain=True).explanation.advice


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
@pytest.mark.parametrize(
    "options", [True, Explain("itti-koch", regions={"top": (0, 0, 1, 0.5)})], ids=["plain", "itti-koch"]
)
def test_explaining_changes_no_score_and_is_the_same_over_grpc(scorer, client, expected, path, options):
    result = scorer.score(path, explain=options, heatmap=True)
    assert (result.scores, result.attributes) == (expected[path].scores, expected[path].attributes)
    assert client.score(path, explain=options) == result
    assert len(result.explanation.scanpath) == 20
    assert all(0 <= x < result.width and 0 <= y < result.height for x, y in result.explanation.scanpath)
    assert np.allclose(result.heatmap, scorer.score(path, heatmap=True).heatmap) == (options is True)
    assert expected[path].explanation is None


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_element_has_one_share_of_gaze_however_it_is_asked_for(scorer, path):
    box = (0.1, 0.2, 0.4, 0.7)
    ad = Ad(path, [("logo", box)], regions={"same": box})
    plain, explained = scorer.score(ad), scorer.score(ad, explain=True)
    shares = [each.attention for each in plain.elements]
    assert explained.elements == plain.elements
    assert [each["attention"] for each in explained.to_dict()["elements"]] == shares
    gazes = [*explained.explanation.element_gaze, explained.explanation.regions["same"].gaze]
    assert [each.attention for each in gazes] == pytest.approx([*shares, shares[0]], abs=1.1e-4)


def test_a_sound_ad_passes_and_gets_no_advice(scorer):
    told = scorer.score(FEED, explain=True).explanation
    assert (told.advice, all(told.stages.values())) == ((), True)
    assert [name for name in RULES if told.rules[name].status != "passed"] == []
    assert scorer.score(FEED, explain=Explain(ocr=False)).explanation.rules["copywriting_tone"].passed is None
    assert told.rules["promotional_iconography"].evidence["promos"][0] == pytest.approx([845, 135, 1055, 345], abs=20)


def test_regions_and_boxes_may_be_in_pixels_or_fractions(scorer, expected):
    regions = {"left": (0, 0, 540, 1080), "right": (0.5, 0, 1, 1), "button": BUTTON}
    result = scorer.score(Ad(FEED, regions=regions), explain=True)
    left, right, button = result.explanation.regions.values()
    assert (right.box, button.box) == ((540, 0, 1080, 1080), BUTTON)
    assert left.gaze.attention + right.gaze.attention == pytest.approx(1, abs=1e-3)
    assert result.elements == expected[FEED].elements
    in_pixels, in_fractions = (scorer.score(Ad(FEED, [("logo", box)])) for box in [(0, 0, 540, 270), (0, 0, 0.5, 0.25)])
    assert in_pixels.elements == in_fractions.elements


@pytest.mark.parametrize(
    ("flaw", "spoil"),
    [
        ("blurred", lambda image: image.filter(ImageFilter.GaussianBlur(5))),
        ("pixelated", lambda image: image.reduce(10).resize(image.size, Image.Resampling.NEAREST)),
        ("over_compressed", lambda image: image.save("spoilt.jpg", quality=5) or Image.open("spoilt.jpg")),
    ],
)
def test_a_flawed_image_fails_the_first_stage_and_is_advised_on_first(scorer, flaw, spoil):
    told = scorer.score(encode(spoil(feed()), "PNG", compress_level=1), explain=True).explanation
    assert told.rules["image_fidelity"].evidence["flaw"] == flaw
    assert (told.stages["perceptual_attention"], told.advice[0].code) == (False, "image_fidelity")


def test_advice_on_a_faint_button_has_its_place_value_and_target(scorer):
    image = feed()
    image.paste(Image.blend(image.crop(BUTTON), Image.new("RGB", (332, 110), image.getpixel((440, 875))), 0.93), BUTTON)
    advice = advice_for(scorer, image, boxes=[("cta", BUTTON)])[0]
    assert (advice.code, advice.box) == ("faint_button", BUTTON)
    assert advice.value < 1.3 < 2 < advice.target
    assert f"its contrast is {advice.value:.1f}:1" in advice.message


def test_advice_on_a_tiny_logo(scorer):
    assert [each.code for each in advice_for(scorer, feed(), boxes=[("logo", (70, 70, 100, 90))])] == ["small_logo"]


def test_advice_on_a_placement(scorer):
    def advice(path, placement):
        return scorer.score(Ad(path, placement=placement), explain=True).explanation.advice

    hidden = advice(STORY, "meta-reels")[0]
    assert (hidden.code, hidden.value) == ("hidden_element", 1)
    assert hidden.box == pytest.approx((340, 1530, 744, 1638), abs=40)
    assert advice(FEED, "meta-reels")[0].message == "Export it at 1080x1920: meta-reels does not take 1080x1080."
    assert advice(FEED, "meta-feed") == ()
    heavy = advice_for(scorer, noise(300, 250), placement="google-display")
    assert ([each.code for each in heavy], heavy[1].target) == (["blank", "heavy_file"], 150)
    # A button's words are not named beside it.
    covered = [("logo", (0.3, 0.02, 0.7, 0.08)), ("cta", (0.3, 0.8, 0.7, 0.86)), ("text", (0.4, 0.81, 0.6, 0.85))]
    named = scorer.score(Ad(STORY, covered, placement="meta-reels"), explain=True).explanation.advice
    assert sorted(each.message.split()[2] for each in named if each.code == "hidden_element") == [
        "button",
        "logo",
        "rating",
    ]


def test_a_threshold_can_be_overridden(scorer):
    told = scorer.score(FEED, explain=Explain(thresholds={"layout_adaptability": 0})).explanation
    assert told.failed_rules("formal_interest") == ["layout_adaptability"]
    assert not re.search(r"_|\d", told.advice[0].message)
    advising = replace(told.rules["layout_adaptability"], gates=False)
    assert all(replace(told, rules=told.rules | {"layout_adaptability": advising}).stages.values())


def test_tone_reads_the_text(scorer, client):
    bait = feed()
    for line, words in enumerate(("Doctors hate this", "one trick! Act now!")):
        ImageDraw.Draw(bait).text((70, 630 + 80 * line), words, "black", ImageFont.load_default(60))
    calm, pushy = (scorer.score(each, explain=Explain(ocr=True)) for each in (FEED, encode(bait, "PNG")))
    assert "Shop now" in calm.explanation.rules["copywriting_tone"].evidence["text"]
    assert [each.explanation.rules["copywriting_tone"].passed for each in (calm, pushy)] == [True, False]
    assert client.score(FEED, explain=Explain(ocr=True)) == calm


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (2, 3000), (120, 60), (40_000, 30)])
def test_any_shape_is_explained(scorer, size):
    brief = {"copy": ["Shop now"], "forbid": ["free"], "logo": ROOT / "examples/sunpress.png"}
    ad = Ad(
        encode(noise(*size), "PNG"),
        [(kind, (0.9, 0.9, 1, 1)) for kind in ("cta", "text", "logo")],
        placement="meta-reels",
    )
    json.dumps(scorer.score(ad, explain=Explain("itti-koch", brief=brief)).to_dict(), allow_nan=False)


@needs_data
@pytest.mark.full
def test_every_sample_encoding_is_explained_as_a_caller_without_options_would_get_it(scorer):
    steps = [load_step(scorer.bundle, step, scorer.settings) for step in describe_steps(scorer.bundle.shapes)]
    for path in sorted((DATA / "formats").rglob("*.*")):
        if isinstance(result := scorer.submit(path, explain=True).result(), Result):
            plain = run_one(steps, Ad(path).to_tensors())["explanation"].item()
            assert Explanation.decoded(plain) == result.explanation, path.name


def plain_call(server, options, outputs):
    given = {"image": FEED.read_bytes(), "placement": b"meta-reels", "explain_options": options}
    inputs = [
        triton.InferInput(name, [1, 1], "BYTES").set_data_from_numpy(np.array([[value]], object))
        for name, value in given.items()
    ]
    with triton.InferenceServerClient(server.address, channel_args=[("grpc.enable_http_proxy", 0)]) as caller:
        answer = caller.infer("adsight", inputs, outputs=[*map(triton.InferRequestedOutput, outputs)])
    return [answer.as_numpy(name)[0].tolist() for name in outputs]


def test_a_plain_grpc_caller_gets_rules_and_advice_as_tensors(server):
    outputs = ["rules_passed", "stages_passed", "advice_codes"]
    passed, stages, codes = plain_call(server, b'{"thresholds": {"image_fidelity": 0}}', outputs)
    assert (passed, stages) == ([0, 1, 1, 1, 1, 1, 1, 1], [False, True, True])
    assert codes == [b"wrong_size", b"hidden_element", b"hidden_element"]
    assert (
        json.loads(plain_call(server, b'{"thresholds": {"image_fidelity": 0}}', ["explanation"])[0][0])["advice"][-1][
            "code"
        ]
        == "image_fidelity"
    )


@pytest.mark.parametrize(
    "options",
    [
        *(b"{", b"[]", b"\xff", b"[" * 9999, b" " * 99_999, b'{"ocr": 1}', b'{"other": 1}', b'{"saliency": []}'),
        *(b'{"thresholds": {"blur": 0.5}}', b'{"thresholds": {"image_fidelity": NaN}}', b'{"thresholds": []}'),
        *(b'{"regions": {"a": [0, 0, 9]}}', b'{"regions": {"a": "abcd"}}', b'{"regions": {"a": [2000, 0, 3000, 9]}}'),
    ],
    ids=lambda options: repr(options[:40]),
)
def test_wrong_options_are_an_invalid_request(server, options):
    with pytest.raises(triton.InferenceServerException, match="invalid_request"):
        plain_call(server, options, ["explanation"])


def test_the_command_adds_explanations_to_json_csv_and_the_table(score):
    status, out, _ = score(STORY, "--region", "title=0,0.2,1,0.3", "--region", "logo=300,260,800,380")
    (record,) = records(out)
    assert (status, [*record["rules"]], [*record["regions"]]) == (0, [*RULES], ["title"])
    assert record["elements"][0].items() >= {"kind": "logo", "box": [300, 260, 800, 380], "confidence": 1}.items()
    assert {"relative_attention", "first_fixation", "fixations"} < record["elements"][0].keys()

    assert (
        "\n    Move the button inside" in score(STORY, "--explain", "--placement", "meta-reels", "--format", "table")[1]
    )
    assert score(STORY, "--explain", "--out", "out.csv")[0] == 0
    assert "1 scored earlier" in score(STORY, "--explain", "--out", "out.csv")[2]
    (row,) = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert json.loads(row["scanpath"]) == record["scanpath"]
    assert "was scored with --explain" in score(STORY, "--out", "out.csv")[2]
