"""How much memory a file takes to decode, told from its header so that the gate need decode nothing."""

import io
import re
import struct

from PIL import BmpImagePlugin, GifImagePlugin, TiffImagePlugin

from adsight.brief import MAX_LOGO_PIXELS
from adsight.ensemble import PAGE_PIXELS
from adsight.images.formats import jpeg
from adsight.images.formats.raster import MAX_PIXELS

# The decoder's peak in bytes a pixel, measured on each kind's costliest form. A test holds the decoder to them.
JPEG = 4.5
JPEG_COEFFICIENTS = 2  # For each channel.
OPAQUE = 6
WITH_ALPHA = 9.3
CONVERTED = 13
HEIF = 16
WEBP = 18
ANY_STILL = 20
ANIMATION = 27
READING_COPIES = 12.5
"""What reading text adds, for each pixel that is read."""
FILE_COPIES = 3

_JPEG_FRAMES, _PROGRESSIVE, _SCAN = (0xC0, 0xC1, 0xC2), 0xC2, 0xDA
_HEIF_EXTENT = re.compile(rb"ispe\0{4}(.{8})|av01\0{6}.{18}(.{4})", re.DOTALL)  # Of an image, or of a track.
_HEIF_BITS = re.compile(rb"pixi\0{4}.(.)", re.DOTALL)


def decoding_bytes(encoded: bytes, reads_text: bool = False) -> int:
    """Nothing for the pixels of a file that the decoder will refuse on its header."""
    pixels, bytes_a_pixel = _pixels_and_cost(encoded)
    decoded = pixels * bytes_a_pixel + min(pixels, PAGE_PIXELS) * READING_COPIES * reads_text
    return int(decoded) * (pixels <= MAX_PIXELS) + FILE_COPIES * len(encoded)


def logo_bytes(encoded: bytes) -> int:
    """For the logo of a request's brief."""
    pixels, bytes_a_pixel = _pixels_and_cost(encoded) if encoded else (0, 0)
    return int(min(pixels, MAX_LOGO_PIXELS) * bytes_a_pixel)


def _pixels_and_cost(encoded: bytes) -> tuple[int, float]:
    try:
        return _by_format(encoded)
    except Exception:  # Pillow's plugins raise a dozen types on damaged files.
        return 0, 0


def _by_format(encoded: bytes) -> tuple[int, float]:
    if encoded.startswith(b"\xff\xd8"):
        return _jpeg(encoded)
    if encoded.startswith(b"\x89PNG"):
        return _png(encoded)
    if encoded.startswith(b"RIFF"):
        return _webp(encoded)
    if encoded[4:8] == b"ftyp":
        return _heif(encoded)
    if encoded.startswith(b"GIF"):
        gif = GifImagePlugin.GifImageFile(io.BytesIO(encoded))
        return gif.width * gif.height, ANY_STILL
    if encoded.startswith(b"BM"):
        bmp = BmpImagePlugin.BmpImageFile(io.BytesIO(encoded))
        return bmp.width * bmp.height, WITH_ALPHA
    tiff = TiffImagePlugin.TiffImageFile(io.BytesIO(encoded))
    is_deep = max(tiff.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, [1])) > 8
    return tiff.width * tiff.height, ANY_STILL if is_deep else CONVERTED


def _jpeg(encoded: bytes) -> tuple[int, float]:
    """libjpeg keeps every coefficient unless one scan holds them all."""
    at, frame, height, width, channels = 2, 0, 0, 0, 0
    while (found := jpeg.MARKER.search(encoded, at)) and (marker := found[0][1]) != _SCAN:
        if marker in _JPEG_FRAMES:
            frame, (height, width, channels) = marker, struct.unpack_from(">3xHHB", encoded, found.end())
        at = found.end() + int.from_bytes(encoded[found.end() : found.end() + 2])
    if found and (frame == _PROGRESSIVE or encoded[found.end() + 2] < channels):
        return width * height, JPEG_COEFFICIENTS * channels + (JPEG if channels == 4 else JPEG / 3)
    return width * height, JPEG


def _png(encoded: bytes) -> tuple[int, float]:
    width, height, bits, colour_type = struct.unpack_from(">IIBB", encoded, encoded.index(b"IHDR") + 4)
    at, kinds = 8, set()
    while (kind := encoded[at + 4 : at + 8]) not in (b"IDAT", b""):
        kinds |= {kind} & {b"acTL", b"tRNS"}
        at += 12 + int.from_bytes(encoded[at : at + 4])
    if b"acTL" in kinds:
        return width * height, ANIMATION
    if b"tRNS" in kinds or (bits, colour_type) == (16, 0):
        return width * height, CONVERTED
    return width * height, WITH_ALPHA if colour_type & 4 else OPAQUE


def _webp(encoded: bytes) -> tuple[int, float]:
    """Pillow would set up the whole decoder, canvases included."""
    if encoded[12:16] == b"VP8X":
        width, height = (1 + int.from_bytes(encoded[at : at + 3], "little") for at in (24, 27))
        return width * height, ANIMATION if encoded[20] & 2 else WEBP
    if encoded[12:16] == b"VP8L":
        (sides,) = struct.unpack_from("<I", encoded, 21)
        return (1 + (sides & 0x3FFF)) * (1 + (sides >> 14 & 0x3FFF)), WEBP
    width, height = struct.unpack_from("<HH", encoded, 26)
    return (width & 0x3FFF) * (height & 0x3FFF), WEBP


def _heif(encoded: bytes) -> tuple[int, float]:
    """AVIF and HEIC. The largest extent is the picture's; the others are its tiles and previews."""
    extents = (
        struct.unpack(">II", found[1]) if found[1] else struct.unpack(">HH", found[2])
        for found in _HEIF_EXTENT.finditer(encoded)
    )
    is_sequence = b"avis" in encoded[: min(int.from_bytes(encoded[:4]), 256)]
    is_deep = any(bits[0] > 8 for bits in _HEIF_BITS.findall(encoded))  # Its planes take twice as much.
    return max(width * height for width, height in extents), ANIMATION if is_sequence or is_deep else HEIF
