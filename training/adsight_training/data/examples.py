"""One labelled image."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter, shift

from adsight.errors import AdsightError, ScoringError
from adsight.images.decoding import decode
from adsight.images.folding import MAX_TILES, unfolded_length
from adsight.images.letterbox import fitted_size
from adsight_training.data.boxes import Boxes
from adsight_training.data.labelled import Labelled

Split = Literal["train", "holdout", "val"]

GAZE_SIDE = 128
FIXATION_SIGMA = 0.03 * GAZE_SIDE
# Augmentation zooms in, so images are held a third larger than the canvas.
WORKING_SIDE = 512
UNKNOWN = "unknown"
GENERATED = "generated"
"""The source of ads that image generators made."""


@dataclass(frozen=True, eq=False)
class Example:
    """An image with whichever labels it has. Scores are on the scales that adsight reports."""

    path: Path
    source: str
    split: Split
    is_ad: bool = True
    group: str = ""
    """Images of one group stay on one side of every split."""
    industry: str = UNKNOWN
    scores: dict[str, float] = field(default_factory=dict)
    liking_forecast: float | None = None
    """A model's guess at `conversion_intent`. It teaches that score, and is no evidence for it."""
    attributes: dict[str, str] = field(default_factory=dict)
    failed_rules: frozenset[str] | None = None
    usable: bool | None = None
    defects: frozenset[str] | None = None
    headline: str = ""
    rationales: dict[str, str] = field(default_factory=dict)
    """Why, by rule or rating, in the user's words."""
    boxes: Boxes | None = None
    gaze_map: Path | None = None
    gaze_offset: float = 0
    """How far too low `gaze_map` lies, as a share of the height."""
    fixations: NDArray[np.float32] | None = None
    """(N, 2): everyone's fixations together, in fractions of the image."""
    label_text_boxes: Boxes | None = None
    """The text boxes that the `attention_capture` label was computed with."""
    scanpaths: tuple[NDArray[np.float32], ...] = ()
    """Each viewer's fixations in order."""

    @property
    def has_gaze(self) -> bool:
        return self.gaze_map is not None or self.fixations is not None

    @property
    def is_flawed(self) -> bool:
        return self.usable is False and bool((self.defects or set()) - {"no_message"})

    def image(self, longest_side: int | None = WORKING_SIDE) -> Image.Image:
        """A long ad is larger by as much as folding enlarges it. At its own size if `longest_side` is None."""
        length = longest_side and functools.partial(unfolded_length, side=longest_side, max_tiles=MAX_TILES)
        try:
            return decode(self.path.read_bytes(), length or None).image
        except ScoringError as error:
            raise AdsightError(f"{self.path}: {error.message}") from error

    def labelled(self, longest_side: int | None = WORKING_SIDE) -> Labelled:
        return Labelled(self.image(longest_side), self.boxes or Boxes.of())

    def covering_boxes(self) -> Boxes:
        """The elements as the `attention_capture` label counts them."""
        boxes = self.boxes or Boxes.of()
        return Boxes.joined([boxes[~boxes.are("text")], self.label_text_boxes]) if self.label_text_boxes else boxes

    def gaze(self) -> Image.Image:
        """The measured gaze density over the whole image, in mode F."""
        if self.gaze_map:
            stored = np.asarray(Image.open(self.gaze_map).convert("F"))
            return Image.fromarray(shift(stored, (-self.gaze_offset * len(stored), 0), order=1, mode="nearest"))
        assert self.fixations is not None
        columns, rows = fitted_size(*self.image(GAZE_SIDE).size, GAZE_SIDE)
        counts = np.histogramdd(self.fixations[:, ::-1], (rows, columns), [(0, 1), (0, 1)])[0]
        return Image.fromarray(gaussian_filter(counts, FIXATION_SIGMA, mode="constant").astype(np.float32))


def in_split(examples: Iterable[Example], *splits: Split) -> list[Example]:
    return [example for example in examples if example.split in splits]
