"""The order in which people look: winner-take-all with inhibition of return."""

import numpy as np
from numpy.typing import NDArray

from adsight.ensemble import FIXATIONS
from adsight.explain.explanation import Gaze
from adsight.images.cells import box_axes, gaze_shares
from adsight.images.geometry import area
from adsight.images.letterbox import to_canvas

# People do not aim exactly, and see a little around each fixation. In fractions of the ad's mean side.
FOVEA = 0.015
# These three were chosen on held-out photos and ads. Their lengths are in the same unit.
INHIBITION_RADIUS = 0.11
RECOVERY = 0.06
"""The share of the inhibition that lifts with each fixation, which lets gaze return."""
REACH = 0.7
"""Near targets win over far ones; at this distance a target counts half."""


def scanpath(heatmap: NDArray[np.float32], size: tuple[int, int]) -> NDArray[np.float64]:
    """(FIXATIONS, 2): x and y in pixels. `heatmap` is a grid that spans the image. Gaze sets out from the middle."""
    unit = np.sqrt(size[0] * size[1])
    xs, ys = (
        (np.arange(cells) + 0.5) / cells * length / unit
        for cells, length in zip(heatmap.shape[::-1], size, strict=True)
    )
    x, y = np.divide(size, 2 * unit)
    inhibition, path = np.zeros(heatmap.shape), []
    distance = (xs - x) ** 2 + (ys[:, None] - y) ** 2
    for _ in range(FIXATIONS):
        potential = (heatmap + 1e-9) * (1 - inhibition) / (1 + distance / REACH**2)
        row, column = np.unravel_index(potential.argmax(), potential.shape)
        path.append((x := xs[column], y := ys[row]))
        across, down = (xs - x) ** 2, (ys[:, None] - y) ** 2
        distance = across + down
        spread = 2 * INHIBITION_RADIUS**2
        inhibition = np.maximum(inhibition * (1 - RECOVERY), np.exp(-across / spread) * np.exp(-down / spread))
    return np.array(path) * unit


def gaze_on(
    boxes: NDArray[np.float32], gaze: NDArray[np.float32], frame: NDArray[np.float32], path: NDArray[np.float64]
) -> list[Gaze]:
    """For each box (N, 4) in pixels. `frame` places the image on the grid of `gaze`."""
    shares = gaze_shares(gaze, *box_axes(to_canvas(boxes, frame), frame, np.arange(len(gaze), dtype=np.float32)))
    pixel_count = float(frame[4]) * float(frame[5])
    margin = FOVEA * np.sqrt(pixel_count)
    hits = ((path >= boxes[:, None, :2] - margin) & (path <= boxes[:, None, 2:] + margin)).all(axis=2)
    return [
        Gaze(
            round(share, 4),
            round(share / max(extent, 1e-9), 2),
            landed.index(True) + 1 if any(landed) else None,
            sum(landed),
        )
        for share, extent, landed in zip(
            shares.tolist(), (area(boxes) / pixel_count).tolist(), hits.tolist(), strict=True
        )
    ]
