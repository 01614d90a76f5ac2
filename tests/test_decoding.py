import struct
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageDraw, ImageOps, PngImagePlugin

from adsight import ScoringError
from adsight.ads import MAX_FILE_BYTES
from adsight.images.decoding import FORMATS, as_grey, decode, stored_pixels
from harness import encode
from helpers import DATA, RECTANGLE, needs_data, noise, run

AD = Image.open(RECTANGLE).convert("RGB")
SMALL_FILES = {name: encode(noise(48, 32), name) for name in FORMATS}
ANIMATED = ("GIF", "PNG", "WEBP", "AVIF", "TIFF")


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def refusal(encoded):
    with pytest.raises(ScoringError) as caught:
        decode(encoded, 384)
    return caught.value


def animation(image_format):
    first = Image.new("RGB", (64, 48), "red")
    return encode(first, image_format, save_all=True, append_images=[noise(64, 48, seed) for seed in range(3)])


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    whole = encode(Image.new("RGB", (1, 1)), "PNG")
    return whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]


@pytest.mark.parametrize("encoded", [b"", b"plain text", b"<svg/>", b"%PDF-1.7"])
def test_what_is_no_image_is_refused(encoded):
    assert refusal(encoded).code == "unreadable_image"


@pytest.mark.parametrize("image_format", ["PPM", "ICO", "TGA", "EPS", "JPEG2000", "PCX"])
def test_only_the_listed_formats_reach_a_decoder(image_format):
    assert "not a whole JPEG" in refusal(encode(AD, image_format)).message


@pytest.mark.parametrize("image_format", FORMATS)
def test_every_format_gives_the_same_picture(image_format):
    decoded = decode(encode(AD, image_format, quality=95) if image_format != "TIFF" else encode(AD, "TIFF"))
    assert (decoded.size, decoded.image.mode, decoded.first_frame_only) == ((300, 250), "RGB", False)
    assert difference(decoded.image, AD) < 2


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(image_format, orientation):
    tagged = AD.copy()
    tagged.getexif()[ExifTags.Base.Orientation] = orientation
    expected = ImageOps.exif_transpose(tagged)
    decoded = decode(encode(AD, image_format, exif=tagged.getexif().tobytes()), 150)
    assert decoded.size == expected.size
    assert difference(decoded.image, expected.resize(decoded.image.size)) < 4


def test_a_webps_orientation_is_ignored_as_in_chromium():
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    assert difference(decode(encode(AD, "WEBP", lossless=True, exif=exif.tobytes())).image, AD) == 0


@pytest.mark.parametrize(("mode", "image_format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("RGBA", "PNG")])
def test_colour_modes_look_alike(mode, image_format):
    stored = AD.quantize() if mode == "P" else AD.convert(mode)
    assert difference(decode(encode(stored, image_format)).image, AD) < 3


@pytest.mark.parametrize(
    ("values", "image_format"),
    [(np.uint16(128 * 257), "PNG"), (np.uint16(128 * 257), "TIFF"), (np.float32(128.2 / 255), "TIFF")],
)
def test_deep_grey_is_scaled_and_not_clipped(values, image_format):
    encoded = encode(Image.fromarray(np.full((8, 8), values)), image_format)
    assert decode(encoded).image.getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize(
    ("image", "image_format", "options", "expected"),
    [
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", {}, 255),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 128)), "WEBP", {"lossless": True}, 127),
        (Image.new("LA", (8, 8), (0, 128)), "PNG", {}, 127),
        (Image.new("P", (8, 8), 0), "GIF", {"transparency": 0}, 255),
        (Image.new("RGB", (8, 8), (9, 9, 9)), "PNG", {"transparency": (9, 9, 9)}, 255),
        (Image.new("L", (8, 8), 9), "PNG", {"transparency": 9}, 255),
        (Image.new("I;16", (8, 8), 900), "PNG", {"transparency": 900}, 255),
    ],
)
def test_transparency_lies_on_white(image, image_format, options, expected):
    assert decode(encode(image, image_format, **options), 4).image.getpixel((1, 1)) == (expected,) * 3


@pytest.mark.parametrize(
    ("dtype", "white"), [("i4", 255), ("i4", 65535), ("i4", 2**31 - 1), ("f4", 1), ("f4", 255), ("f4", 65535)]
)
def test_32_bit_grey_is_scaled_by_the_range_that_it_holds(dtype, white):
    ramp = np.arange(256).reshape(16, 16)
    encoded = encode(Image.fromarray((ramp * white / 255).astype(dtype)), "TIFF")
    assert difference(decode(encoded).image.getchannel("G"), ramp) == 0


def test_floats_that_overshoot_or_are_missing_do_not_darken_the_rest():
    encoded = encode(Image.fromarray(np.float32([[0.2, 1.04, -0.1, np.nan, np.inf]])), "TIFF")
    assert [*decode(encoded).image.getchannel("G").tobytes()][:3] == [51, 255, 0]


def artwork(words, mark=None, card=None):
    draw = ImageDraw.Draw(image := Image.new("RGBA", (600, 300)))
    if card:
        draw.rounded_rectangle((10, 10, 590, 290), 40, card)
    draw.text((170, 70), "Summer sale\nends soon", words, font_size=64)
    if mark:
        draw.ellipse((30, 90, 150, 210), mark)
    return image


@pytest.mark.parametrize("image_format", ["PNG", "WEBP", "GIF"])
@pytest.mark.parametrize(
    ("image", "backdrop"),
    [
        (artwork("white"), 64),
        (artwork("ivory"), 64),
        (artwork("white", mark="red"), 64),
        (artwork("white", mark="black"), 64),
        (artwork("black"), 255),
        (artwork("gold"), 255),
        (artwork("black", mark="white"), 255),
        (artwork("white", card="navy"), 255),
        (artwork("black", card="white"), 255),
    ],
)
def test_artwork_that_white_would_hide_lies_on_dark_grey(image_format, image, backdrop):
    encoded = encode(image, image_format)
    assert {decode(encoded, side).image.getpixel((0, 0)) for side in (None, 150)} == {(backdrop,) * 3}
    assert as_grey(stored_pixels(encoded))[0, 0] == backdrop


@pytest.mark.parametrize(
    ("chunks", "in_chromium"),
    [
        ({b"gAMA": [45455]}, (200, 100, 40)),
        ({b"gAMA": [100_000]}, (229, 168, 110)),
        ({b"gAMA": [100_000], b"sRGB": b"\0"}, (200, 100, 40)),
        ({b"gAMA": [45455], b"cHRM": [31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000]}, (227, 100, 29)),
        ({b"cICP": bytes([12, 13, 0, 1])}, (215, 93, 6)),
    ],
)
def test_a_pngs_colour_tags_are_applied(chunks, in_chromium):
    tags = PngImagePlugin.PngInfo()
    for kind, body in chunks.items():
        tags.add(kind, body if isinstance(body, bytes) else np.array(body, ">u4").tobytes())
    encoded = encode(Image.new("RGB", (8, 8), (200, 100, 40)), "PNG", pnginfo=tags)
    assert decode(encoded).image.getpixel((0, 0)) == pytest.approx(in_chromium, abs=1)


@pytest.mark.parametrize(
    ("code_points", "stored", "shown"),
    [
        (b"\0\x0c\0\x0d", (200, 100, 40), (213, 94, 7)),
        (b"\0\x09\0\x10", (148,) * 3, (255,) * 3),
        (b"\0\x09\0\x12", (191,) * 3, (255,) * 3),
    ],
    ids=["Display P3", "reference white in PQ", "reference white in HLG"],
)
def test_an_avifs_colour_tags_are_applied(code_points, stored, shown):
    encoded = encode(Image.new("RGB", (16, 16), stored), "AVIF").replace(b"nclx\0\1\0\x0d", b"nclx" + code_points)
    assert decode(encoded).image.getpixel((0, 0)) == pytest.approx(shown, abs=3)


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_and_blue_swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    encoded = encode(Image.new("RGB", (8, 8), "red"), "PNG", icc_profile=red_and_blue_swapped)
    assert decode(encoded).image.getpixel((0, 0)) == pytest.approx((0, 0, 255), abs=2)


def test_a_broken_colour_profile_is_ignored():
    assert difference(decode(encode(AD, "PNG", icc_profile=b"nonsense")).image, AD) == 0


def test_a_tiff_gives_its_first_page_and_says_so():
    decoded = decode(animation("TIFF"))
    assert (decoded.first_frame_only, decoded.frame_number) == (True, 1)
    assert decoded.image.getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=6)


@pytest.mark.parametrize("image_format", ["JPEG", "BMP"])
@pytest.mark.parametrize("size", [(1, 1), (40, 30), (385, 383), (728, 90), (160, 600), (1081, 1351), (1793, 1025)])
def test_the_fast_resize_differs_only_by_rounding(image_format, size):
    encoded = encode(noise(size[0] // 3 + 1, size[1] // 3 + 1).resize(size, Image.Resampling.NEAREST), image_format)
    error = np.asarray(decode(encoded, 384, exact=False).image, int) - np.asarray(decode(encoded, 384).image)
    assert abs(error).max() <= 2
    assert abs(error.mean()) < 0.02


def test_reduced_jpeg_decoding_matches_a_plain_resize():
    large = AD.resize((3001, 2503))
    decoded = decode(encode(large, "JPEG", quality=95), 384)
    assert (decoded.size, decoded.image.size) == ((3001, 2503), (384, 320))
    assert difference(decoded.image, large.resize((384, 320))) < 1.5


@pytest.mark.parametrize(
    "whole",
    [*SMALL_FILES.values(), encode(noise(48, 32), "JPEG", progressive=True), *map(animation, ANIMATED)],
    ids=[*SMALL_FILES, "progressive", *(f"animated-{name}" for name in ANIMATED)],
)
def test_a_file_cut_anywhere_is_refused(whole):
    # The last bytes of some formats are padding or a checksum that no decoder reads.
    for length in np.linspace(1, len(whole) - 16, 60).astype(int):
        assert refusal(whole[:length]).code == "unreadable_image", length


@given(st.sampled_from(FORMATS), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=6))
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_gives_pixels_or_a_coded_error(image_format, changes):
    damaged = bytearray(SMALL_FILES[image_format])
    for position, value in changes:
        damaged[position] = value
    try:
        image = decode(bytes(damaged), 64).image
        outcome = (image.mode, max(image.size))
    except ScoringError as error:
        outcome = error.code
    assert outcome in (("RGB", 64), "unreadable_image", "image_too_large")


@pytest.mark.parametrize("size", [(10_001, 10_000), (60_000, 60_000)])
@pytest.mark.filterwarnings("ignore")
def test_too_many_pixels_are_refused_from_the_header(size):
    assert refusal(png_claiming(*size)).code == "image_too_large"


def test_too_many_bytes_are_refused():
    assert refusal(SMALL_FILES["PNG"].ljust(MAX_FILE_BYTES + 1, b"\0")).code == "image_too_large"


@needs_data
@pytest.mark.parametrize("number", range(2, 9))
def test_a_cameras_orientations_come_out_alike(number):
    upright, turned = (decode((DATA / f"formats/mixed/landscape_{n}.jpg").read_bytes(), 96) for n in (1, number))
    assert turned.size == upright.size
    assert difference(turned.image, upright.image) < 12


@needs_data
@pytest.mark.parametrize("path", sorted(DATA.glob("formats/pngsuite/tb*.png")), ids=lambda path: path.name)
def test_every_kind_of_png_transparency_lies_on_white(path):
    assert decode(path.read_bytes()).image.getpixel((0, 0)) == (255, 255, 255)


def test_a_pixel_bomb_is_refused_under_a_memory_cap(tmp_path):
    Image.new("1", (12_000, 12_000)).save(bomb := tmp_path / "bomb.png")
    program = f"""
import resource, psutil
from adsight.images.decoding import decode
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 64 * 2**20, -1))
decode(open({str(bomb)!r}, "rb").read(), 384)
"""
    assert "image_too_large: 12000x12000" in run(sys.executable, "-c", program).stderr


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_an_alpha_channel_counts_only_if_it_hides_something(mode):
    picture = noise(300, 300).convert(mode)
    opaque = decode(encode(picture.convert(mode[:-1]), "PNG"), 200).image.tobytes()
    assert decode(encode(picture, "PNG"), 200).image.tobytes() == opaque
    picture.putpixel((0, 0), (0,) * len(mode))
    assert decode(encode(picture, "PNG"), 300).image.getpixel((0, 0)) == (255, 255, 255)


FRESH_PAGES = """
import resource
from adsight.ads import Ad
from adsight.bundle import open_bundle
from adsight.steps.preprocess import Preprocessor
preprocess, ad = Preprocessor(open_bundle().shapes), Ad("ad.webp").to_tensors()
for _ in range(5):
    preprocess(ad)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
"""


def test_each_ad_is_decoded_in_the_memory_of_the_last():
    AD.resize((1024, 1024)).save("ad.webp", method=0)
    faults = [*map(int, run(sys.executable, "-c", FRESH_PAGES).stdout.split())]
    assert faults[-1] - faults[-2] < 256  # One copy of its pixels has 1,024 pages.
