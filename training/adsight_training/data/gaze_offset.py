"""Corrects labels for an eye tracker that reported gaze too low."""

from dataclasses import replace

import numpy as np

from adsight_training.data.examples import Example

FOCAL_PERCENTILE = 90


def with_gaze_raised(example: Example, offset: float) -> Example:
    """Moves the map and the fixations up by `offset` of the height, and measures `attention_capture` again."""
    fixations = (
        None if example.fixations is None else (example.fixations - np.array([0, offset], np.float32)).clip(0, 1)
    )
    raised = replace(example, gaze_offset=offset, fixations=fixations)
    if "attention_capture" not in example.scores or not (example.has_gaze and example.boxes):
        return raised
    return replace(raised, scores=example.scores | {"attention_capture": attention_capture(raised)})


def attention_capture(example: Example) -> float:
    """The share of measured gaze that is both in the tenth of the image with most gaze and on an element."""
    gaze = np.asarray(measured := example.gaze())
    on_element = example.covering_boxes().mask(measured.size)
    return float(gaze[on_element & (gaze >= np.percentile(gaze, FOCAL_PERCENTILE))].sum() / gaze.sum())
