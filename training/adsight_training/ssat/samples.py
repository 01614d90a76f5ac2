"""SSAT's training images, each with its inputs and the verdict that it should get."""

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from adsight.networks.verdict import VERDICT_FIELDS
from adsight_training.data.examples import Example
from adsight_training.data.labels import labelled_verdict
from adsight_training.data.views import View, slight_crop, view_rng
from adsight_training.ssat.inputs import SsatInputs
from adsight_training.ssat.targets import target_verdict
from adsight_training.synthetic.damages import damaged
from adsight_training.synthetic.non_ads import non_ad
from adsight_training.teacher.teacher import Teacher

DAMAGED_COPIES = 2
NON_ADS_PER_AD = 0.35
RATED_EMPHASIS = 8


@dataclass
class Sample:
    views: list[list[Tensor]]
    """SSAT's inputs for the image as it is, then for variations of it."""
    verdict: Tensor
    weight: float = 1
    vary: Callable[[np.random.Generator], list[Tensor]] | None = None
    """Makes a new variation, in place of the stored ones."""
    example: Example | None = None
    emphasis: Tensor = field(default_factory=lambda: torch.ones(len(VERDICT_FIELDS)))
    """How much each field counts in the linear shortcut."""

    def draw(self, rng: np.random.Generator) -> list[Tensor]:
        return self.vary(rng) if self.vary else self.views[rng.integers(len(self.views))]


Samples: TypeAlias = dict[str, list[Sample]]
"""By sort: `ads`, and where there are any, `photos`, `damaged` and `non_ads`."""


def cached_samples(
    examples: list[Example], inputs: SsatInputs, side: int, views: int, teacher: Teacher | None
) -> Samples:
    samples: Samples = {"ads": [], "photos": []}
    for example in tqdm(examples, "features", mininterval=5):
        if (verdict := target_verdict(example, teacher)).isfinite().any():
            image = example.image(side)
            rngs = [view_rng(example, index) for index in range(1, views if example.is_ad else 1)]
            seen = [View.of(image, side), *(View.varied(image, side, slight_crop(rng, 0), rng) for rng in rngs)]
            samples["ads" if example.is_ad else "photos"].append(
                Sample([*map(inputs.cached, seen)], verdict, example=example)
            )
    return samples


def favour_real_ratings(ads: list[Sample]) -> None:
    """A student cannot match the teacher everywhere, so it should spend its features on the ads that people rated."""
    liking = VERDICT_FIELDS.index("conversion_intent")
    for ad in ads:
        if ad.example and (rating := labelled_verdict(ad.example)[liking]).isfinite():
            ad.verdict[liking], ad.emphasis[liking] = (ad.verdict[liking] + rating) / 2, RATED_EMPHASIS


def made_up_samples(examples: list[Example], inputs: SsatInputs, side: int, teacher: Teacher | None) -> Samples:
    """Damaged copies of the ads that have boxes, and images that are no ads at all."""
    ads = {example: example.labelled(side) for example in examples if example.is_ad and example.boxes}
    samples: Samples = {"damaged": [], "non_ads": []}
    for example, ad in tqdm(ads.items(), "damaged copies", mininterval=5):
        rng = view_rng(example, 0)
        for _ in range(DAMAGED_COPIES):
            image, damage = damaged(ad, [*ads.values()], rng)
            verdict = damage.applied_to(target_verdict(example, teacher))
            samples["damaged"].append(Sample([inputs.cached(View.of(image, side))], verdict))
        if rng.random() < NON_ADS_PER_AD:
            image, verdict = non_ad(ad, rng)
            samples["non_ads"].append(Sample([inputs.cached(View.of(image, side))], verdict))
    return samples


def paper_samples(examples: list[Example], inputs: SsatInputs, side: int) -> Samples:
    """Labelled images only, augmented anew at every draw, and weighted so that each industry counts alike."""
    labelled = [example for example in examples if labelled_verdict(example).isfinite().any()]
    counts = Counter(example.industry for example in labelled)

    def vary(example: Example, rng: np.random.Generator) -> list[Tensor]:
        return inputs.fresh(View.varied(example.image(side), side, slight_crop(rng, flip_chance=0.5), rng))

    samples: Samples = {"ads": [], "photos": []}
    for example in tqdm(labelled, "features", mininterval=5):
        samples["ads" if example.is_ad else "photos"].append(
            Sample(
                [inputs.cached(View.of(example.image(side), side))],
                labelled_verdict(example),
                len(labelled) / (len(counts) * counts[example.industry]),
                functools.partial(vary, example),
            )
        )
    return samples


def verdicts_of(samples: list[Sample]) -> Tensor:
    return torch.stack([sample.verdict for sample in samples])
