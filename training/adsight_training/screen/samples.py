"""The images that defects are learnt from: labelled ads at several sizes, and sound ones changed on purpose."""

import functools
import io
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from adsight import Ad
from adsight.pipeline import run_one
from adsight.screen.clues import Clues, measure_clues
from adsight.screen.detection import look_of
from adsight.screen.ocr import Ocr
from adsight.screen.page import Page
from adsight.settings import Settings
from adsight.steps.base import RunStep
from adsight.vocabulary import DEFECTS
from adsight_training.data.examples import GENERATED, Example
from adsight_training.data.labelled import Labelled
from adsight_training.data.views import view_rng
from adsight_training.synthetic.composer import Composer
from adsight_training.synthetic.defects import Change, SoundAd, changed

COMPOSED, CHANGED = "composed", "changed"
# Each image costs a pass through the networks and the reader.
MOST_SOUND_OF_A_SOURCE, MOST_DONORS = 260, 300
CHANGES_PER_AD, COMPOSED_PER_SOUND_AD = 2, 0.15
SIDES = (480, 1100)


@dataclass(frozen=True)
class Labels:
    source: str
    """An ad's own, or `composed`, or `changed`."""
    group: str
    defects: tuple[float, ...]
    """For each of `DEFECTS`: 1, 0, or NaN where it is not known."""
    usable: bool

    @property
    def is_real(self) -> bool:
        return self.source not in (COMPOSED, CHANGED)

    @property
    def is_flawed(self) -> bool:
        return not self.usable and any(
            has == 1 for name, has in zip(DEFECTS, self.defects, strict=True) if name != "no_message"
        )


@dataclass(frozen=True)
class Sample:
    labels: Labels
    clues: Clues
    look: NDArray[np.float32]


def measured_samples(
    examples: Sequence[Example], products: Sequence[Path], steps: Sequence[RunStep], settings: Settings
) -> list[Sample]:
    """`steps` are those before explain. Empty if no ad has `usable` and `defects`."""
    if not any(example.defects is not None for example in examples):
        return []
    ocr = Ocr.load(settings)

    def measured(encoded: bytes, labels: Labels) -> Sample:
        tensors = run_one(steps, Ad(encoded).to_tensors())
        return Sample(labels, measure_clues(Page.of(tensors, ocr), tensors["layout"][0]), look_of(tensors))

    with ThreadPoolExecutor(settings.thread_count) as pool:
        done = pool.map(lambda job: [*itertools.starmap(measured, job())], jobs := sample_jobs(examples, products, ocr))
        return [sample for samples in tqdm(done, "defects", len(jobs), mininterval=5) for sample in samples]


def sample_jobs(
    examples: Sequence[Example], products: Sequence[Path], ocr: Ocr
) -> list[Callable[[], Iterator[tuple[bytes, Labels]]]]:
    """Each job gives the files that come of one ad, the same in every run. Threads may share out the jobs."""
    by_source: dict[str, list[Example]] = defaultdict(list)
    flawed: list[Example] = []
    for example in examples:
        if example.defects is not None and example.usable is not None:
            (flawed if example.is_flawed else by_source[example.source]).append(example)
    chosen = [
        example
        for source, ads in by_source.items()
        for example in ads[:: 1 if source == GENERATED else -(-len(ads) // MOST_SOUND_OF_A_SOURCE)]
    ]
    if not (sound := [example for example in chosen if example.usable and example.boxes]):
        return []
    donors = [example.labelled() for example in sound[:: -(-len(sound) // MOST_DONORS)]]
    composer = Composer(donors, products)

    def with_changes(ad: Labelled, group: str, rng: np.random.Generator) -> Iterator[tuple[bytes, Labels]]:
        sound_ad = SoundAd.of(ad, ocr.read(np.asarray(ad.image)))
        for _ in range(CHANGES_PER_AD if sound_ad.copy else 1):
            image, change = changed(sound_ad, donors, rng)
            yield _resaved(image, rng), _labels_of(change, group)

    def of_ad(example: Example) -> Iterator[tuple[bytes, Labels]]:
        defects = tuple(float(name in (example.defects or ())) for name in DEFECTS)
        labels, rng = Labels(example.source, example.group, defects, bool(example.usable)), view_rng(example, 2)
        yield example.path.read_bytes(), labels
        if example.source == GENERATED:  # Many bad generators make small pictures, and size must not give them away.
            yield _resaved(example.image(None), rng), labels
        if example.usable and example.boxes:
            yield from with_changes(example.labelled(None), example.group, rng)

    def composed(number: int) -> Iterator[tuple[bytes, Labels]]:
        ad, group = composer.compose(rng := np.random.default_rng(number)), f"composed {number}"
        yield _resaved(ad.image, rng), Labels(COMPOSED, group, (0,) * len(DEFECTS), True)
        yield from with_changes(ad, group, rng)

    return [
        *(functools.partial(of_ad, example) for example in (*flawed, *chosen)),
        *(functools.partial(composed, number) for number in range(round(COMPOSED_PER_SOUND_AD * len(sound)))),
    ]


def _labels_of(change: Change, group: str) -> Labels:
    defects = tuple(math.nan if name in change.perhaps else float(name == change.defect) for name in DEFECTS)
    return Labels(CHANGED, group, defects, change.defect is None)


def _resaved(image: Image.Image, rng: np.random.Generator) -> bytes:
    scale = min(2, rng.uniform(*SIDES) / math.sqrt(image.width * image.height))
    resized = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    resized.save(saved := io.BytesIO(), "JPEG", quality=int(rng.integers(75, 98)))
    return saved.getvalue()
