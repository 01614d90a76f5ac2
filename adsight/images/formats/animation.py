"""Plays an animation as a browser does, and finds the frame that is shown longest."""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from PIL import Image

from adsight.errors import ErrorCode, ScoringError
from adsight.images.formats.raster import check_pixel_count, too_many_pixels

MAX_FRAMES = 10_000
MAX_FRAME_PIXELS = 20_000_000  # Playing holds several frames at once.
MAX_ANIMATION_PIXELS = 1_000_000_000
# Browsers slow a frame of up to the first delay down to the second.
_IGNORED_DELAY_MS, _DEFAULT_DELAY_MS = 10, 100
_SAMPLE_SIZE = (128, 128)


class Disposal(Enum):
    KEEP = auto()
    CLEAR = auto()
    RESTORE = auto()


@dataclass(frozen=True)
class Patch:
    """A frame as GIF and APNG store it: a rectangle to lay on what the frames before it left."""

    decode: Callable[[], Image.Image]
    corner: tuple[int, int]
    size: tuple[int, int]
    delay_ms: float
    disposal: Disposal
    blends: bool


def check_frame_count(count: int, size: tuple[int, int]) -> None:
    check_pixel_count(size)
    if count > MAX_FRAMES:
        raise ScoringError(ErrorCode.IMAGE_TOO_LARGE, f"the animation is over the limit of {MAX_FRAMES:,} frames")
    if count > 1 and size[0] * size[1] > MAX_FRAME_PIXELS:
        raise too_many_pixels(f"an animation of {size[0]}x{size[1]}", MAX_FRAME_PIXELS)
    if count * size[0] * size[1] > MAX_ANIMATION_PIXELS:
        raise too_many_pixels(f"an animation of {count} frames of {size[0]}x{size[1]}", MAX_ANIMATION_PIXELS)


def composited(patches: Sequence[Patch], size: tuple[int, int]) -> Iterator[tuple[Image.Image, float]]:
    """Each whole frame with its delay. The next one is drawn on the same image."""
    # A GIF's frame may be empty, or larger than its canvas.
    for extent in {size, *(patch.size for patch in patches if all(patch.size))}:
        check_frame_count(len(patches), extent)
    if len(patches) == 1 and (patches[0].corner, patches[0].size) == ((0, 0), size):
        yield patches[0].decode(), patches[0].delay_ms
        return
    canvas = Image.new("RGBA", size)
    for patch in patches:
        (left, top), (width, height) = patch.corner, patch.size
        box = (left, top, left + width, top + height)
        covered = canvas.crop(box) if patch.disposal is Disposal.RESTORE else 0
        pixels = patch.decode()
        if patch.blends and patch is not patches[0] and pixels.has_transparency_data:
            canvas.alpha_composite(pixels.convert("RGBA"), patch.corner)
        else:
            canvas.paste(pixels.convert("RGBA"), box)
        yield canvas, patch.delay_ms
        if patch.disposal is not Disposal.KEEP:
            canvas.paste(covered, box)


def longest_shown(frames: Iterable[tuple[Image.Image, float]], count: int, loops: bool) -> tuple[Image.Image, int]:
    """The frame and its number, from 1.

    The delays of equal frames add up, and of frames shown equally long the one with most in it wins. An animation
    that stops stays on its last frame, which then wins unless it is blank.
    """
    frames = iter(frames)
    if count == 1:
        return next(frames)[0], 1
    shown_ms: dict[int, float] = defaultdict(float)
    first_numbers: dict[int, int] = {}
    best_rank = (0.0, 0.0)
    for number, (frame, delay_ms) in enumerate(frames, start=1):
        checksum = zlib.crc32(frame.tobytes())
        first_number = first_numbers.setdefault(checksum, number)
        shown_ms[checksum] += delay_ms if delay_ms > _IGNORED_DELAY_MS else _DEFAULT_DELAY_MS
        variety = _variety(frame)
        stays = number == count and not loops and variety > 0
        if (rank := (math.inf if stays else round(shown_ms[checksum], 3), variety)) > best_rank:
            best_rank, best = rank, (frame.copy(), first_number)
    return best


def _variety(frame: Image.Image) -> float:
    """The entropy of its colours and opacity, which is 0 for a blank frame."""
    sample = frame.resize(_SAMPLE_SIZE, Image.Resampling.NEAREST).convert("RGBA").convert("RGBa")
    return sum(band.entropy() for band in sample.split())
