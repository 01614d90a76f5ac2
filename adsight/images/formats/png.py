"""PNG and APNG. Text chunks are never unpacked."""

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from isal import isal_zlib
from PIL import Image
from PIL.PngImagePlugin import PngImageFile, putchunk

from adsight.images.formats.animation import Disposal, Patch, check_frame_count, composited, longest_shown
from adsight.images.formats.colour_tags import SRGB, cicp_profile, gamma_profile
from adsight.images.formats.raster import Raster, check_pixel_count, exif_orientation, fill

SIGNATURE = b"\x89PNG\r\n\x1a\n"
MAX_PROFILE_BYTES = 4 * 2**20
_ESSENTIAL = (b"IHDR", b"PLTE", b"IDAT", b"fcTL", b"fdAT")
_OPTIONAL = (b"tRNS", b"cICP", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"eXIf", b"acTL")
_KEY_COLOUR_BYTES = {0: 2, 2: 6}  # By colour type: grey and RGB.
_DISPOSALS = (Disposal.KEEP, Disposal.CLEAR, Disposal.RESTORE)
_ZLIB_HEADER_BYTES = 2
_STORED_BLOCK_BYTES = 2**16 - 1
_PIECE_BYTES = 8 * _STORED_BLOCK_BYTES


@dataclass
class _Chunks:
    header: dict[bytes, bytes] = field(default_factory=dict)
    """The first of each kind that comes before the pixels."""
    still: bytearray = field(default_factory=bytearray)
    frames: list[tuple[bytes, bytearray]] = field(default_factory=list)
    """Each fcTL, and its compressed pixels."""
    is_closed: bool = False


def read_png(encoded: bytes) -> Raster:
    chunks = _gather(encoded)
    header = chunks.header
    codec = _Codec(header)
    check_pixel_count(codec.size)
    if chunks.frames:
        announced, plays = struct.unpack(">II", header[b"acTL"])
        if len(chunks.frames) < announced and not chunks.is_closed:
            raise ValueError("it ends before its last frame does")
        patches = [_patch(codec, *frame) for frame in chunks.frames]
        image, number = longest_shown(composited(patches, codec.size), len(patches), loops=not plays)
    else:
        image, number = codec.decode(chunks.still, codec.size), 1
    orientation = exif_orientation(header.get(b"eXIf", b""))
    return Raster(image, codec.size, orientation, _profile(header), number, len(chunks.frames) > 1)


def _gather(encoded: bytes) -> _Chunks:
    chunks = _Chunks()
    for kind, body in _sound_chunks(encoded):
        if kind == b"IDAT":
            chunks.still += body
        elif kind == b"fcTL":
            if len(chunks.header.get(b"acTL", b"")) == 8:
                # The still image is the first frame if an fcTL comes before it. Otherwise browsers never show it.
                chunks.frames.append((bytes(body), bytearray() if chunks.still else chunks.still))
                check_frame_count(len(chunks.frames), (1, 1))
        elif kind == b"fdAT":
            if chunks.frames:
                chunks.frames[-1][1].extend(body[4:])
        elif kind == b"IEND":
            chunks.is_closed = True
        elif not chunks.still:
            chunks.header.setdefault(kind, bytes(body))
    return chunks


def _sound_chunks(encoded: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Those that affect the picture, up to IEND or to the first that is cut off."""
    view, at = memoryview(encoded), len(SIGNATURE)
    while at + 8 <= len(encoded):
        length, kind = struct.unpack_from(">I4s", encoded, at)
        start, end, at = at + 8, at + 8 + length, at + 12 + length
        if kind == b"IEND":
            yield kind, view[:0]
        if kind == b"IEND" or at > len(encoded):
            return
        if kind in _ESSENTIAL or kind in _OPTIONAL:
            if zlib.crc32(view[start - 4 : end]) == int.from_bytes(view[end:at]):
                yield kind, view[start:end]
            elif kind in _ESSENTIAL:
                raise ValueError(f"its {kind.decode()} chunk fails its checksum")


class _Codec:
    """Pillow reads the pixel format from a file that holds nothing else."""

    def __init__(self, header: dict[bytes, bytes]) -> None:
        if b"IHDR" not in header:
            raise ValueError("it has no header")
        kinds = [b"IHDR", b"PLTE", b"tRNS"]
        if len(header.get(b"tRNS", b"")) < _KEY_COLOUR_BYTES.get(header[b"IHDR"][9], 1):
            kinds.pop()
        bare = io.BytesIO()
        bare.write(SIGNATURE)
        for kind in filter(header.__contains__, kinds):
            putchunk(bare, kind, header[kind])
        putchunk(bare, b"IDAT")
        bare.seek(0)
        self._format = PngImageFile(bare)
        self._palette = header.get(b"PLTE", b"")
        self.size = self._format.size

    def decode(self, compressed: bytearray, size: tuple[int, int]) -> Image.Image:
        mode, info = self._format.mode, self._format.info
        image = Image.new(mode, size, None)
        decoder = Image._getdecoder(mode, "zip", self._format.tile[0].args)
        fill(image, decoder, _as_stored_blocks(compressed))
        if mode == "P":
            if not self._palette:
                raise ValueError("it has no palette")
            image.putpalette(self._palette)
        image.info = info
        return image


def _as_stored_blocks(compressed: bytearray) -> Iterator[bytes]:
    """The same zlib stream with nothing left to inflate, which ISA-L does in half of Pillow's time.

    No block is marked as the last, because Pillow takes the end of the stream for the end of the image.
    """
    view, inflater = memoryview(compressed), isal_zlib.decompressobj(-isal_zlib.MAX_WBITS)
    yield bytes(view[:_ZLIB_HEADER_BYTES])
    for start in range(_ZLIB_HEADER_BYTES, len(view), _PIECE_BYTES):
        waiting: bytes | memoryview = view[start : start + _PIECE_BYTES]
        while not inflater.eof and (rows := memoryview(inflater.decompress(waiting, _PIECE_BYTES))):
            blocks = (rows[at : at + _STORED_BLOCK_BYTES] for at in range(0, len(rows), _STORED_BLOCK_BYTES))
            yield b"".join(
                part for each in blocks for part in (struct.pack("<xHH", len(each), len(each) ^ 0xFFFF), each)
            )
            waiting = inflater.unconsumed_tail


def _patch(codec: _Codec, control: bytes, compressed: bytearray) -> Patch:
    width, height, left, top, delay, units_a_second, disposal, blends = struct.unpack(">4x4I2HB?", control)
    if not (left < left + width <= codec.size[0] and top < top + height <= codec.size[1]):
        raise ValueError("a frame is empty or lies outside it")
    size, delay_ms = (width, height), 1000 * delay / (units_a_second or 100)
    return Patch(lambda: codec.decode(compressed, size), (left, top), size, delay_ms, _DISPOSALS[disposal], blends)


def _profile(header: dict[bytes, bytes]) -> bytes | None:
    """From the first of the colour chunks that is sound, in the standard's order."""
    is_grey = not header[b"IHDR"][9] & 2
    if len(code_points := header.get(b"cICP", b"")) == 4:
        return cicp_profile(code_points[0], code_points[1], is_grey)
    embedded = _inflated(header.get(b"iCCP", b"").partition(b"\0\0")[2])
    if embedded or b"sRGB" in header or len(gamma := header.get(b"gAMA", b"")) != 4:
        return embedded
    given = header.get(b"cHRM", b"")
    chromaticities = tuple(each / 1e5 for each in struct.unpack(">8I", given)) if len(given) == 32 else SRGB
    return gamma_profile(int.from_bytes(gamma) / 1e5, chromaticities, is_grey)


def _inflated(compressed: bytes) -> bytes | None:
    inflater = zlib.decompressobj()
    try:
        profile = inflater.decompress(compressed, MAX_PROFILE_BYTES)
    except zlib.error:
        return None
    return profile if inflater.eof else None
