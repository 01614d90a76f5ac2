"""Views of ads with the maps that the U-Net should give for them."""

import functools
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from adsight.ensemble import Shapes
from adsight.networks.layers import content_mask
from adsight_training.data.augmentation import Crop
from adsight_training.data.boxes import Boxes
from adsight_training.data.examples import Example
from adsight_training.data.views import View, slight_crop, strip_crop, view_rng
from adsight_training.encoder.features import Encodings
from adsight_training.loop import draw_from_pools

STRIP_SHARE = 0.2


@dataclass
class Lesson:
    view: View
    targets: dict[str, Tensor]
    _stages: list[Tensor] = field(default_factory=list)

    def stages(self, encodings: Encodings) -> list[Tensor]:
        self._stages = self._stages or encodings(self.view.canvas)
        return self._stages


class Lessons:
    """Varies every ad anew each time that it is drawn."""

    def __init__(self, pools: list[tuple[list[Example], float]], shapes: Shapes, with_cover: bool = True) -> None:
        """Each pool of examples comes with its share of a batch."""
        self.pools, self.shapes, self._with_cover = pools, shapes, with_cover

    def draw(self, rng: np.random.Generator, count: int) -> list[Lesson]:
        return [self.varied(example, rng) for example in draw_from_pools(self.pools, rng, count)]

    def plain(self, example: Example) -> Lesson:
        return self._lesson(example, View.of(example.image(self.shapes.canvas_side), self.shapes.canvas_side))

    def varied(self, example: Example, rng: np.random.Generator) -> Lesson:
        as_strip = example.is_ad and example.has_gaze and rng.random() < STRIP_SHARE
        return self._cropped(example, strip_crop(rng) if as_strip else slight_crop(rng), rng)

    def _cropped(self, example: Example, crop: Crop, rng: np.random.Generator) -> Lesson:
        side = self.shapes.canvas_side
        return self._lesson(example, View.varied(example.image(side), side, crop, rng))

    def _lesson(self, example: Example, view: View) -> Lesson:
        targets = {}
        if example.has_gaze:
            targets["gaze"] = self.gaze_in(view, torch.tensor(np.asarray(example.gaze())))
        if example.boxes and self._with_cover:
            boxes = example.boxes
            if example.label_text_boxes:
                boxes = Boxes.joined([boxes[~boxes.are("text")], example.label_text_boxes])
            side = self.shapes.map_side
            covered = functional.avg_pool2d(torch.from_numpy(boxes.mask((4 * side,) * 2)[None]).float(), 2)
            targets["cover"] = view.follow(covered, side)[0]
        return Lesson(view, targets)

    def gaze_in(self, view: View, gaze: Tensor) -> Tensor:
        mask = content_mask(torch.from_numpy(view.frame[None]), self.shapes.map_side)[0]
        # A strip of an ad may hold no gaze at all.
        cells = (view.follow(gaze[None] / gaze.max().clamp(min=1e-12), self.shapes.map_side)[0] + 1e-6) * mask
        return cells / cells.sum()


class FixedLessons(Lessons):
    """A few views of each tracked ad and one of the rest, for an encoder that is too slow to see new ones."""

    VIEWS_PER_AD = 4

    def __init__(self, pools: list[tuple[list[Example], float]], shapes: Shapes) -> None:
        super().__init__(pools, shapes)
        self._view = functools.cache(self._make_view)

    def varied(self, example: Example, rng: np.random.Generator) -> Lesson:
        return self._view(example, int(rng.integers(self.VIEWS_PER_AD)) if example.is_ad and example.has_gaze else 0)

    def _make_view(self, example: Example, index: int) -> Lesson:
        rng = view_rng(example, index)
        crops = Crop(flipped=True), Crop.random(rng, rng.uniform(0.8, 1, 2), flip_chance=0.3), strip_crop(rng)
        return self._cropped(example, crops[index - 1], rng) if index else self.plain(example)
