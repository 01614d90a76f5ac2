"""An animation is scored on the frame that is shown longest."""

import struct

import numpy as np
import pytest
from PIL import Image, ImageSequence

from adsight import ScoringError
from adsight.images.decoding import decode, stored_pixels
from adsight.images.formats.animation import MAX_FRAMES
from harness import encode
from helpers import DATA, RECTANGLE, needs_data

AD = Image.open(RECTANGLE).convert("RGB").resize((96, 80))
OTHER, BLANK = AD.rotate(180), Image.new("RGB", AD.size, "white")
FAINT = Image.blend(BLANK, AD, 0.05)
RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)


def animation(image_format, frames, delays, **options):
    return encode(frames[0], image_format, save_all=True, append_images=frames[1:], duration=delays, **options)


def gap(first, second):
    return np.abs(np.asarray(first.convert("RGB"), float) - np.asarray(second)).mean()


def gif_of(size, *frames):
    """Each frame is one pixel: its x, its colour among red, green and blue, its delay and its disposal."""
    parts = [b"GIF89a", struct.pack("<HHBxx", *size, 0x81), bytes(RED + GREEN + BLUE + BLUE)]
    parts.append(b"!\xff\x0bNETSCAPE2.0\3\1\0\0\0")
    for x, colour, delay, disposal in frames:
        codes = 4 | [RED, GREEN, BLUE].index(colour) << 3 | 5 << 6
        parts.append(b"!\xf9" + struct.pack("<BBHxxc4HxBBHx", 4, disposal << 2, delay, b",", x, 0, 1, 1, 2, 2, codes))
    return b"".join(parts) + b";"


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "WEBP", "AVIF"])
@pytest.mark.parametrize(
    ("frames", "delays", "number"),
    [
        ([BLANK, AD], [100, 3000], 2),
        ([AD, BLANK], [3000, 100], 1),
        ([BLANK, AD, OTHER], [100, 3000, 500], 2),
        ([BLANK, FAINT, AD], [100] * 3, 3),
        ([OTHER, AD], [60, 10], 2),
        ([BLANK, AD], [3000, 100], 1),
    ],
)
def test_the_frame_that_is_shown_longest_is_scored(image_format, frames, delays, number):
    file = animation(image_format, frames, delays, loop=0)
    decoded = decode(file)
    assert (decoded.first_frame_only, decoded.frame_number) == (True, number)
    assert gap(decoded.image, frames[number - 1]) < 6
    assert gap(stored_pixels(file), decoded.image) == 0


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "WEBP"])
def test_an_animation_that_stops_is_scored_on_what_stays_unless_that_is_blank(image_format):
    assert decode(animation(image_format, [OTHER, AD], [2000, 50], loop=2)).frame_number == 2
    assert decode(animation(image_format, [FAINT, AD, BLANK], [50, 2000, 50], loop=2)).frame_number == 2


def test_the_delays_of_equal_frames_add_up():
    decoded = decode(gif_of((1, 1), (0, RED, 25, 1), *[(0, GREEN, 10, 1)] * 3, (0, BLUE, 25, 1)))
    assert (decoded.frame_number, decoded.image.getpixel((0, 0))) == (2, GREEN)


@pytest.mark.parametrize(("disposal", "left"), [(0, GREEN), (1, GREEN), (2, WHITE), (3, RED)])
def test_a_gifs_frames_are_laid_on_what_those_before_them_left(disposal, left):
    image = decode(gif_of((3, 1), (0, RED, 5, 1), (0, GREEN, 5, disposal), (1, BLUE, 99, 1))).image
    assert [image.getpixel((x, 0)) for x in range(3)] == [left, BLUE, WHITE]


def test_an_empty_frame_prolongs_the_one_before_it():
    pause = b"!\xf9" + struct.pack("<BBHxxc9xBx", 4, 0, 99, b",", 2)
    assert decode(gif_of((1, 1), (0, RED, 50, 1), (0, GREEN, 5, 1))[:-1] + pause + b";").frame_number == 2


def test_an_apngs_frames_blend_and_its_fallback_is_never_scored():
    frames = [Image.new("RGBA", (4, 4), colour) for colour in (GREEN, RED, (*BLUE, 128))]
    decoded = decode(animation("PNG", frames, [100, 900], default_image=True, blend=1))
    assert (decoded.frame_number, decoded.image.getpixel((0, 0))) == (2, (127, 0, 128))


@pytest.mark.parametrize(("size", "count"), [((1, 1), MAX_FRAMES + 1), ((5000, 5000), 2), ((4000, 4000), 63)])
def test_an_animation_past_the_limits_is_refused_before_any_decoding(size, count):
    with pytest.raises(ScoringError, match=r"image_too_large: .*animation"):
        decode(gif_of(size, *[(0, RED, 5, 1)] * count))


@needs_data
@pytest.mark.parametrize("name", ["chi.gif", "iss634.gif", "iss634.apng", "iss634.webp"])
def test_other_programs_animations_give_the_frame_that_they_name(name):
    decoded = decode((path := DATA / "formats/mixed" / name).read_bytes())
    frame = ImageSequence.Iterator(Image.open(path))[decoded.frame_number - 1].convert("RGBA")
    assert gap(Image.alpha_composite(Image.new("RGBA", frame.size, "white"), frame), decoded.image) < 0.1
