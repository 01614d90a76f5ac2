"""Labelled boxes of one image."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adsight.images.letterbox import to_canvas
from adsight.vocabulary import KINDS


@dataclass(frozen=True)
class Boxes:
    xyxy: NDArray[np.float32]
    """(N, 4), in fractions of the image's width and height."""
    kinds: NDArray[np.int64]
    """(N,), indices into `KINDS`."""

    @classmethod
    def of(cls, xyxy: Any = (), kinds: Any = ()) -> "Boxes":
        return cls(np.array(xyxy, np.float32).reshape(-1, 4), np.array(kinds, np.int64))

    @classmethod
    def all_of_kind(cls, kind: str, xyxy: Any) -> "Boxes":
        return cls.of(xyxy, [KINDS.index(kind)] * len(xyxy))

    @classmethod
    def joined(cls, parts: Iterable["Boxes"]) -> "Boxes":
        xyxy, kinds = zip(*((part.xyxy, part.kinds) for part in parts), strict=True)
        return cls(np.concatenate(xyxy), np.concatenate(kinds))

    def __getitem__(self, selection: Any) -> "Boxes":
        return Boxes(self.xyxy[selection], self.kinds[selection])

    def are(self, *kinds: str) -> NDArray[np.bool_]:
        return np.isin(self.kinds, [KINDS.index(kind) for kind in kinds])

    def in_pixels(self, size: tuple[int, int]) -> NDArray[np.int64]:
        return (self.xyxy * np.tile(size, 2)).round().astype(np.int64)

    def letterboxed(self, frame: NDArray[np.float32]) -> "Boxes":
        """In fractions of the canvas."""
        return Boxes.of(to_canvas(self.xyxy * np.tile(frame[4:], 2), frame), self.kinds)

    def mask(self, size: tuple[int, int]) -> NDArray[np.bool_]:
        """Rows by columns: whether each pixel of an image of `size` lies in any box."""
        covered = np.zeros(size[::-1], bool)
        for x1, y1, x2, y2 in self.in_pixels(size):
            covered[y1:y2, x1:x2] = True
        return covered
