"""The one decoder: encoded bytes to upright sRGB pixels, as a viewer shows them."""

import functools
import io
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageSequence, JpegImagePlugin, UnidentifiedImageError

from adsight.ads import MAX_FILE_BYTES, check_file_size
from adsight.errors import ErrorCode, ScoringError
from adsight.images.letterbox import fitted_size

MAX_PIXELS = 100_000_000
# Past this, decoding at a reduced size costs less than moving all the pixels.
PLAIN_JPEG_PIXELS = 2048 * 2048
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")

LongestSide: TypeAlias = int | Callable[[tuple[int, int]], int] | None
"""In pixels, or a function of the stored image's width and height."""

_UPRIGHT_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
_CHECKED_PAGES = 256  # Pillow finds a TIFF's pages in quadratic time.

# Ultralytics replaces Image.open with one that answers a damaged file by installing a package.
_open = Image.open
pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


@dataclass(frozen=True)
class Decoded:
    image: Image.Image
    """Upright and RGB, at the size that was asked for."""
    size: tuple[int, int]
    """Width and height of the upright image at full size."""
    first_frame_only: bool
    """The file is an animation or has several pages."""
    stored: Image.Image | None
    """What `stored_pixels` would give, if decoding came by it on the way."""


def decode(encoded: bytes, longest_side: LongestSide = None) -> Decoded:
    """Decodes a file, resized to `longest_side` if given, which is much faster than resizing later."""
    check_file_size(len(encoded))
    try:
        return _decode(encoded, longest_side)
    except ScoringError:
        raise
    except Image.DecompressionBombError:
        raise _too_many_pixels("the image") from None
    except UnidentifiedImageError:
        reason = "not a whole JPEG, PNG, WebP, AVIF, HEIC, GIF, BMP or TIFF image" if encoded else "the file is empty"
        raise ScoringError(ErrorCode.UNREADABLE_IMAGE, reason) from None
    except Exception as error:  # Pillow's plugins raise a dozen types on damaged files.
        raise ScoringError(ErrorCode.UNREADABLE_IMAGE, f"the image is damaged or cut off ({error})") from error


def plain_jpeg_size(encoded: bytes) -> tuple[int, int] | None:
    """The size of a whole, upright sRGB JPEG, which any JPEG library reads as `decode` does. None for all else."""
    if not (encoded.endswith(b"\xff\xd9") and len(encoded) <= MAX_FILE_BYTES):
        return None
    try:
        image = _open(io.BytesIO(encoded), formats=["JPEG"])
        is_plain = (
            (image.format, image.mode) == ("JPEG", "RGB")
            and image.width * image.height <= PLAIN_JPEG_PIXELS
            and JpegImagePlugin.get_sampling(image) >= 0
            # These two say that the channels are red, green and blue, and not the usual YCbCr.
            and image.info.get("adobe_transform") != 0
            and getattr(image, "layer")[0][0] != ord("R")  # noqa: B009
            and image.getexif().get(ExifTags.Base.Orientation) not in _UPRIGHT_BY_ORIENTATION
            and _changes_no_colour(image.info.get("icc_profile"))
        )
    except Exception:  # `decode` will say what is wrong.
        return None
    return image.size if is_plain else None


def stored_pixels(encoded: bytes) -> Image.Image:
    """A file that `decode` has accepted, at full size, not turned, and for `as_grey`: a JPEG spares its colours."""
    image = _open(io.BytesIO(encoded), formats=FORMATS)
    image.draft("L", image.size)
    return image


def as_grey(stored: Image.Image) -> NDArray[np.uint8]:
    return np.asarray(_srgb_on_white(_eight_bit(stored), None).convert("L") if stored.mode != "L" else stored)


def looks_like_image(first_bytes: bytes) -> bool:
    Image.init()
    return any(accepts and accepts(first_bytes) for _, accepts in (Image.OPEN[name] for name in FORMATS))


def _decode(encoded: bytes, longest_side: LongestSide) -> Decoded:
    image = _open(io.BytesIO(encoded), formats=FORMATS)
    size = image.size
    if size[0] * size[1] > MAX_PIXELS:
        raise _too_many_pixels(f"{size[0]}x{size[1]}")
    _check_whole(encoded, image.format)
    # The further images of an MPO or HEIC photo are previews and depth maps, not frames.
    first_frame_only = image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)

    side = longest_side(size) if callable(longest_side) else longest_side
    target = fitted_size(*size, side) if side else size
    drafted = image.draft(None, target)
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    profile = image.info.get("icc_profile")

    # Resizing comes first, so that colour and rotation cost the same for a file of any size.
    pixels = _resized(_eight_bit(image), target, drafted[1] if drafted else None)
    pixels = _srgb_on_white(pixels, profile)
    if orientation in _UPRIGHT_BY_ORIENTATION:
        pixels = pixels.transpose(_UPRIGHT_BY_ORIENTATION[orientation])
    upright_size = (size[1], size[0]) if orientation in _SIDEWAYS_ORIENTATIONS else size
    return Decoded(pixels, upright_size, first_frame_only, None if drafted else image)


def _too_many_pixels(subject: str) -> ScoringError:
    return ScoringError(ErrorCode.IMAGE_TOO_LARGE, f"{subject} is over the limit of {MAX_PIXELS // 10**6} megapixels")


class _StrictReader(io.BytesIO):
    def read(self, size: int | None = -1) -> bytes:
        chunk = super().read(size)
        if size and not chunk:
            raise OSError("it ends before its last frame does")
        return chunk


def _check_whole(encoded: bytes, image_format: str | None) -> None:
    """Walks to the end of the formats whose first frame decodes even when the rest is missing."""
    if image_format == "PNG":
        _open(io.BytesIO(encoded), formats=["PNG"]).verify()
    elif image_format == "GIF":
        getattr(_open(_StrictReader(encoded), formats=["GIF"]), "n_frames")  # noqa: B009
    elif image_format == "TIFF":
        pages = ImageSequence.Iterator(_open(io.BytesIO(encoded), formats=["TIFF"]))
        for page in itertools.islice(pages, _CHECKED_PAGES):
            tags = page.getexif()
            starts, lengths = (tags.get(tag, 0) for tag in (ExifTags.Base.StripOffsets, ExifTags.Base.StripByteCounts))
            if np.max(np.add(starts, lengths)) > len(encoded):
                raise OSError("it ends before its last page does")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Returns the image in mode L, LA, RGB, RGBA or CMYK."""
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips at 255, which turns deep greys white.
        deep = np.asarray(image)
        grey = Image.fromarray((deep * 255 if image.mode == "F" else deep >> 8).clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            grey.putalpha(Image.fromarray(deep != image.info["transparency"]))
        return grey
    mode = "L" if image.mode in ("1", "L", "LA") else "CMYK" if image.mode == "CMYK" else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return image if image.mode == mode else image.convert(mode)


def _resized(image: Image.Image, size: tuple[int, int], box: tuple[float, float, float, float] | None) -> Image.Image:
    # Pillow would premultiply alpha itself, but would then skip the fast first reduction.
    premultiplied = image.convert(image.mode.replace("A", "a")) if image.mode.endswith("A") else image
    return premultiplied.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=2.0).convert(image.mode)


def _srgb_on_white(image: Image.Image, profile: bytes | None) -> Image.Image:
    alpha = image.getchannel("A") if image.mode.endswith("A") else None
    colour = image.convert(image.mode.removesuffix("A"))
    transform = _transform_to_srgb(profile, colour.mode) if profile else None
    colour = transform.apply(colour) if transform else colour.convert("RGB")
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
