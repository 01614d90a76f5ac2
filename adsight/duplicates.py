"""Tells ads that are the same but for resizing, saving or a touch of light."""

import base64
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adsight.results import Result

GREY_SIDE, COLOUR_SIDE = 32, 4
# In levels of 255: for any one cell, which another logo would change, and for the colours of a sixteenth of the ad.
MOST_CELL_CHANGE, MOST_COLOUR_CHANGE = 28, 16
SAME_SHAPE = 0.03
SURE_CONFIDENCE, FINE_PRINT = 0.9, 0.025
_COLOURS = 3 * COLOUR_SIDE**2


def fingerprint_of(pixels: NDArray[np.uint8]) -> str:
    small = Image.fromarray(pixels).resize((GREY_SIDE,) * 2, Image.Resampling.BILINEAR, reducing_gap=3)
    return base64.b64encode(small.reduce(GREY_SIDE // COLOUR_SIDE).tobytes() + small.convert("L").tobytes()).decode()


def earlier_copies(results: Sequence[Result]) -> list[int | None]:
    """For each result, the index of the first one that looks the same and says the same, if that is another."""
    by_words = defaultdict(list)
    for index, result in enumerate(results):
        if result.explanation and result.explanation.fingerprint:
            by_words[_words(result)].append(index)
    copies: list[int | None] = [None] * len(results)
    for alike in filter(lambda indices: len(indices) > 1, by_words.values()):
        cells = np.array([_cells(results[index]) for index in alike], np.int16)
        shapes = np.log([results[index].width / results[index].height for index in alike])
        # Only ads of about the same brightness are compared, so that many ads without words stay cheap.
        order = np.argsort(brightness := cells.mean(axis=1))
        windows = np.searchsorted(brightness[order], brightness[:, None] + [-MOST_COLOUR_CHANGE, MOST_COLOUR_CHANGE])
        is_first = np.zeros(len(alike), bool)
        for row, (start, end) in enumerate(windows):
            near = order[start:end][is_first[order[start:end]]]
            near = near[abs(shapes[near] - shapes[row]) <= SAME_SHAPE]
            near = near[abs(cells[near, :_COLOURS] - cells[row, :_COLOURS]).max(axis=1) <= MOST_COLOUR_CHANGE]
            near = near[abs(cells[near] - cells[row]).max(axis=1) <= MOST_CELL_CHANGE]
            is_first[row], copies[alike[row]] = not len(near), alike[near.min()] if len(near) else None
    return copies


def _cells(result: Result) -> NDArray[np.uint8]:
    assert result.explanation
    return np.frombuffer(base64.b64decode(result.explanation.fingerprint), np.uint8)


def _words(result: Result) -> str:
    """What the ad surely says. Fine print reads differently from one copy to the next, and counts only for a price."""
    assert result.explanation
    least_height = FINE_PRINT * math.sqrt(result.width * result.height)
    lines = (
        line.text
        for line in result.explanation.text
        if line.confidence >= SURE_CONFIDENCE
        and (line.box[3] - line.box[1] >= least_height or any(map(str.isdigit, line.text)))
    )
    return "".join("".join(lines).casefold().split())
