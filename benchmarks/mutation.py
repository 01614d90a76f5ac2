"""Feeds the decoder damaged copies of valid files. Each must give pixels or a coded error, and soon.

python benchmarks/mutation.py --seconds 600 --seed 0
"""

import argparse
import random
import resource
import time
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from adsight import ScoringError
from adsight.explain.fidelity import cut_crops
from adsight.images.decoding import FORMATS, decode, plain_jpeg_size, stored_pixels
from harness import encode

SIDE = 64
CODES = ("unreadable_image", "image_too_large")
_MARKERS = (b"\xff\xd9", b"\xff\xd0", b"\xff\xda", b"\xff" * 4, bytes(4), b"\x7f\xff\xff\xff", b"\0\0\0\1", b"\0;")


def valid_files() -> dict[str, bytes]:
    ad = Image.open(Path(__file__).parents[1] / "examples/ads/rectangle-300x250.png").convert("RGB").resize((60, 50))
    clear, grey = ad.copy(), np.asarray(ad.convert("L"))
    clear.putalpha(ad.getchannel("R").rotate(30))
    exif, colour_tags = Image.Exif(), PngImagePlugin.PngInfo()
    exif[ExifTags.Base.Orientation] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # Its date would make every run's files differ.
    tagged: dict[str, Any] = {"exif": exif.tobytes(), "icc_profile": profile[:24] + bytes(12) + profile[36:]}
    colour_tags.add(b"gAMA", (55_000).to_bytes(4))
    colour_tags.add(b"cHRM", np.array([31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000], ">u4").tobytes())
    colour_tags.add_text("workflow", "{}" * 99, zip=True)
    frames: dict[str, Any] = {"save_all": True, "append_images": [clear.rotate(90), clear.rotate(9)], "duration": 90}
    return {
        **{name: encode(ad, name) for name in FORMATS},
        **{f"tagged {name}": encode(ad, name, **tagged) for name in ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF")},
        **{f"animated {name}": encode(clear, name, **frames) for name in ("GIF", "PNG", "WEBP", "AVIF", "TIFF")},
        **{f"transparent {name}": encode(clear, name) for name in ("PNG", "WEBP", "GIF")},
        "progressive JPEG": encode(ad, "JPEG", progressive=True),
        "JPEG with restarts": encode(ad, "JPEG", restart_marker_blocks=2),
        "CMYK JPEG": encode(ad.convert("CMYK"), "JPEG"),
        "palette PNG": encode(clear.quantize(16), "PNG", pnginfo=colour_tags),
        "16-bit PNG": encode(Image.fromarray(grey.astype(np.uint16) * 257), "PNG", transparency=0),
        "float TIFF": encode(Image.fromarray(grey.astype(np.float32)), "TIFF"),
        "LZW TIFF": encode(ad, "TIFF", compression="tiff_lzw"),
    }


def mutants(seed: int) -> Iterator[tuple[str, bytes]]:
    chance, files = random.Random(seed), [*valid_files().items()]
    while True:
        name, whole = chance.choice(files)
        file = bytearray(whole)
        for _ in range(chance.randint(1, 4)):
            # Most of the parsing is near the start.
            at = chance.randrange(min(len(file), chance.choice([64, 512, len(file)])) or 1)
            length, source = chance.randint(1, 64), chance.randrange(len(whole))
            marker = chance.choice(_MARKERS)
            replaced, replacement = chance.choices(
                [
                    (1, chance.randbytes(1)),
                    (len(marker), marker),
                    (length, b""),
                    (0, whole[source : source + length]),
                    (len(file), marker),
                ],
                weights=[10, 4, 1, 1, 1],
            )[0]
            file[at : at + replaced] = replacement
        if "PNG" in name and chance.random() < 0.8:
            _mend_checksums(file)
        yield name, bytes(file)


def _mend_checksums(png: bytearray) -> None:
    """Otherwise little damage would get past them."""
    at = 8
    while (end := at + 8 + int.from_bytes(png[at : at + 4])) + 4 <= len(png):
        png[end : end + 4] = zlib.crc32(png[at + 4 : end]).to_bytes(4)
        at = end + 4


def outcome(file: bytes) -> str:
    """Takes a file through every entry of the decoder. Raises at anything but pixels or a coded error."""
    plain_size = plain_jpeg_size(file)
    try:
        decoded = decode(file, SIDE)
    except ScoringError as error:
        if error.code not in CODES or plain_size:
            raise
        return error.code.value
    assert (decoded.image.mode, max(decoded.image.size)) == ("RGB", SIDE)
    assert plain_size in (None, decoded.size)
    assert cut_crops(stored_pixels(file))
    return "pixels"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="of processor time")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    tally, slowest = Counter[str](), (0.0, "")
    for number, (name, file) in enumerate(mutants(arguments.seed)):
        if (started := time.process_time()) > arguments.seconds:
            break
        try:
            tally[outcome(file)] += 1
        except Exception as error:
            tally["faults"] += 1
            print(f"mutant {number}, of {name}: {error!r}", flush=True)
        slowest = max(slowest, (time.process_time() - started, f"mutant {number}, of {name}"))
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"{tally.total()} files: {dict(tally)}; slowest {slowest[0]:.1f} s ({slowest[1]}); peak {peak_mb} MB")
    raise SystemExit(bool(tally["faults"]))


if __name__ == "__main__":
    main()
