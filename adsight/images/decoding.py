"""The one decoder: encoded bytes to upright sRGB pixels, as a browser shows them."""

import functools
import io
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, UnidentifiedImageError

from adsight.errors import ErrorCode, ScoringError
from adsight.images.formats import gif, jpeg, png
from adsight.images.formats.others import read_other
from adsight.images.formats.raster import UPRIGHT_BY_ORIENTATION, Raster, too_many_pixels
from adsight.images.letterbox import fitted_size
from adsight.images.modes import eight_bit, in_mode
from adsight.images.pixels import Pixels
from adsight.images.resizing import resized
from adsight.images.transparency import revealed
from adsight.sources.limits import MAX_FILE_BYTES, check_file_size

# Past this, decoding at a reduced size costs less than moving all the pixels.
PLAIN_JPEG_PIXELS = 2048 * 2048
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")

type LongestSide = int | Callable[[tuple[int, int]], int] | None
"""In pixels, or a function of the stored image's width and height."""

_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
# The sampling factors of 4:4:4, 4:2:2 and 4:2:0.
_USUAL_SAMPLINGS = ((0x11, 0x11, 0x11), (0x21, 0x11, 0x11), (0x22, 0x11, 0x11))


@dataclass(frozen=True)
class Decoded:
    image: Image.Image
    """Upright and RGB, at the size that was asked for."""
    size: tuple[int, int]
    """Width and height of the upright image at full size."""
    first_frame_only: bool
    """The file is an animation or has several pages."""
    frame_number: int
    """Which of those this is, from 1."""
    stored: Image.Image | None
    """What `stored_pixels` would give, if decoding came by it on the way."""
    at_another_size: Callable[[LongestSide], Image.Image] | None
    """Gives what `decode` would, without reading the file again. None for a JPEG, which is read at a reduced size."""


def decode(encoded: bytes | Pixels, longest_side: LongestSide = None, exact: bool = True) -> Decoded:
    """Decodes a file, resized to `longest_side` if given, which is much faster than resizing later.

    `exact` is as for `resized`, and applies to `Decoded.image` alone.
    """
    check_file_size(len(encoded))
    if encoded == b"":
        raise ScoringError(ErrorCode.UNREADABLE_IMAGE, "the file is empty")
    try:
        return _decode(encoded, longest_side, exact)
    except ScoringError:
        raise
    except Image.DecompressionBombError:
        raise too_many_pixels("the image") from None
    except UnidentifiedImageError:
        reason = "not a whole JPEG, PNG, WebP, AVIF, HEIC, GIF, BMP or TIFF image"
        raise ScoringError(ErrorCode.UNREADABLE_IMAGE, reason) from None
    except Exception as error:  # Pillow's plugins raise a dozen types on damaged files.
        raise ScoringError(ErrorCode.UNREADABLE_IMAGE, f"the image is damaged or cut off ({error})") from error


def plain_jpeg_size(encoded: bytes | Pixels) -> tuple[int, int] | None:
    """The size of a whole, upright, sequential sRGB JPEG, which any library reads as `decode` does. Else None."""
    if not (isinstance(encoded, bytes) and encoded.startswith(jpeg.SIGNATURE) and len(encoded) <= MAX_FILE_BYTES):
        return None
    try:
        file = jpeg.parse_jpeg(encoded)
        ids, sampling = zip(*file.components, strict=True)
        if (
            file.is_closed_at_the_end
            and not file.is_progressive  # nvJPEG takes those one at a time, while other batches wait.
            and file.size[0] * file.size[1] <= PLAIN_JPEG_PIXELS
            and sampling in _USUAL_SAMPLINGS
            # These two say that the channels are red, green and blue, and not the usual YCbCr.
            and file.adobe_transform != b"\0"
            and ids[0] != ord("R")
            and file.orientation not in UPRIGHT_BY_ORIENTATION
            and _changes_no_colour(file.profile)
        ):
            # Other libraries fill in missing pixels, and only a pass through the Huffman codes finds those.
            return file.decode((1, 1), grey=True).size
    except Exception:  # `decode` will say what is wrong.
        pass
    return None


def stored_pixels(encoded: bytes | Pixels) -> Image.Image:
    """A file that `decode` has accepted, at full size, not turned, and for `as_grey`: a JPEG spares its colours."""
    return revealed(eight_bit(_read(encoded, None, grey=True).image))


def as_grey(stored: Image.Image) -> NDArray[np.uint8]:
    return np.asarray(_srgb_on_white(eight_bit(stored), None).convert("L") if stored.mode != "L" else stored)


def looks_like_image(first_bytes: bytes) -> bool:
    Image.init()
    return any(accepts and accepts(first_bytes) for _, accepts in (Image.OPEN[name] for name in FORMATS))


def _decode(encoded: bytes | Pixels, longest_side: LongestSide, exact: bool) -> Decoded:
    raster = _read(encoded, longest_side)
    stored = revealed(eight_bit(raster.image))
    shown = functools.partial(_shown, raster, stored)
    size = raster.size[::-1] if raster.orientation in _SIDEWAYS_ORIENTATIONS else raster.size
    is_jpeg = isinstance(encoded, bytes) and encoded.startswith(jpeg.SIGNATURE)
    kept = (None, None) if is_jpeg else (stored, shown)
    return Decoded(shown(longest_side, exact), size, raster.has_several_frames, raster.frame_number, *kept)


def _shown(raster: Raster, stored: Image.Image, longest_side: LongestSide, exact: bool = True) -> Image.Image:
    (width, height), reduction = raster.size, raster.reduction
    # Resizing comes first, so that colour and rotation cost the same for a file of any size.
    pixels = resized(stored, _target(raster.size, longest_side), (width / reduction, height / reduction), exact)
    pixels = _srgb_on_white(pixels, raster.profile)
    if raster.orientation in UPRIGHT_BY_ORIENTATION:
        pixels = pixels.transpose(UPRIGHT_BY_ORIENTATION[raster.orientation])
    return pixels


def _read(encoded: bytes | Pixels, longest_side: LongestSide, grey: bool = False) -> Raster:
    if isinstance(encoded, Pixels):
        return Raster(encoded.image, encoded.image.size, profile=encoded.profile)
    if encoded.startswith(jpeg.SIGNATURE):
        file = jpeg.parse_jpeg(encoded)
        return file.decode(_target(file.size, longest_side), grey)
    if encoded.startswith(png.SIGNATURE):
        return png.read_png(encoded)
    return gif.read_gif(encoded) if encoded.startswith(gif.SIGNATURES) else read_other(encoded)


def _target(size: tuple[int, int], longest_side: LongestSide) -> tuple[int, int]:
    side = longest_side(size) if callable(longest_side) else longest_side
    return fitted_size(*size, side) if side else size


def _srgb_on_white(image: Image.Image, profile: bytes | None) -> Image.Image:
    alpha = image.getchannel("A") if image.mode.endswith("A") else None
    colour = in_mode(image, image.mode.removesuffix("A"))
    transform = _transform_to_srgb(profile, colour.mode) if profile else None
    colour = transform.apply(colour) if transform else in_mode(colour, "RGB")
    return Image.composite(colour, Image.new("RGB", colour.size, "white"), alpha) if alpha else colour


@functools.lru_cache(maxsize=8)
def _changes_no_colour(profile: bytes | None) -> bool:
    colours = np.array([[*itertools.product(range(0, 256, 51), repeat=3)]], np.uint8)
    return abs(np.asarray(_srgb_on_white(Image.fromarray(colours), profile), int) - colours).max() <= 1


@functools.lru_cache(maxsize=8)
def _transform_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        # NOCACHE makes the transform safe to share between threads.
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except ImageCms.PyCMSError:
        return None  # Viewers ignore a profile that is broken or is for another colour space.
