"""What the detector trains on, and in what proportions."""

import numpy as np

from adsight.images.folding import MAX_TILES, is_folded
from adsight_training.data.labelled import Labelled
from adsight_training.data.manifest import product_pictures
from adsight_training.data.pools import by_source
from adsight_training.detector.collages import Collages
from adsight_training.detector.task import detector_task
from adsight_training.loop import train
from adsight_training.run import Run
from adsight_training.synthetic.composer import Composer

REAL_SHARE, LONG_SHARE, COMPOSED_SHARE, STAMPED_SHARE = 0.8, 0.08, 0.08, 0.04
COMPOSED_PER_AD, STAMPED_PER_AD = 0.3, 0.15


def train_detector(run: Run) -> None:
    boxed, holdout = run.labelled_for("detector")
    schedule, shapes = run.schedule("detector", len(boxed)), run.preset.shapes
    detector = run.started(run.preset.detector(), "detector")
    ads = {example: example.labelled() for example in boxed}
    real = [*ads.values()]
    pools = [([ads[example] for example in source], share) for source, share in by_source(boxed, REAL_SHARE)]
    pools.append(([ad for ad in real if is_folded(ad.image.size, MAX_TILES)], LONG_SHARE))
    if not run.preset.follows_the_paper:
        pools += _with_rare_kinds(real, Composer(real, product_pictures(run.data)))
    checks = [example.labelled() for example in holdout]
    task = detector_task(detector, shapes, Collages(pools, real, shapes.max_tiles), checks, schedule)
    train(task, schedule, run.weights_path("detector"), run.provenance())


def _with_rare_kinds(real: list[Labelled], composer: Composer) -> list[tuple[list[Labelled], float]]:
    """Real ads hold only dozens of ratings, avatars and testimonials."""
    rng = np.random.default_rng(0)
    composed = [composer.compose(rng) for _ in range(round(COMPOSED_PER_AD * len(real)))]
    grounds = rng.integers(len(real), size=round(STAMPED_PER_AD * len(real)))
    return [(composed, COMPOSED_SHARE), ([composer.stamp(real[index], rng) for index in grounds], STAMPED_SHARE)]
