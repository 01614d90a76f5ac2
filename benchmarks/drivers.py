"""Whether `adsight-train fit` names a cause that was planted in real ads: `python benchmarks/drivers.py DATA`.

Causes come from the manifest's labels, from OCR and from the files' own pixels, never from what the fit measures.
"""

import argparse
import random
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ImageCms
from scipy.stats import rankdata

from adsight.images.decoding import decode
from adsight.settings import Settings
from adsight_training.data.examples import Example
from adsight_training.data.manifest import load_examples
from adsight_training.data.text_boxes import text_lines
from adsight_training.fitting.driver_search import find_drivers
from adsight_training.fitting.folds import number_creatives
from adsight_training.fitting.measurements import Measurer
from adsight_training.fitting.outcomes import Outcomes
from harness import print_table

ADS, CAMPAIGN_SIZE = 300, 15
EFFECT = 2
"""The rate's factor from without to with, or from the lower to the upper quartile."""
RATE, IMPRESSIONS = 0.01, 10_000
# Standard deviations of logarithms.
AD_LUCK, CAMPAIGN_LUCK, IMPRESSIONS_SPREAD = 0.3, 0.4, 0.8
MASK_SIZE = (256, 256)
_TO_LAB = ImageCms.buildTransform(ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB"), "RGB", "LAB")


def chosen_ads(data: Path, develop: bool) -> list[Example]:
    """The report takes first the tenth of `train` that no network learnt from. The two sets share no ad."""
    examples = load_examples(data / "ads/manifest.jsonl")
    ads = [ad for ad in examples if ad.split != "val" and ad.source != "generated" and ad.boxes]
    random.Random(0).shuffle(ads)
    ads.sort(key=lambda ad: ad.split != "holdout")
    return ads[-ADS:] if develop else ads[:ADS]


def causes_in(ad: Example, cache: Path) -> dict[str, float]:
    """By the trait that should be named. NaN is the size of what is not there."""
    assert ad.boxes
    products = ad.boxes[ad.boxes.are("product")]
    lab = _TO_LAB.apply(decode(ad.path.read_bytes()).image)
    opponents = np.array([lab.getchannel(name) for name in "AB"], float) - 128
    return {
        "face": float(ad.boxes.are("face").any()),
        "product_area": float(products.mask(MASK_SIZE).mean()) or np.nan,
        "text_area": float(text_lines(ad, cache).mask(MASK_SIZE).mean()),
        "colourfulness": float(np.hypot(*opponents).mean()),
        "lifestyle": float(ad.attributes["visual_style"] == "lifestyle"),
        "cta": float(ad.boxes.are("cta").any()),
        "promo": float(ad.boxes.are("promo").any()),
        "logo_area": float(ad.boxes[ad.boxes.are("logo")].mask(MASK_SIZE).mean()) or np.nan,
    }


def doses(cause: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rises by 1 from without to with, or from the lower to the upper quartile."""
    if np.isin(cause, (0, 1)).all():
        return cause - cause.mean()
    return np.nan_to_num(2 * (rankdata(cause, nan_policy="omit") - 0.5) / np.isfinite(cause).sum() - 1)


def simulated(sources: list[str], lift: NDArray[np.float64], rng: np.random.Generator) -> Outcomes:
    """Campaigns are drawn source by source, so that they differ in look as well as in luck."""
    groups = np.lexsort((rng.random(ADS), np.array(sources))).argsort() // CAMPAIGN_SIZE
    rates = RATE * lift * rng.lognormal(0, AD_LUCK, ADS) * rng.lognormal(0, CAMPAIGN_LUCK, ADS)[groups]
    trials = np.ceil(IMPRESSIONS * rng.lognormal(0, IMPRESSIONS_SPREAD, ADS))
    values = rng.binomial(trials.astype(int), rates) / trials
    return Outcomes(np.arange(ADS), values, trials, groups, np.full(ADS, np.nan), is_rate=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the data folder of docs/training.md")
    parser.add_argument("--model", default=Settings.model)
    parser.add_argument("--cache", type=Path, default=Path("runs/cache"), help="where training keeps its OCR")
    parser.add_argument("--runs", type=int, default=200, help="for each cause (default: %(default)s)")
    parser.add_argument("--develop", action="store_true", help="use the other set of ads, as when changing the method")
    arguments = parser.parse_args()
    ads, rng = chosen_ads(arguments.data, arguments.develop), np.random.default_rng(0)
    with closing(Measurer(Settings(arguments.model))) as measure:
        (_, traits, embeddings), faults = measure([ad.path for ad in ads])
    assert not faults, faults
    creatives, sources = number_creatives(embeddings), [ad.source for ad in ads]
    causes = [causes_in(ad, arguments.cache) for ad in ads]
    print(f"{ADS} ads, of which no network learnt from {sum(ad.split == 'holdout' for ad in ads)}.\n")

    rows, planted = [], []
    for name in causes[0]:
        dose, effects, covered, others = doses(np.array([each[name] for each in causes])), [], 0, 0
        instead: Counter[str] = Counter()
        for sign in np.resize([1, -1], arguments.runs):  # The cause helps in one run and harms in the next.
            planted.append(outcomes := simulated(sources, float(EFFECT) ** (sign * dose), rng))
            drivers = find_drivers(outcomes, traits, creatives).drivers
            if drivers and (first := drivers[0]).trait == name and np.sign(first.better - first.worse) == sign:
                effects.append(1 + first.effect)
                covered += first.low <= EFFECT - 1 <= first.high
                others += len(drivers) > 1
            else:
                instead[drivers[0].trait if drivers else "none"] += 1
        found = max(1, len(effects))
        shares = (f"{each:.1%}" for each in (len(effects) / arguments.runs, covered / found, others / found))
        misses = ", ".join(f"{trait} {count}" for trait, count in instead.most_common(3))
        rows.append([name, *shares, f"{np.median(effects or [np.nan]):.2f}", misses])
    print_table(["Cause", "First", "Interval holds it", "Others listed", "Median factor", "First instead"], rows)

    alarms = {"shuffled outcomes": 0, "outcomes that follow only the campaign": 0}
    for outcomes in (sample := planted[::2]):
        order = rng.permutation(ADS)
        shuffled = replace(outcomes, values=outcomes.values[order], trials=outcomes.trials[order])
        for name, each in zip(alarms, (shuffled, simulated(sources, np.ones(ADS), rng)), strict=True):
            alarms[name] += bool(find_drivers(each, traits, creatives).drivers)
    for name, count in alarms.items():
        print(f"Any driver from {name}: {count} of {len(sample)} ({count / len(sample):.1%})")


if __name__ == "__main__":
    main()
