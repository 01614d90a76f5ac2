"""Agreement of the order of gaze with people's, by ScanMatch (Cristino et al., 2010) without durations."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from adsight import Explain, Result, Scorer
from adsight.explain.scanpath import scanpath
from adsight.results import expect_result
from adsight_training.data.examples import Example
from adsight_training.evaluation.bootstrap import Figures, mean, summary

GRID = (12, 9)
# Cells nearer than this add to a match, and those further take from it. Gaps are free.
THRESHOLD = 3.5
CENTRE_SIGMA = 0.2


def scan_match(first: NDArray[np.floating], second: NDArray[np.floating]) -> float:
    """From 0 to 1: the best alignment of two sequences of fixations, in fractions of the image."""
    cells = [np.minimum(np.floor(path * GRID), np.subtract(GRID, 1)) for path in (first, second)]
    best = np.zeros(len(second) + 1)
    for gains in THRESHOLD - np.linalg.norm(cells[0][:, None] - cells[1], axis=2):
        best[1:] = np.maximum.accumulate(np.maximum(best[1:], best[:-1] + gains))
    return float(best[-1] / THRESHOLD / max(len(first), len(second)))


def likeness(path: NDArray[np.floating], viewers: Sequence[NDArray[np.float32]]) -> float:
    """Each viewer is compared with as many of the predicted fixations as they made."""
    return float(np.mean([scan_match(path[: len(viewer)], viewer) for viewer in viewers]))


def scanpath_figures(scorer: Scorer, photos: list[Example]) -> Figures:
    def results(saliency: str) -> list[Result]:
        return [*map(expect_result, scorer.stream((each.path for each in photos), explain=Explain(saliency)))]

    offsets = (np.arange(64, dtype=np.float32) + 0.5) / 64 - 0.5
    centre = np.exp(-(offsets[:, None] ** 2 + offsets**2) / (2 * CENTRE_SIGMA**2))
    rows = []
    for photo, ours, itti_koch in zip(photos, results("network"), results("itti-koch"), strict=True):
        assert ours.explanation
        assert itti_koch.explanation
        size = (ours.width, ours.height)
        paths = (ours.explanation.scanpath, itti_koch.explanation.scanpath, scanpath(centre, size))
        pairs = [likeness(first, [second]) for first, second in itertools.permutations(photo.scanpaths, 2)]
        rows.append([*(likeness(np.divide(path, size), photo.scanpaths) for path in paths), np.mean(pairs or np.nan)])
    names = ("network", "itti_koch", "centre", "between_people")
    return {name: summary([[row[column]] for row in rows], scan_match=mean) for column, name in enumerate(names)}
