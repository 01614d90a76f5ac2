"""JPEG. libjpeg paints grey whatever a marker cuts short, so it is shown no marker until a scan has proved whole."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from PIL import Image

from adsight.images.formats.raster import CUT_OFF, Raster, check_pixel_count, exif_orientation, fill

SIGNATURE = b"\xff\xd8\xff"
MAX_SCANS = 100  # Each is a pass over the whole image. Chromium stops here too.

_SOI, _EOI = b"\xff\xd8", b"\xff\xd9"
_BASELINE, _EXTENDED, _PROGRESSIVE, _DHT, _RST0, _SOS, _DQT, _DRI = 0xC0, 0xC1, 0xC2, 0xC4, 0xD0, 0xDA, 0xDB, 0xDD
_APP0, _APP1, _APP2, _APP14 = 0xE0, 0xE1, 0xE2, 0xEE
_OTHER_CODINGS = (0xC3, 0xC5, 0xC6, 0xC7, 0xC9, 0xCA, 0xCB, 0xCD, 0xCE, 0xCF)
_ICC = b"ICC_PROFILE\0"
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}

# A marker that starts a segment or ends the image.
MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_RESTART_CYCLE = b"".join(bytes([0xFF, _RST0 + number]) for number in range(8))
# The Huffman decoder reads 7 bytes ahead. These bits are all ones, which is no code, so they cannot stand in for data.
_READ_AHEAD = b"\xff\0" * 7


@dataclass
class Jpeg:
    """A file's first image, taken apart. Further ones are a photo's previews and depth maps."""

    size: tuple[int, int] = (0, 0)
    components: list[tuple[int, int]] = field(default_factory=list)
    """Each one's id and sampling factors."""
    orientation: int = 1
    profile: bytes | None = None
    adobe_transform: bytes = b""
    is_progressive: bool = False
    is_closed_at_the_end: bool = False
    scans: list[tuple[bytes, bytes]] = field(default_factory=list)
    """Each with the segments that it needs before it, and the restart marker that would come next in it."""

    def decode(self, target: tuple[int, int] | None = None, grey: bool = False) -> Raster:
        """As small as libjpeg can make it that is no smaller than `target`. `grey` spares the colours of most files."""
        (width, height), mode = self.size, _MODES[len(self.components)]
        mode = "L" if grey and mode == "RGB" else mode
        excess = min(width // target[0], height // target[1]) if target else 1
        reduction = max(factor for factor in (1, 2, 4, 8) if factor <= max(excess, 1))
        image = Image.new(mode, (-(-width // reduction), -(-height // reduction)), None)
        decoder = Image._getdecoder(mode, "jpeg", ("CMYK;I" if mode == "CMYK" else mode, ""), (reduction, 0))
        fill(image, decoder, self._pieces())
        return Raster(image, self.size, self.orientation, self.profile, reduction=reduction)

    def _pieces(self) -> Iterator[bytes]:
        """After a whole scan the decoder skips stray bytes and restart markers. In a short one it holds them back."""
        for scan, next_restart in self.scans:
            yield from (scan, b"\0", next_restart + b"\0")
        yield _EOI


def parse_jpeg(encoded: bytes) -> Jpeg:
    jpeg, view = Jpeg(), memoryview(encoded)
    needed = bytearray(_SOI)
    exif, profile_parts, scan_headers = b"", [], []
    has_restarts = False
    found = MARKER.search(encoded, len(_SOI))
    while found and found[0] not in (_SOI, _EOI):
        marker, start = found[0][1], found.start()
        end = start + 2 + max(2, int.from_bytes(view[start + 2 : start + 4]))
        body, found = encoded[start + 4 : end], MARKER.search(encoded, end)
        if marker == _SOS:
            if len(jpeg.scans) == MAX_SCANS:
                raise ValueError(f"it has more than {MAX_SCANS} scans")
            # A download that was given its full size in advance, and then stopped, ends in zeros.
            stop = found.start() if found else len(encoded.rstrip(b"\0"))
            next_restart = _next_restart(view[end:stop] if has_restarts else view[:0])
            jpeg.scans.append((b"".join((needed, view[start:stop], _READ_AHEAD)), next_restart))
            scan_headers.append(body)
            needed.clear()
        elif marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            if jpeg.components:
                raise ValueError("it has two frame headers")
            _note_frame(jpeg, body)
            jpeg.is_progressive = marker == _PROGRESSIVE
            needed += view[start:end]
        elif marker in _OTHER_CODINGS:
            raise ValueError("browsers show no lossless, hierarchical or arithmetic-coded JPEG")
        elif marker in (_DHT, _DQT, _DRI, _APP0, _APP14):  # The last two say which colour space it is in.
            has_restarts |= marker == _DRI
            if marker == _APP14 and body.startswith(b"Adobe"):
                jpeg.adobe_transform = body[11:12]
            needed += view[start:end]
        elif marker == _APP1 and body.startswith(b"Exif\0") and not jpeg.scans:
            exif = exif or body[6:]
        elif marker == _APP2 and body.startswith(_ICC) and not jpeg.scans:
            profile_parts.append(body.removeprefix(_ICC))
    _check_scans_cover(jpeg, scan_headers)
    jpeg.orientation = exif_orientation(exif)
    jpeg.is_closed_at_the_end = bool(found and found[0] == _EOI and found.end() == len(encoded))
    # Each part starts with its number and with how many there are.
    if profile_parts and [*profile_parts[0][1:2]] == [len(profile_parts)]:
        jpeg.profile = b"".join(part[2:] for part in sorted(profile_parts))
    return jpeg


def _note_frame(jpeg: Jpeg, header: bytes) -> None:
    bits, height, width, count = struct.unpack_from(">BHHB", header)
    jpeg.size, jpeg.components = (width, height), [*struct.iter_unpack("BBx", header[6:])]
    check_pixel_count(jpeg.size)
    if bits != 8 or count not in _MODES or count != len(jpeg.components):
        raise ValueError(f"browsers show no JPEG of {count} channels of {bits} bits")


def _next_restart(scan: memoryview) -> bytes:
    restarts = b"".join(_RESTART.findall(scan))
    expected = _RESTART_CYCLE * (len(restarts) // len(_RESTART_CYCLE) + 1)
    if not expected.startswith(restarts):
        raise ValueError("a stretch of its pixels is missing")
    return expected[len(restarts) :][:2]


def _check_scans_cover(jpeg: Jpeg, scan_headers: list[bytes]) -> None:
    """Every bit of every coefficient of every component must be in some scan."""
    missing = {component: set(range(64)) for component, _ in jpeg.components}
    for header in scan_headers:
        first, last, approximation = header[-3:] if jpeg.is_progressive else (0, 63, 0)
        if not approximation & 0xF:
            for component in missing.keys() & header[1:-3:2]:
                missing[component].difference_update(range(first, last + 1))
    if not missing or any(missing.values()):
        raise ValueError(CUT_OFF)
