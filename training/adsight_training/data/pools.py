"""Mixes data of several sorts in set proportions."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from adsight_training.data.examples import Example

type Pools[Item] = Sequence[tuple[Sequence[Item], float]]
"""Each pool of items with its share of a batch."""


def draw_from_pools[Item](pools: Pools[Item], rng: np.random.Generator, count: int) -> list[Item]:
    """Random items, with each pool's number as near its share as can be. Empty pools are passed over."""
    filled = [(items, share) for items, share in pools if len(items)]
    bounds = np.cumsum([share for _, share in filled])
    places = np.searchsorted(bounds / bounds[-1], (np.arange(count) + rng.random()) / count)
    return [filled[place][0][rng.integers(len(filled[place][0]))] for place in places]


def by_source(examples: Sequence[Example], share: float, power: float = 0.7) -> list[tuple[list[Example], float]]:
    """Divides `share` among the sources by their sizes to `power`, so that a small source is not drowned."""
    ordered = sorted(examples, key=lambda example: example.source)
    sources = [[*group] for _, group in groupby(ordered, lambda example: example.source)]
    total = sum(len(source) ** power for source in sources)
    return [(source, share * len(source) ** power / total) for source in sources]


def source_weights(examples: Sequence[Example]) -> NDArray[np.float64]:
    """A weight for each example, such that every source has the same sum."""
    counts = Counter(example.source for example in examples)
    return np.array([1 / counts[example.source] for example in examples])
