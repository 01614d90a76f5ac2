"""What every format's reader returns, the limit that it checks first, and how it drives a codec."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from PIL import ExifTags, Image

from adsight.errors import ErrorCode, ScoringError

MAX_PIXELS = 100_000_000
CUT_OFF = "it ends before its pixels do"
UPRIGHT_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Raster:
    image: Image.Image
    """In the file's own mode, colour space and orientation."""
    size: tuple[int, int]
    """At full size."""
    orientation: int = 1
    profile: bytes | None = None
    frame_number: int = 1
    """Which frame or page `image` is, from 1."""
    has_several_frames: bool = False
    reduction: int = 1
    """How many times smaller than `size` a JPEG was decoded."""


def check_pixel_count(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise too_many_pixels(f"{size[0]}x{size[1]}")
    if not all(size):
        raise ValueError("it has no pixels")


def too_many_pixels(subject: str, limit: int = MAX_PIXELS) -> ScoringError:
    return ScoringError(ErrorCode.IMAGE_TOO_LARGE, f"{subject} is over the limit of {limit // 10**6:,} megapixels")


def fill(image: Image.Image, decoder: Any, pieces: Iterable[bytes]) -> None:
    """Feeds one of Pillow's decoders until `image` is whole. It must take all of each piece before that."""
    decoder.setimage(image.im, (0, 0, *image.size))
    try:
        for piece in pieces:
            consumed, error = decoder.decode(piece)
            if error < 0:
                raise ValueError("its pixels cannot be decoded")
            if consumed < 0:
                return
            if consumed < len(piece):
                break
    finally:
        decoder.cleanup()
    raise ValueError(CUT_OFF)


def exif_orientation(tiff: bytes) -> int:
    """1 if the block is faulty. Pillow's parser would copy out every tag, however large it claims to be."""
    try:
        order = {b"II*\0": "<", b"MM\0*": ">"}[tiff[:4]]
        (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
        for index in range(*struct.unpack_from(f"{order}H", tiff, directory)):
            *kind, value = struct.unpack_from(f"{order}HHIH", tiff, directory + 2 + 12 * index)
            if kind == [ExifTags.Base.Orientation, 3, 1]:  # One 16-bit number.
                return int(value)
    except (KeyError, struct.error):
        pass
    return 1
