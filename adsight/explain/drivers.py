"""Drivers: the traits that went with a user's own outcomes, and the advice that cites those an ad lacks."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from adsight.bundle import Bundle
from adsight.ensemble import Tensors
from adsight.explain.explanation import Advice
from adsight.explain.traits import TRAITS, element_boxes, measure_traits, style_traits
from adsight.images.geometry import Box, as_box
from adsight.vocabulary import ATTRIBUTE_LABELS, DRIVER_CODE

MOST_CITED = 3


@dataclass(frozen=True)
class Driver:
    trait: str
    worse: float
    better: float
    """The two values that are compared: 0 and 1, or the quartiles of the user's ads."""
    effect: float
    """What the outcome gains from `worse` to `better`."""
    low: float
    high: float
    is_relative: bool
    """The three are shares of the outcome, as for a rate. Otherwise they are in its own unit."""

    @property
    def sides(self) -> tuple[str, str]:
        """The better and the worse one, in words."""
        trait = TRAITS[self.trait]
        return (trait.more, trait.less) if self.better > self.worse else (trait.less, trait.more)

    @property
    def levels(self) -> str:
        """The two values in words. Empty for a trait that an ad either has or has not."""
        trait = TRAITS[self.trait]
        better, worse = map(trait.amount.format, (self.better, self.worse))
        return better and f"{trait.unit.format(better)} rather than {worse}"

    def gain(self, score: str) -> str:
        effect, low, high = map(self._shown, (self.effect, self.low, self.high))
        return f"{effect} higher {score} ({low} to {high})"

    def is_lacking(self, value: Any) -> Any:
        """Whether `value`, or each in an array, is nearer to the worse side. NaN never is."""
        return abs(value - self.worse) < abs(value - self.better)

    def _shown(self, gain: float) -> str:
        if self.is_relative:
            return f"{gain:,.0%}" if gain >= 0.01 else f"{gain:.1%}"
        return f"{float(f'{gain:.3g}'):,.12g}"


def read_drivers(bundle: Bundle) -> list[tuple[str, Driver]]:
    """Each with its score's name: the score that was fitted last comes first, and then the strongest driver."""
    evidence = bundle.evidence()
    return [
        (name, Driver(**fields)) for name in bundle.fitted[::-1] for fields in evidence.get(name, {}).get("drivers", ())
    ]


def cite_drivers(drivers: list[tuple[str, Driver]], tensors: Tensors) -> tuple[Advice, ...]:
    """`tensors` are the explain step's inputs."""
    return tuple(itertools.islice(_lacking(drivers, measure_traits(tensors), tensors), MOST_CITED)) if drivers else ()


def cite_styles(drivers: list[tuple[str, Driver]], tensors: Tensors) -> dict[str, tuple[Advice, ...]]:
    """For each style that the ad may turn out to have: the first driver about style that it would lack, if any."""
    if not drivers:
        return {}
    styles = ATTRIBUTE_LABELS["visual_style"]
    return {
        style: tuple(itertools.islice(_lacking(drivers, style_traits(certain), tensors), 1))
        for style, certain in zip(styles, np.eye(len(styles), dtype=np.float32), strict=True)
    }


def _lacking(drivers: list[tuple[str, Driver]], values: dict[str, float], tensors: Tensors) -> Iterator[Advice]:
    for score, driver in drivers:
        # Where two scores share a trait the first decides, so that advice neither repeats nor contradicts itself.
        value = values.pop(driver.trait, np.nan)
        if driver.is_lacking(value):
            yield _advice(score, driver, value, tensors)


def _advice(score: str, driver: Driver, value: float, tensors: Tensors) -> Advice:
    trait = TRAITS[driver.trait]
    here = trait.amount and f", and this one has {trait.amount.format(value)}"
    message = (
        f"Try {driver.sides[0]}: in your ads, {driver.levels or 'that'} went with {driver.gain(score)}{here}. "
        "It is an association, not a proven cause."
    )
    return Advice(DRIVER_CODE, _place(trait.kind, tensors), driver.trait, round(value, 4), driver.better, message)


def _place(kind: str, tensors: Tensors) -> Box:
    """Around the elements of that kind, or else the whole ad."""
    if kind and len(boxes := element_boxes(tensors["layout"][0], kind)):
        return as_box(np.r_[boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])
    return as_box(np.r_[0, 0, tensors["frame"][0, 4:]])
