"""GIF."""

import functools
import itertools
import struct
from collections.abc import Iterator

from PIL import Image

from adsight.images.formats.animation import MAX_FRAMES, Disposal, Patch, composited, longest_shown
from adsight.images.formats.raster import Raster

SIGNATURES = (b"GIF87a", b"GIF89a")
_HEADER_BYTES = 13
_GRAPHIC_CONTROL = b"!\xf9"
_LOOP_EXTENSIONS = (b"\x0bNETSCAPE2.0", b"\x0bANIMEXTS1.0")
_LOOP_FOR_EVER = b"\3\1\0\0"
_DISPOSALS = {2: Disposal.CLEAR, 3: Disposal.RESTORE, 4: Disposal.RESTORE}  # Old encoders wrote 4 for 3.


def read_gif(encoded: bytes) -> Raster:
    width, height, flags = struct.unpack_from("<HHB", encoded, 6)
    palette = _palette(encoded, _HEADER_BYTES, flags)
    patches = [*itertools.islice(_patches(encoded, _HEADER_BYTES + len(palette), palette), MAX_FRAMES + 1)]
    if not any(all(patch.size) for patch in patches):
        raise ValueError("it has no frame")
    (left, top), (first_width, first_height) = patches[0].corner, patches[0].size
    size = max(width, left + first_width), max(height, top + first_height)
    loops = any(name + _LOOP_FOR_EVER in encoded for name in _LOOP_EXTENSIONS)
    image, number = longest_shown(composited(patches, size), len(patches), loops)
    return Raster(image, size, frame_number=number, has_several_frames=len(patches) > 1)


def _patches(encoded: bytes, at: int, global_palette: bytes) -> Iterator[Patch]:
    """Like a browser, takes anything that is neither an extension nor a frame for the closing marker."""
    control = b""
    while (introducer := encoded[at : at + 1]) in (b"!", b","):
        if introducer == b"!":
            if encoded.startswith(_GRAPHIC_CONTROL, at):
                control = encoded[at + 2 : at + 7].ljust(5, b"\0")
            at = _past_sub_blocks(encoded, at + 2)
            continue
        left, top, width, height, flags = struct.unpack_from("<4HB", encoded, at + 1)
        local_palette = _palette(encoded, at + 10, flags)
        start = at + 10 + len(local_palette)
        at = _past_sub_blocks(encoded, start + 1)
        _, options, delay, index = struct.unpack("<BBHB", control or bytes(5))
        decode = functools.partial(
            _decode_frame,
            memoryview(encoded)[start:at],
            (width, height),
            local_palette or global_palette,
            is_interlaced=bool(flags & 0x40),
            transparent_index=index if options & 1 else None,
        )
        disposal = _DISPOSALS.get(options >> 2 & 7, Disposal.KEEP)
        yield Patch(decode, (left, top), (width, height), 10 * delay, disposal, blends=True)
        control = b""
    if control and not introducer:
        raise ValueError("it ends before its last frame does")


def _palette(encoded: bytes, at: int, flags: int) -> bytes:
    return encoded[at : at + (6 << (flags & 7))] if flags & 0x80 else b""


def _past_sub_blocks(encoded: bytes, at: int) -> int:
    while at < len(encoded) and encoded[at]:
        at += encoded[at] + 1
    return at + 1


def _decode_frame(
    lzw: memoryview, size: tuple[int, int], palette: bytes, *, is_interlaced: bool, transparent_index: int | None
) -> Image.Image:
    image = Image.frombytes("L", size, lzw[1:].tobytes(), "gif", lzw[0], is_interlaced, -1)
    if palette:
        image.putpalette(palette.ljust(3 * 256, b"\0"))
    if transparent_index is not None:
        image.info["transparency"] = transparent_index
    return image
