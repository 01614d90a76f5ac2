"""The images that SSAT learns from besides the real ones, the same in every run."""

from collections.abc import Iterator
from dataclasses import dataclass

from PIL import Image
from torch import Tensor

from adsight_training.data.examples import Example
from adsight_training.data.labels import targets_of
from adsight_training.data.views import view_rng
from adsight_training.synthetic.damages import damaged
from adsight_training.synthetic.non_ads import non_ad

# Each costs a pass through the encoder, so there are about this many at most, however many ads there are.
DAMAGED_ADS, NON_ADS = 1800, 350
MOST_PER_AD = 2


@dataclass(frozen=True)
class MadeUp:
    sort: str
    """`damaged` or `non_ads`."""
    image: Image.Image
    targets: Tensor
    original: Example


def made_up_images(examples: list[Example], side: int) -> Iterator[MadeUp]:
    """Damaged copies of the ads that have boxes, and images that are no ads at all."""
    ads = {example: example.labelled(side) for example in examples if example.is_ad and example.boxes}
    donors = [ad for example, ad in ads.items() if example.split == "train"]
    for example, ad in ads.items():
        rng = view_rng(example, 0)
        for _ in range(rng.binomial(MOST_PER_AD, min(1, DAMAGED_ADS / MOST_PER_AD / len(ads)))):
            image, damage = damaged(ad, donors, rng)
            yield MadeUp("damaged", image, damage.applied_to(targets_of(example)), example)
        if rng.random() < min(0.35, NON_ADS / len(ads)):
            yield MadeUp("non_ads", *non_ad(ad, rng), example)
