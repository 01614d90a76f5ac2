"""A picture that is in memory already: a PIL image, a numpy array or a torch tensor. torch is never imported."""

import io
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adsight.errors import ErrorCode, ScoringError
from adsight.images.formats.raster import UPRIGHT_BY_ORIENTATION, check_pixel_count, exif_orientation
from adsight.images.modes import eight_bit
from adsight.sources.limits import MAX_FILE_BYTES

_CHANNEL_COUNTS = (1, 3, 4)
_TIFF_TAG_BYTES = 2**16


@dataclass(frozen=True)
class Pixels:
    """Stands where the steps expect a file's bytes."""

    image: Image.Image
    """Upright, in a mode of `eight_bit`, and not shared with the caller."""
    profile: bytes | None = None

    @classmethod
    def of(cls, given: Any) -> "Pixels":
        try:
            return _from_pillow(given) if isinstance(given, Image.Image) else cls(_from_array(given))
        except ScoringError:
            raise
        except Exception as error:  # Pillow reads a file only now, and torch has tensors that hold no values.
            raise ScoringError(ErrorCode.UNREADABLE_IMAGE, f"the image cannot be read ({error})") from error

    def __len__(self) -> int:
        """The weight of its file, which it does not have yet."""
        return 0

    def hashed_bytes(self) -> tuple[bytes, ...]:
        return f"{self.image.mode} {self.image.size} ".encode(), self.profile or b"", self.image.tobytes()

    def lossless_file(self) -> bytes:
        """A plain TIFF, which costs a copy where a PNG costs more than scoring. It is deflated only if it must be."""
        plain_bytes = self.image.width * self.image.height * len(self.image.getbands()) + len(self.profile or b"")
        compression = None if plain_bytes + _TIFF_TAG_BYTES <= MAX_FILE_BYTES else "tiff_adobe_deflate"
        self.image.save(file := io.BytesIO(), "TIFF", compression=compression, icc_profile=self.profile)
        return file.getvalue()


def is_array(given: object) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(given, np.ndarray) or (torch is not None and isinstance(given, torch.Tensor))


def _from_pillow(given: Image.Image) -> Pixels:
    check_pixel_count(given.size)
    if given.mode in ("I", "F"):
        raise _unclear(f"mode {given.mode} does not say what white is; pass a PIL image in mode L or RGB")
    given.load()
    image = eight_bit(given)
    exif = b"" if given.format == "WEBP" else given.info.get("exif") or b""  # As for a file.
    turn = UPRIGHT_BY_ORIENTATION.get(exif_orientation(exif.removeprefix(b"Exif\0\0")))
    image = image.copy() if turn is None else image.transpose(turn)
    image.info = {}
    return Pixels(image, given.info.get("icc_profile") or None)


def _from_array(given: Any) -> Image.Image:
    shape = tuple(given.shape)
    if len(shape) == 4 and shape[0] != 1:
        raise _unclear(f"shape {shape} is a batch of {shape[0]}; pass it to score_many")
    pixels = given[0] if len(shape) == 4 else given[..., None] if len(shape) == 2 else given
    is_first, is_last = (pixels.ndim == 3 and pixels.shape[axis] in _CHANNEL_COUNTS for axis in (0, 2))
    if len(shape) != 2 and is_first and is_last:
        raise _unclear(f"shape {shape} could have its channels first or last; pass a PIL image")
    if not (is_first or is_last):
        raise _unclear(
            f"shape {shape} is no image; pass (height, width, channels) or (channels, height, width) "
            "with 1, 3 or 4 channels, or a file as bytes"
        )
    height, width = pixels.shape[:2] if is_last else pixels.shape[1:]
    check_pixel_count((width, height))
    if not isinstance(pixels, np.ndarray):
        pixels = pixels.detach().cpu()
        pixels = (pixels.float() if pixels.is_floating_point() else pixels).numpy()  # numpy has no bfloat16.
    levels = _levels(pixels)
    if is_last and levels.shape[2] > 1:
        image = Image.fromarray(levels)
        return image.copy() if image.mode == "RGBA" else image  # Pillow would go on reading the caller's memory.
    bands = [Image.fromarray(band) for band in (levels.transpose(2, 0, 1) if is_last else levels)]
    return bands[0].copy() if len(bands) == 1 else Image.merge("RGBA"[: len(bands)], bands)


def _levels(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Rounded as diffusers rounds them for its own PIL images."""
    if pixels.dtype == np.uint8:
        return pixels
    advice = "pass uint8 from 0 to 255, or floats from 0 to 1"
    if pixels.dtype.kind != "f":
        raise _unclear(f"{pixels.dtype} does not say what white is; {advice}")
    levels = np.multiply(pixels, 255, dtype=np.float32)
    np.rint(levels, out=levels)
    if not (levels.min() >= 0 and levels.max() <= 255):
        raise _unclear(f"the values run from {pixels.min():.3g} to {pixels.max():.3g}; {advice}")
    return levels.astype(np.uint8)


def _unclear(message: str) -> ScoringError:
    return ScoringError(ErrorCode.INVALID_REQUEST, message)
