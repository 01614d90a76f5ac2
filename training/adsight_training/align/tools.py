"""The paper's three tools, which are the measures of `--explain` put into a few words."""

import functools
from pathlib import Path

import numpy as np

from adsight.explain.colour import Pixels, colourfulness, hue_clusters
from adsight.explain.copywriting import Copy
from adsight.images.decoding import decode
from adsight.screen.ocr import Ocr
from adsight.screen.page import is_readable, page_pixels
from adsight.settings import Settings

COLOUR_SIDE = 96
LISTED_HUES = 2
# In UTF-8, which is closer than letters to the tokens that Chinese takes.
QUOTED_BYTES = 80


@functools.lru_cache(maxsize=2**16)
def call_tool(name: str, ad: Path) -> str:
    """The first number in each result is its main finding."""
    return {"hues": _hues, "colourfulness": _colourfulness, "ocr": _ocr}[name](ad.read_bytes())


def _hues(encoded: bytes) -> str:
    clusters = hue_clusters(_pixels(encoded))
    listed = (f"hue {each['hue']} S{100 * each['saturation']:.0f} L{100 * each['lightness']:.0f}" for each in clusters)
    return "; ".join([f"{len(clusters)} hues", *listed][: 1 + LISTED_HUES])


def _colourfulness(encoded: bytes) -> str:
    return f"{colourfulness(_pixels(encoded)):.0f}"


def _ocr(encoded: bytes) -> str:
    copy = Copy([line.reading.text for line in _reader().read(page_pixels(encoded)) if is_readable(line)])
    quoted = " ".join(copy.lines).encode()[:QUOTED_BYTES].decode(errors="ignore")
    return f'{len(copy.pushy_phrases)} pushy phrases in "{quoted}"'


@functools.cache
def _reader() -> Ocr:
    return Ocr.load(Settings(threads=1))


def _pixels(encoded: bytes) -> Pixels:
    return np.asarray(decode(encoded, COLOUR_SIDE).image)
