"""A fault in metadata never costs an ad its score, and missing pixels are never scored."""

import itertools
import re
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

from adsight import ScoringError
from adsight.images.decoding import FORMATS, decode, plain_jpeg_size
from harness import encode
from helpers import RECTANGLE, noise
from mutation import CODES, mutants, outcome, valid_files

AD = Image.open(RECTANGLE).convert("RGB")
PNG = encode(AD, "PNG")
JPEG_KINDS = [
    {},
    {"optimize": True, "subsampling": 0},
    {"progressive": True},
    {"restart_marker_blocks": 3},
    {"progressive": True, "restart_marker_rows": 1},
]
EOI = b"\xff\xd9"
TURNED = b"Exif\0\0MM\0*\0\0\0\x08\0\1" + struct.pack(">HHIHH", 274, 3, 1, 6, 0) + bytes(4)
XMP = b'<rdf:Description tiff:Orientation="6"/>'

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True, params=[False, True], ids=["alone", "in a host that loads truncated images"])
def _host(request, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", request.param)


def seen(encoded):
    decoded = decode(encoded)
    return decoded.size, zlib.crc32(decoded.image.tobytes())


def is_refused(encoded):
    try:
        decode(encoded, 64)
    except ScoringError as error:
        return error.code == "unreadable_image" and plain_jpeg_size(encoded) is None
    return False


def chunk(kind, body, checksum_error=0):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body) ^ checksum_error)


def png_of(width, height, compressed, interlaced=False):
    header = chunk(b"IHDR", struct.pack(">IIBBBB?", width, height, 8, 0, 0, 0, interlaced))
    return PNG[:8] + header + chunk(b"IDAT", compressed) + chunk(b"IEND", b"")


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("fault", [b"????\0\0\0\x08", b"MM\0*\xff\xff\xff\xff"], ids=["no header", "wild offset"])
def test_faulty_exif_changes_nothing(image_format, fault):
    (exif := Image.Exif())[271] = "maker"
    sound = encode(AD.resize((64, 48)), image_format, exif=exif.tobytes(), dpi=(72, 72))
    faulty, count = re.subn(rb"(MM\0\*|II\*\0)....", lambda _: fault, sound, count=1, flags=re.DOTALL)
    assert (count, seen(faulty)) == (1, seen(sound))


@pytest.mark.parametrize(
    "extra",
    [
        chunk(b"zTXt", b"workflow\0\0" + zlib.compress(bytes(2**21))),
        chunk(b"iTXt", b"prompt\0\1\0\0\0" + zlib.compress(bytes(2**21))),
        chunk(b"zTXt", b"a\0\7unknown method"),
        chunk(b"tEXt", b"a\0b", checksum_error=1),
        chunk(b"tEXt", b"transparency\0yes") + chunk(b"tEXt", b"interlace\0no") + chunk(b"tEXt", b"icc_profile\0a"),
        chunk(b"tEXt", b"Raw profile type exif\0\n\n\nnot hex"),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + XMP),
        chunk(b"eXIf", TURNED),
        chunk(b"eXIf", TURNED[6:], checksum_error=1),
        chunk(b"iCCP", b"a\0\7"),
        chunk(b"gAMA", b"\0\0\0\1") + chunk(b"sRGB", b""),
        chunk(b"gAMA", (45455).to_bytes(4)) + chunk(b"cHRM", bytes(32)),
        *(chunk(kind, b"\1") for kind in (b"pHYs", b"gAMA", b"cHRM", b"cICP", b"tRNS", b"acTL")),
    ],
    ids=lambda extra: extra[4:8].decode(),
)
def test_png_chunks_that_a_browser_ignores_change_nothing(extra):
    assert seen(PNG[:33] + extra + PNG[33:]) == seen(PNG[:-12] + extra + PNG[-12:]) == seen(PNG)


@pytest.mark.parametrize("kind", [b"zTXt", b"iCCP"])
def test_metadata_is_never_unpacked_past_a_bound(kind):
    bomb = PNG[:33] + chunk(kind, b"a\0\0" + zlib.compress(bytes(2**25), 1)) + PNG[33:]
    tracemalloc.start()
    try:
        assert seen(bomb) == seen(PNG)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("marker", "body"),
    [
        (0xE0, b"JFIF"),
        (0xE1, b"http://ns.adobe.com/xap/1.0/\0" + XMP),
        (0xE1, TURNED[:20]),
        (0xE2, b"ICC_PROFILE\0"),
        (0xE2, b"MPF\0broken"),
        (0xED, b"Photoshop 3.0\x008BIM\3\xed"),
        (0xEE, b"Adobe"),
        (0xFE, b"a thumbnail's end: " + EOI),
    ],
)
def test_jpeg_segments_that_a_browser_ignores_change_nothing(marker, body):
    whole = encode(AD, "JPEG")
    assert seen(whole[:2] + struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body + whole[2:]) == seen(whole)


@pytest.mark.parametrize("frame_marker", [0xC3, 0xC5, 0xC9, 0xCA, 0xCB], ids=hex)
def test_a_jpeg_in_a_coding_that_browsers_lack_is_refused_with_that_reason(frame_marker):
    recoded = encode(AD, "JPEG").replace(b"\xff\xc0", bytes([0xFF, frame_marker]), 1)
    with pytest.raises(ScoringError, match=r"unreadable_image: .* no lossless, hierarchical or arithmetic-coded JPEG"):
        decode(recoded)
    assert plain_jpeg_size(recoded) is None


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
def test_a_jpeg_that_is_cut_and_closed_again_is_refused(options):
    whole = encode(AD, "JPEG", **options)
    before_markers = [found.start() for found in re.finditer(rb"\xff[\xc4\xd0-\xd7\xda]", whole)]
    for length in [*np.linspace(3, len(whole) - 16, 40).astype(int), *before_markers[::5], *before_markers[-3:]]:
        assert is_refused(whole[:length] + EOI), length
    assert is_refused(whole[: len(whole) // 2].ljust(len(whole), b"\0"))


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
def test_a_whole_jpeg_is_read_as_pillow_reads_it_however_it_ends(options, tmp_path):
    for seed, size in enumerate([(1, 1), (8, 8), (17, 40), (64, 33)] * 3):
        (noise(*size, seed) if seed else Image.new("RGB", (256, 256))).save(path := tmp_path / "ad.jpg", **options)
        whole, pillows = path.read_bytes(), Image.open(path)
        for ending in (EOI, b"", b"\0stray" + EOI, b"\xff\xff" + EOI, EOI + b"appended" + whole):
            assert seen(whole[:-2] + ending) == (pillows.size, zlib.crc32(pillows.tobytes()))


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
def test_only_a_sequential_jpeg_is_plain(options):
    assert plain_jpeg_size(encode(AD, "JPEG", **options)) == (None if "progressive" in options else AD.size)


def test_a_jpeg_with_a_hole_is_refused():
    whole = encode(AD, "JPEG", restart_marker_rows=1)
    assert is_refused(whole[: whole.index(b"\xff\xd2")] + whole[whole.index(b"\xff\xd4") :])
    progressive = encode(AD, "JPEG", progressive=True)
    last_table = progressive.rindex(b"\xff\xc4")
    assert is_refused(progressive[: last_table - 200] + progressive[last_table:])


@pytest.mark.parametrize("interlaced", [False, True])
def test_a_png_whose_stream_holds_too_few_rows_is_refused(interlaced):
    # One pixel wide, every row of every pass is a filter's byte and a pixel.
    assert decode(png_of(1, 64, zlib.compress(bytes(2 * 64)), interlaced)).size == (1, 64)
    assert is_refused(png_of(1, 64, zlib.compress(bytes(2 * 63)), interlaced))


@pytest.mark.parametrize("level", [0, 1, 9])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_png_of_many_pieces_is_read_whole(mode, level):
    picture = noise(700, 700).convert(mode)
    picture.paste("red", (0, 300, 700, 600))  # A few of its bytes inflate to more than a piece.
    assert decode(encode(picture, "PNG", compress_level=level)).stored.tobytes() == picture.tobytes()


def test_a_pngs_stream_needs_its_header_and_rows_but_not_its_checksum():
    stream = zlib.compress(b"".join(bytes([0, row]) for row in range(64)))
    for ending in (b"", b"????", stream[-4:] + b"stray"):
        assert seen(png_of(1, 64, stream[:-4] + ending)) == seen(png_of(1, 64, stream))
    for damaged in (b"", stream[:2], stream[:-20], b"??" + stream[2:], stream[:2] + b"\xff" * 99):
        assert is_refused(png_of(1, 64, damaged))


def test_what_follows_a_pngs_last_row_is_not_inflated_past_a_bound():
    # Inflating to the end would meet the bytes that are no deflate block.
    deflater = zlib.compressobj()
    bomb = deflater.compress(bytes(2**23)) + deflater.flush(zlib.Z_FULL_FLUSH) + b"\xff" * 99
    assert seen(png_of(1, 64, bomb)) == seen(png_of(1, 64, zlib.compress(bytes(2 * 64))))


def test_pixels_that_cannot_be_decoded_are_refused():
    assert is_refused(png_of(1, 64, zlib.compress(bytes(2 * 32) + b"\x09" * 2 * 32)))
    gif = encode(AD, "GIF")
    assert is_refused(gif[:6] + gif[6:].replace(struct.pack("<HH", 300, 250), struct.pack("<HH", 300, 260)))
    tiff = encode(AD, "TIFF")
    assert is_refused(tiff.replace(struct.pack("<HHII", 257, 4, 1, 250), struct.pack("<HHII", 257, 4, 1, 260)))


@pytest.mark.parametrize("image_format", FORMATS)
def test_half_a_file_is_refused(image_format):
    whole = encode(noise(48, 32), image_format)
    assert is_refused(whole[: len(whole) // 2])


@pytest.mark.parametrize(("image_format", "marker_bytes"), [("GIF", 1), ("GIF", 2), ("PNG", 12), ("PNG", 5)])
@pytest.mark.parametrize("frames", [[], [AD.rotate(180)]], ids=["still", "animated"])
def test_a_file_that_lacks_only_its_closing_marker_is_whole(image_format, marker_bytes, frames):
    whole = encode(AD, image_format, save_all=True, append_images=frames)
    assert seen(whole[:-marker_bytes]) == seen(whole)


def test_an_apng_that_is_cut_between_frames_is_refused():
    whole = encode(AD, "PNG", save_all=True, append_images=[AD.rotate(180)])
    assert is_refused(whole[: whole.rindex(b"fcTL") - 4])


def test_damaged_files_give_pixels_or_coded_errors():
    assert {outcome(file) for file in valid_files().values()} == {"pixels"}
    assert {outcome(file) for _, file in itertools.islice(mutants(seed=1), 500)} == {"pixels", *CODES}
