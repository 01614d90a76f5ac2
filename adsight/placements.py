"""What a platform asks of an ad's file, and which part of the ad it leaves in view."""

import hashlib
import math
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from adsight.errors import AdsightError
from adsight.images.geometry import Box, area, share_inside
from adsight.vocabulary import KINDS

SHIPPED_PLACEMENTS = Path(__file__).with_suffix(".toml")
SIDES = ("left", "top", "right", "bottom")
SHAPE_TOLERANCE = 0.01
# Finding fault with an element takes more confidence than listing one does.
ADVISED_CONFIDENCE = 0.4
# Words are lost with a tenth of their box. A product or a face often fills the frame, and still shows with a third.
MOST_HIDDEN = dict.fromkeys(KINDS, 2 / 3) | dict.fromkeys(("text", "logo", "cta", "promo"), 0.1)


class Located(Protocol):
    @property
    def kind(self) -> str: ...
    @property
    def box(self) -> Box: ...
    @property
    def confidence(self) -> float: ...


@dataclass(frozen=True)
class Placement:
    """One table of `placements.toml`, which explains the fields."""

    sizes: list[list[int]]
    exact: bool = False
    max_kb: float = math.inf
    keep_clear: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (self.sizes and all(width > 0 and height > 0 for width, height in self.sizes) and self.max_kb > 0):
            raise ValueError("sizes and max_kb must be positive")
        left, top, right, bottom = margins = self._margins()
        if self.keep_clear.keys() - SIDES or min(margins) < 0 or max(left + right, top + bottom) >= 1:
            raise ValueError(f"keep_clear takes shares of the ad, such as 0.14, for {', '.join(SIDES)}")

    def takes_size(self, width: int, height: int) -> bool:
        if self.exact:
            return [width, height] in self.sizes
        return any(width >= size[0] and _shape_gap(width, height, size) <= SHAPE_TOLERANCE for size in self.sizes)

    def takes_weight(self, byte_count: int) -> bool:
        return byte_count <= 1024 * self.max_kb

    def nearest_size(self, width: int, height: int) -> list[int]:
        return min(self.sizes, key=lambda size: _shape_gap(width, height, size))

    def safe_area(self, width: int, height: int) -> list[float]:
        """The xyxy pixels that are neither cropped away nor covered."""
        slot_width, slot_height = self.nearest_size(width, height)
        scale = min(width / slot_width, height / slot_height)
        across, down = slot_width * scale, slot_height * scale
        x, y = (width - across) / 2, (height - down) / 2
        left, top, right, bottom = self._margins()
        return [x + left * across, y + top * down, x + (1 - right) * across, y + (1 - bottom) * down]

    def _margins(self) -> list[float]:
        return [self.keep_clear.get(side, 0) for side in SIDES]


def scored_with(precision: str, placement: Placement | None) -> str:
    """What shapes a result besides the model and the request: the precision, and a hash of the placement's rules."""
    if placement is None:
        return precision
    numbers = np.array([placement.exact, placement.max_kb, *placement._margins(), *np.ravel(placement.sizes)], "<f8")
    return f"{precision} {hashlib.sha256(numbers.tobytes()).hexdigest()[:8]}"


def hidden_shares(elements: Sequence[Located], safe_area: Box) -> dict[int, float]:
    """The elements that a placement hides, by index, with the share of each that lies outside its safe area."""
    boxes = np.array([each.box for each in elements], np.float32).reshape(-1, 4)
    outside = (1 - share_inside(boxes, np.array([safe_area], np.float32))[:, 0]) * (area(boxes) > 0)
    return {
        index: share
        for index, (each, share) in enumerate(zip(elements, outside.tolist(), strict=True))
        if each.confidence >= ADVISED_CONFIDENCE and share > MOST_HIDDEN[each.kind]
    }


def load_placements(users_file: str | None = None) -> dict[str, Placement]:
    """The shipped placements, with the user's added or laid over them."""
    placements = {}
    for path in [SHIPPED_PLACEMENTS, Path(users_file)] if users_file else [SHIPPED_PLACEMENTS]:
        where = str(path)
        try:
            for name, fields in tomllib.loads(path.read_text("utf-8-sig")).items():
                where = f"{path}, [{name}]"
                placements[name] = Placement(**fields)
        except (ValueError, TypeError, AttributeError) as error:
            raise AdsightError(f"{where}: {error}; {SHIPPED_PLACEMENTS.name} shows the format") from error
    return placements


def _shape_gap(width: int, height: int, size: list[int]) -> float:
    return abs(math.log(width / height * size[1] / size[0]))
