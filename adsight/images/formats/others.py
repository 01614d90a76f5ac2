"""WebP, AVIF, HEIC, BMP and TIFF, whose containers Pillow and its libraries read."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageSequence, TiffImagePlugin

from adsight.images.formats.animation import check_frame_count, longest_shown
from adsight.images.formats.colour_tags import cicp_profile
from adsight.images.formats.raster import CUT_OFF, Raster, check_pixel_count, exif_orientation

_CHECKED_PAGES = 256  # Pillow finds a TIFF's pages in quadratic time.
# An entry of a HEIF container's item list, up to the type, if that is EXIF. Orientation is stored elsewhere.
_EXIF_ITEM = re.compile(rb"(infe(?:\x02.{7}|\x03.{9}))Exif", re.DOTALL)
_CODE_POINTS = re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL)  # Primaries and transfer.
_SIGNED = 2  # A TIFF's SampleFormat.

# Ultralytics replaces Image.open with one that answers a damaged file by installing a package.
_open = Image.open
pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def read_other(encoded: bytes) -> Raster:
    if _is_heif_container(encoded):
        encoded = _EXIF_ITEM.sub(rb"\1skip", encoded)
    image = _open(_StrictReader(encoded), formats=["WEBP", "AVIF", "HEIF", "BMP", "TIFF"])
    check_pixel_count(image.size)
    if image.format == "HEIF":
        # The plugin would hide a decoder's error if any library has set Pillow's LOAD_TRUNCATED_IMAGES.
        photo = pillow_heif.open_heif(io.BytesIO(encoded)).to_pillow()
        return Raster(photo, photo.size, profile=_profile(photo, encoded))
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return _first_page(image, encoded)
    count = getattr(image, "n_frames", 1)
    check_frame_count(count, image.size)
    frame, number = longest_shown(_frames(image, count), count, loops=not image.info.get("loop"))
    # Browsers ignore a WebP's EXIF. An AVIF's here is Pillow's account of the rotation that its container asks for.
    exif = image.info.get("exif", b"") if image.format == "AVIF" else b""
    orientation = exif_orientation(exif.removeprefix(b"Exif\0\0"))
    return Raster(frame, frame.size, orientation, _profile(image, encoded), number, count > 1)


def _profile(image: Image.Image, encoded: bytes) -> bytes | None:
    embedded: bytes | None = image.info.get("icc_profile")
    if not embedded and _is_heif_container(encoded) and (found := _CODE_POINTS.search(encoded)):
        return cicp_profile(found[1][0], found[2][0], image.mode.startswith("L"))
    return embedded


def _is_heif_container(encoded: bytes) -> bool:
    return encoded[4:8] == b"ftyp"


class _StrictReader(io.BytesIO):
    """With LOAD_TRUNCATED_IMAGES, Pillow takes an empty read for the end of the pixels."""

    def read(self, size: int | None = -1) -> bytes:
        chunk = super().read(size)
        if not chunk and self.tell() >= len(self.getvalue()):  # At the end, it may ask for nothing.
            raise OSError(CUT_OFF)
        return chunk


def _frames(image: Image.Image, count: int) -> Iterator[tuple[Image.Image, float]]:
    for index in range(count):
        image.seek(index)
        image.load()
        yield image, image.info.get("duration", 0)


def _first_page(image: TiffImagePlugin.TiffImageFile, encoded: bytes) -> Raster:
    for page in itertools.islice(ImageSequence.Iterator(_open(io.BytesIO(encoded), formats=["TIFF"])), _CHECKED_PAGES):
        tags = page.getexif()
        starts, lengths = (tags.get(tag, 0) for tag in (ExifTags.Base.StripOffsets, ExifTags.Base.StripByteCounts))
        if np.max(np.add(starts, lengths)) > len(encoded):
            raise ValueError("it ends before its last page does")
    boxes = {tile.extents for tile in image.tile if tile.extents}
    if sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in boxes) < image.width * image.height:
        raise ValueError("a stretch of its pixels is missing")
    has_several, profile = image.is_animated, image.info.get("icc_profile")
    image.load()  # This also turns it upright.
    pixels = _grey_from_32_bits(image) if image.mode in ("I", "F") else image
    return Raster(pixels, image.size, 1, profile if isinstance(profile, bytes) else None, 1, has_several)


def _grey_from_32_bits(image: TiffImagePlugin.TiffImageFile) -> Image.Image:
    """Such a file does not say what white is, so it is the least usual value that the brightest pixel fits."""
    values: Any = np.asarray(image)
    is_signed = _SIGNED in image.tag_v2.get(ExifTags.Base.SampleFormat, ())
    if image.mode == "I" and not is_signed:
        values = values.view(np.uint32)
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    peak = float(values.max())
    whites = (1, 255, 65535) if image.mode == "F" else (255, 65535)
    # Sharpening and resampling overshoot.
    white = next((each for each in whites if peak <= 1.5 * each), 2**31 if is_signed else 2**32)
    values.clip(0, white, out=values)
    values *= 255 / white
    return Image.fromarray(values.round(out=values).astype(np.uint8))
