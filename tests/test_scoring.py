"""One contract for every way to score: in process and through the real ensemble, an ad at a time and in batches."""

import functools
import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from adsight import Ad, Failure, Result, Scorer, ScoringError
from adsight.ads import MAX_FILE_BYTES
from adsight.settings import Settings
from adsight.triton.listener import Listener
from adsight.triton.server import Server
from adsight.vocabulary import ATTRIBUTE_LABELS, SCORE_RANGES
from adsight_client import Client
from harness import encode
from helpers import DATA, EXAMPLES, FEED, LEADERBOARD, RECTANGLE, needs_data, noise, score_gap


@pytest.fixture(scope="module")
def torch_scorer():
    with Scorer(runtime="torch-cpu") as opened:
        yield opened


@pytest.fixture(scope="module")
def torch_client():
    with Server(Settings(runtime="torch-cpu"), Listener(port=0)) as server, Client(server.address) as opened:
        yield opened


@pytest.fixture(params=["scorer", "client", "torch_scorer", pytest.param("torch_client", marks=pytest.mark.full)])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def as_alone(either, expected, request):
    """Whether a result is that of its example scored alone. PyTorch rounds differently in each size of batch."""
    if "torch" not in request.node.callspec.params["either"]:
        return lambda result, path: (
            replace(result, file=str(path), input_hash=expected[path].input_hash) == expected[path]
        )

    score_alone = functools.cache(either.score)

    def is_close(result, path):
        alone = score_alone(path)
        return score_gap(result, alone) < 2e-4 and [each.kind for each in result.elements] == [
            each.kind for each in alone.elements
        ]

    return is_close


def test_no_images(either):
    assert either.score_many([]) == []


def test_a_result_is_complete_and_in_range(either):
    result = either.score(LEADERBOARD, heatmap=True, embedding=True)
    assert (result.file, result.model, result.width, result.height) == (str(LEADERBOARD), either.model_id, 728, 90)
    record = json.loads(json.dumps(result.to_dict()))
    assert all(low <= record["scores"][name] <= high for name, (low, high) in SCORE_RANGES.items())
    assert all(record["attributes"][name]["label"] in labels for name, labels in ATTRIBUTE_LABELS.items())
    assert all(0 <= x1 < x2 <= 728 and 0 <= y1 < y2 <= 90 for x1, y1, x2, y2 in (each.box for each in result.elements))
    assert result.heatmap.sum() == pytest.approx(1)
    assert result.embedding.std() > 0


def test_large_outputs_come_only_when_asked_for(either):
    result = either.score(RECTANGLE)
    assert (result.heatmap, result.embedding) == (None, None)


def test_the_models_see_the_example(either):
    result = either.score(FEED, heatmap=True)

    def kinds_at(x, y):
        return {
            each.kind for each in result.elements if each.box[0] < x < each.box[2] and each.box[1] < y < each.box[3]
        }

    assert "text" in kinds_at(250, 370)
    assert "product" in kinds_at(820, 900)
    headline, empty_corner = result.heatmap[19:31, 4:32], result.heatmap[58:, :28]
    assert headline.mean() > 10 * empty_corner.mean()


def test_neighbours_change_nothing_and_order_is_kept(either, as_alone):
    images = [*EXAMPLES, b"broken", FEED.read_bytes()[:9000], "absent.jpg"] * 10
    outcomes = either.score_many(images)
    assert all(as_alone(each, image) for each, image in zip(outcomes, images, strict=True) if image in EXAMPLES)
    assert [each for each in outcomes if isinstance(each, Failure)] == outcomes[4:7] * 10
    assert [each.file for each in outcomes[:4]] == [*map(str, EXAMPLES)]
    assert [each.code for each in outcomes[4:7]] == ["unreadable_image", "unreadable_image", "unreadable_file"]


def test_score_raises_what_score_many_reports(either):
    with pytest.raises(ScoringError, match=r"^unreadable_image: the file is empty$"):
        either.score(b"")


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview])
def test_bytes_score_like_their_file(either, as_alone, wrap):
    result = either.score(wrap(RECTANGLE.read_bytes()))
    assert result.file is None
    assert as_alone(result, RECTANGLE)


def test_a_file_of_megabytes_goes_through(either, as_alone):
    assert as_alone(either.score(RECTANGLE.read_bytes().ljust(20 * 2**20, b"\0")), RECTANGLE)


def test_an_oversized_file_is_refused_unread(either, tmp_path):
    with (tmp_path / "huge.png").open("wb") as sparse:
        sparse.truncate(1000 * MAX_FILE_BYTES)
    assert either.score_many([tmp_path / "huge.png"])[0].code == "image_too_large"


def test_given_boxes_replace_their_kind(either):
    given = [("product", (0, 0, 1080, 1080)), ("cta", (70, 820, 400, 930))]
    result = either.score(Ad(FEED, given, id="a"))
    assert [(each.kind, each.box) for each in result.elements if each.kind in ("product", "cta")] == given
    assert (result.id, result.scores.brand_attention) == ("a", pytest.approx(1, abs=1e-3))


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ([("mascot", (0, 0, 9, 9))], "'mascot' is not one of"),
        ([("logo", (0.5, 0.5, 0.1, 0.1))], "all in pixels or all in fractions"),
        ([("logo", (50, 50, 10, 10))], "covers no area"),
        ([("logo", (400, 0, 500, 90))], "covers no area"),
        ([("logo", (0, 0, float("nan"), 9))], "finite numbers"),
        ([("logo", (0, 0, 9))], "x1, y1, x2, y2"),
        ([("logo", (0, 0, 9, 9))] * 65, "limit of 64"),
    ],
)
def test_wrong_boxes_fail_alone(either, as_alone, boxes, cause):
    before, failure, after = either.score_many([FEED, Ad(RECTANGLE, boxes), FEED])
    assert (failure.code, as_alone(before, FEED), as_alone(after, FEED)) == ("invalid_request", True, True)
    assert cause in failure.message


def test_a_stream_reads_only_a_little_ahead(either):
    taken = itertools.count()
    endless = (b"quick to refuse" for _ in taken)
    assert len(list(itertools.islice(either.stream(endless), 3))) == 3
    assert next(taken) <= 3 + either.look_ahead


def test_explaining_some_ads_leaves_the_others_plain(either):
    futures = [either.submit(path, explain=explain) for path in (FEED, RECTANGLE) for explain in (True, False)]
    assert [each.result().explanation and len(each.result().explanation.scanpath) for each in futures] == [20, None] * 2


def test_wrong_argument_types_are_named(scorer):
    with pytest.raises(TypeError, match="not list"):
        scorer.score(np.zeros((8, 8, 3)).tolist())
    with pytest.raises(TypeError, match="use score"):
        scorer.score_many("ad.jpg")


@pytest.mark.parametrize(
    ("runtime", "precision"),
    [("openvino", "fp32"), ("onnxruntime", "fp32"), ("onnxruntime", "int8"), ("torch-cpu", "fp32")],
)
def test_every_runtime_agrees_with_the_default(expected, runtime, precision):
    with Scorer(runtime=runtime, precision=precision) as other:
        assert max(score_gap(other.score(path), expected[path]) for path in EXAMPLES) < 0.04


def test_a_lossless_copy_scores_the_same(scorer, expected):
    sideways = Image.open(RECTANGLE).convert("RGBA").transpose(Image.Transpose.ROTATE_180)
    sideways.getexif()[274] = 3
    assert score_gap(scorer.score(encode(sideways, "TIFF", exif=sideways.getexif())), expected[RECTANGLE]) < 0.005


@pytest.mark.full
@needs_data
def test_the_server_agrees_on_every_web_ad(scorer, client):
    ads = sorted((DATA / "ads/web_ads").iterdir())
    assert client.score_many(ads) == [expect for expect in scorer.score_many(ads) if isinstance(expect, Result)]


@pytest.mark.full
@needs_data
def test_every_sample_format_is_scored(either):
    outcomes = either.score_many(path for path in DATA.glob("formats/*/*"))
    refused = {each.file.rpartition("/")[2] for each in outcomes if isinstance(each, Failure)}
    assert refused == {"LICENSE", "LICENSE-avif", "LICENSE-pillow", "PngSuite.README"}


def test_the_cache_of_compiled_graphs_changes_no_score_whatever_its_state(expected, tmp_path, monkeypatch):
    def scores_as_expected():
        with Scorer() as scorer:
            return scorer.score(FEED) == expected[FEED]

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert scores_as_expected()
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("adsight/*")}
    assert scores_as_expected()
    assert [path.stat().st_mtime_ns for path in written] == [*written.values()] != []
    for path in written:
        path.write_bytes(path.read_bytes()[:-9000].ljust(path.stat().st_size, b"\0"))
    assert scores_as_expected()
    monkeypatch.setenv("XDG_CACHE_HOME", str(FEED))
    assert scores_as_expected()


@pytest.mark.parametrize(
    "image", [Image.new("RGB", (1080, 1080), "white"), Image.new("RGB", (728, 90), "teal"), noise(600, 500)]
)
def test_blank_and_noisy_images_score_below_every_example(scorer, expected, image):
    scores = scorer.score(encode(image, "PNG")).scores
    for name in ("attention_capture", "conversion_intent", "aesthetic"):
        assert getattr(scores, name) < min(getattr(result.scores, name) for result in expected.values())
