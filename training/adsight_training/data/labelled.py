"""A picture whose boxes follow it through cutting and pasting."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adsight.images.folding import fold
from adsight.images.geometry import area, share_inside
from adsight.images.letterbox import frame_of
from adsight_training.data.augmentation import Crop
from adsight_training.data.boxes import Boxes

MIN_BOX_PIXELS = 3
MIN_SHARE_IN_STRIP = 0.15


@dataclass(frozen=True)
class Labelled:
    image: Image.Image
    boxes: Boxes

    def cropped(self, crop: Crop, size: tuple[int, int] | None = None) -> "Labelled":
        return Labelled(crop.of_image(self.image, size), crop.of_boxes(self.boxes))

    def scaled(self, factor: float) -> "Labelled":
        width, height = np.ceil(np.multiply(self.image.size, factor)).astype(int)
        return Labelled(self.image.resize((width, height), Image.Resampling.BICUBIC), self.boxes)

    def covered_by(self, patch: "Labelled", left: int, top: int) -> "Labelled":
        """An RGBA patch is blended in. Boxes that lie mostly behind it are dropped."""
        image = self.image.copy()
        image.paste(patch.image, (left, top), patch.image if patch.image.mode == "RGBA" else None)
        place = Boxes.of(np.divide((left, top, left + patch.image.width, top + patch.image.height), image.size * 2))
        hidden = share_inside(self.boxes.xyxy, place.xyxy)[:, 0] > 0.6
        return Labelled(image, Boxes.joined([self.boxes[~hidden], patch.boxes_within(image.size, left, top)]))

    def boxes_within(self, size: tuple[int, int], left: int, top: int) -> Boxes:
        """This picture's boxes, once it lies at `left`, `top` in a picture of `size`."""
        return Boxes.of((self.boxes.xyxy * (self.image.size * 2) + (left, top) * 2) / (size * 2), self.boxes.kinds)

    def elements(self, *kinds: str, margin: float = 0.15, largest: float = 0.1) -> list["Labelled"]:
        """Each element cut out, with its own box first. A margin keeps a pasted edge from giving the box away."""
        patches = []
        for index in np.flatnonzero(self.boxes.are(*kinds)):
            box = self.boxes.xyxy[index]
            if not 0 < area(box) < largest:
                continue
            left, top, right, bottom = (box + np.tile(margin * (box[2:] - box[:2]), 2) * [-1, -1, 1, 1]).clip(0, 1)
            element_first = Labelled(self.image, self.boxes[np.roll(np.arange(len(self.boxes.kinds)), -index)])
            patches.append(element_first.cropped(Crop(left, top, right - left, bottom - top)))
        return patches

    def letterboxed_boxes(self, side: int) -> Boxes:
        return self.boxes.letterboxed(frame_of(self.image.size, side))

    def on_canvas(self, side: int, max_tiles: int) -> tuple[NDArray[np.uint8], Boxes]:
        """The folded canvas, on which each strip has its own part of a box."""
        canvas, tiles = fold(self.image, side, max_tiles)
        whole, parts = self.letterboxed_boxes(side), []
        for window, place in np.unique(tiles, axis=0).reshape(-1, 2, 2, 2):
            part = Crop(*window[0], *window[1] - window[0]).of_boxes(whole, MIN_SHARE_IN_STRIP)
            parts.append(Boxes.of(place[0] + part.xyxy.reshape(-1, 2, 2) * (place[1] - place[0]), part.kinds))
        boxes = Boxes.joined(parts)
        return canvas, boxes[(boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]).min(axis=1) * side >= MIN_BOX_PIXELS]
