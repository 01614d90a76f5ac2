"""SSAT's training images, each with its inputs and its targets."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from adsight.ensemble import Shapes
from adsight_training.data.cache import NamedTensors
from adsight_training.data.examples import Example
from adsight_training.data.labels import targets_of
from adsight_training.data.views import View, in_batches, slight_crop
from adsight_training.ssat.inputs import SsatInputs
from adsight_training.synthetic.images import made_up_images
from adsight_training.synthetic.non_ads import NO_OFFER, score_targets


@dataclass(frozen=True)
class Sample:
    sort: str
    """`ads`, `photos`, `damaged` or `non_ads`."""
    example: Example
    """The image itself, or the ad that it was made from."""
    targets: Tensor
    inputs: NamedTensors
    weight: float = 1
    vary: Callable[[np.random.Generator], NamedTensors] | None = None
    """Makes the inputs for a new variation of the image."""


def real_samples(examples: list[Example], inputs: SsatInputs, shapes: Shapes) -> list[Sample]:
    """Every ad, and the photos that have a label."""
    kept = [example for example in examples if example.is_ad or targets_of(example).isfinite().any()]
    return _with_inputs(
        (
            (Sample("ads" if each.is_ad else "photos", each, targets_of(each), {}), View.plain(each, shapes))
            for each in tqdm(kept, "features", mininterval=5)
        ),
        inputs,
    )


def all_samples(examples: list[Example], inputs: SsatInputs, shapes: Shapes) -> list[Sample]:
    """Also damaged ads and images that are no ads. A plain photo is taught as one that offers nothing."""

    def made_up() -> Iterator[tuple[Sample, View]]:
        for each in tqdm(made_up_images(examples, shapes.canvas_side), "made-up images", mininterval=5):
            yield Sample(each.sort, each.original, each.targets, {}), View.of(each.image, shapes)

    no_offer = score_targets(NO_OFFER)
    real = [
        each if each.example.is_ad else replace(each, targets=each.targets.where(each.targets.isfinite(), no_offer))
        for each in real_samples(examples, inputs, shapes)
    ]
    return real + _with_inputs(made_up(), inputs)


def paper_samples(examples: list[Example], inputs: SsatInputs, shapes: Shapes) -> list[Sample]:
    """Labelled images only, augmented anew at every draw, and weighted so that each industry counts alike."""
    labelled = [example for example in examples if targets_of(example).isfinite().any()]
    counts = Counter(example.industry for example in labelled)

    def vary(example: Example, rng: np.random.Generator) -> NamedTensors:
        return inputs.fresh(View.varied(example, shapes, slight_crop(rng, flip_chance=0.5), rng))

    return [
        replace(
            sample,
            weight=len(labelled) / (len(counts) * counts[sample.example.industry]),
            vary=functools.partial(vary, sample.example),
        )
        for sample in real_samples(labelled, inputs, shapes)
    ]


def of_sort(samples: Iterable[Sample], *sorts: str) -> list[Sample]:
    return [sample for sample in samples if sample.sort in sorts]


def of_split(samples: Iterable[Sample], split: str) -> list[Sample]:
    return [sample for sample in samples if sample.example.split == split]


def stacked_targets(samples: list[Sample]) -> Tensor:
    return torch.stack([sample.targets for sample in samples])


def _with_inputs(pairs: Iterable[tuple[Sample, View]], inputs: SsatInputs) -> list[Sample]:
    return [
        replace(sample, inputs=tensors)
        for batch in in_batches(pairs)
        for (sample, _), tensors in zip(batch, inputs.cached([view for _, view in batch]), strict=True)
    ]
