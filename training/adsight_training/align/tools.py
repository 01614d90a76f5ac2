"""The paper's three tools, which are the measures of `--explain` put into a few words."""

import functools
from pathlib import Path

import numpy as np

from adsight.explain.colour import Pixels, colourfulness, hue_clusters
from adsight.explain.copywriting import read_copy
from adsight.images.decoding import decode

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
    copy = read_copy(decode(encoded).image)
    quoted = " ".join(copy.lines).encode()[:QUOTED_BYTES].decode(errors="ignore")
    return f'{len(copy.pushy_phrases)} pushy phrases in "{quoted}"'


def _pixels(encoded: bytes) -> Pixels:
    return np.asarray(decode(encoded, COLOUR_SIDE).image)
