"""Pictures in memory and open files score as their lossless file does."""

import io
import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from adsight import Ad, ErrorCode, Explain, ScoringError
from adsight.images import pixels
from adsight.images.decoding import decode, plain_jpeg_size
from adsight.images.formats.colour_tags import cicp_profile
from adsight.images.pixels import Pixels
from harness import encode
from helpers import LEADERBOARD, RECTANGLE, noise, run

AD = Image.open(RECTANGLE).convert("RGB")
ARRAY = np.array(AD)
TENSOR = torch.from_numpy(ARRAY).permute(2, 0, 1).contiguous()
UNREAD = Explain(ocr=False)


def unnamed(result):
    return replace(result, file=None, input_hash="")


FORMS = {
    "PIL": AD,
    "uint8": ARRAY,
    "channels first": ARRAY.transpose(2, 0, 1),
    "flipped view": ARRAY[..., ::-1].copy()[..., ::-1],
    "float32": ARRAY / np.float32(255),
    "float64": ARRAY / 255,
    "batch of one": ARRAY[None],
    "tensor": TENSOR,
    "half tensor": (TENSOR / 255).half(),
    "tensor with gradients": (TENSOR[None] / 255).requires_grad_(),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_pixels(form):
    assert Pixels.of(FORMS[form]).hashed_bytes() == (b"RGB (300, 250) ", b"", AD.tobytes())


def test_bfloat16_is_within_its_own_rounding():
    assert abs(np.asarray(Pixels.of((TENSOR / 255).bfloat16()).image, int) - ARRAY).max() <= 1


def test_pixels_score_and_explain_as_their_file_here_and_on_a_server(scorer, client):
    here, there = (each.score(TENSOR / 255, explain=UNREAD) for each in (scorer, client))
    assert here == there
    assert unnamed(here) == unnamed(scorer.score(RECTANGLE, explain=UNREAD))


def test_a_batch_is_its_images_and_one_image_is_no_batch(scorer, expected):
    batch = torch.stack([TENSOR, TENSOR.flip(2)]) / 255
    first, second = scorer.score_many(batch)
    assert first.scores == expected[RECTANGLE].scores != second.scores
    assert first.input_hash != second.input_hash
    assert scorer.score_many(batch.permute(0, 2, 3, 1).numpy()) == [first, second]
    for one in (ARRAY, TENSOR, ARRAY[..., 0], io.BytesIO(b"a\nb")):
        with pytest.raises(TypeError, match=r"use score\(\) for one"):
            scorer.score_many(one)
    assert scorer.score_many(np.array([str(RECTANGLE)])) == [expected[RECTANGLE]]


def with_alpha(image):
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    return image


def keyed():
    image = AD.quantize(8)
    image.info["transparency"] = 0
    return image


def profiled():
    image = AD.copy()
    image.info["icc_profile"] = cicp_profile(12, 13, False)  # Display P3.
    return image


@pytest.mark.parametrize(
    "image",
    [
        AD.convert("L"),
        AD.convert("1"),
        with_alpha(AD.copy()),
        with_alpha(AD.convert("L")),
        keyed(),
        profiled(),
        Image.fromarray(ARRAY[..., 0].astype(np.uint16) * 257),
        AD.convert("CMYK"),
    ],
    ids=lambda image: image.mode,
)
def test_each_mode_decodes_as_its_file_and_travels_without_loss(image):
    file = encode(image, "TIFF" if image.mode == "CMYK" else "PNG")
    taken = Pixels.of(image)
    assert decode(taken, 200).image.tobytes() == decode(file, 200).image.tobytes()
    assert decode(taken.lossless_file(), 200).image.tobytes() == decode(file, 200).image.tobytes()
    assert plain_jpeg_size(taken) is None


@pytest.mark.parametrize(
    "array", [ARRAY[..., 0], ARRAY[..., :1], ARRAY[None, ..., 0], np.dstack([ARRAY, ARRAY[..., 0]])]
)
def test_grey_and_alpha_arrays(array):
    assert Pixels.of(array).image.tobytes() == Image.fromarray(array.squeeze()).tobytes()


def test_a_photo_that_was_opened_stands_upright():
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    photo = encode(AD, "JPEG", exif=exif)
    assert Pixels.of(Image.open(io.BytesIO(photo)).convert("RGB")).image.size == decode(photo).size == (250, 300)


def test_pixels_too_many_to_send_plain_are_deflated(monkeypatch):
    monkeypatch.setattr(pixels, "MAX_FILE_BYTES", ARRAY.size)
    file = Pixels.of(ARRAY).lossless_file()
    assert len(file) < ARRAY.size
    assert decode(file).image.tobytes() == AD.tobytes()


def test_pixels_have_no_weight_for_a_placement_to_refuse(scorer, client):
    heavy = noise(300, 250)
    as_file = scorer.score(Ad(encode(heavy, "PNG"), placement="google-display"), explain=UNREAD)
    assert (as_file.placement.weight_ok, "heavy_file" in {each.code for each in as_file.explanation.advice}) == (
        False,
        True,
    )
    for each in (scorer, client):
        result = each.score(Ad(heavy, placement="google-display"), explain=UNREAD)
        assert (result.placement.size_ok, result.placement.weight_ok) == (True, None)
        assert "heavy_file" not in {advice.code for advice in result.explanation.advice}


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        (ARRAY / 127.5 - 1, "floats from 0 to 1"),
        (ARRAY.astype(np.float32), "to 255; pass uint8"),
        (np.full((9, 9, 3), np.nan), "from nan"),
        (torch.linspace(-3, 3, 4 * 64 * 64).view(4, 64, 64), "from -3 to 3"),
        (ARRAY.astype(np.int64), "int64 does not say what white is"),
        (ARRAY[:3], "first or last; pass a PIL image"),
        (np.stack([ARRAY, ARRAY]), "a batch of 2; pass it to score_many"),
        (np.zeros((9, 9, 2), np.uint8), "1, 3 or 4 channels"),
        (np.frombuffer(RECTANGLE.read_bytes(), np.uint8), "a file as bytes"),
        (AD.convert("F"), "mode L or RGB"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_could_mean_two_things_says_what_to_pass(scorer, given, advice):
    with pytest.raises(ScoringError, match=advice) as refusal:
        scorer.score(given)
    assert refusal.value.code == ErrorCode.INVALID_REQUEST


def test_bad_pixels_fail_alone(scorer, expected):
    cut = Image.open(io.BytesIO(RECTANGLE.read_bytes()[:3000]))
    (closed := io.BytesIO()).close()
    huge = np.broadcast_to(np.float32(0), (20_000, 20_000, 3))
    *failures, result = scorer.score_many([cut, np.zeros((0, 9, 3), np.uint8), huge, closed, AD])
    assert [each.code for each in failures] == [
        "unreadable_image",
        "unreadable_image",
        "image_too_large",
        "unreadable_file",
    ]
    assert result.scores == expected[RECTANGLE].scores


def test_the_caller_may_close_or_overwrite_what_it_has_handed_in(scorer, expected):
    def handed_in():
        with LEADERBOARD.open("rb") as file:
            yield file
        with Image.open(LEADERBOARD) as image:
            yield image
        for buffer in (np.dstack([ARRAY, np.full(ARRAY.shape[:2], 255, np.uint8)]), TENSOR.clone()):
            yield buffer
            buffer[:] = 0

    scores = [result.scores for result in scorer.stream(handed_in())]
    assert scores == [expected[path].scores for path in (LEADERBOARD, LEADERBOARD, RECTANGLE, RECTANGLE)]


def test_an_open_file_is_read_whole_from_a_saved_buffer_or_a_pipe():
    AD.save(saved := io.BytesIO(), "PNG")
    assert Ad(saved).content() == saved.getvalue()
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(b"ad")
    with open(reading, "rb") as pipe:
        assert Ad(pipe).content() == b"ad"
    with pytest.raises(TypeError, match="binary mode"):
        Ad(io.StringIO())


def test_pixels_and_local_files_import_nothing_heavy():
    program = (
        "import sys, numpy, adsight, adsight_client.cli;"
        f"[adsight.Ad(each).to_tensors() for each in (numpy.zeros((9, 9, 3)), {str(RECTANGLE)!r})];"
        "print(*{'torch', 'ray', 'fsspec', 'aiohttp', 'pyarrow'} & sys.modules.keys())"
    )
    assert run(sys.executable, "-c", program, check=True).stdout == "\n"
