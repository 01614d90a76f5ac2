"""What each network trains on, and in what proportions."""

import shutil
from collections.abc import Callable
from itertools import groupby

import numpy as np
import torch

from adsight.errors import AdsightError
from adsight.networks.presets import LARGE
from adsight.networks.ssat import SharedSsat
from adsight.networks.verdict import VERDICT_FIELDS
from adsight.vocabulary import ATTRIBUTE_LABELS
from adsight_export.cli import CALIBRATION_FOLDER
from adsight_training.data.examples import Example, in_split
from adsight_training.data.labelled import Labelled
from adsight_training.data.labels import labelled_verdict
from adsight_training.data.manifest import product_pictures
from adsight_training.data.text_boxes import with_text_boxes
from adsight_training.detector.collages import Collages
from adsight_training.detector.task import detector_task
from adsight_training.encoder.distillation import Mimicry, TaughtLessons
from adsight_training.encoder.features import Encodings
from adsight_training.loop import save_weights, train
from adsight_training.run import Run
from adsight_training.saliency.samples import FixedLessons, Lessons
from adsight_training.saliency.task import saliency_task
from adsight_training.second_opinion import add_second_opinion
from adsight_training.ssat.inputs import SsatInputs
from adsight_training.ssat.linear_reading import fit_shortcut, spread_capture_labels
from adsight_training.ssat.samples import cached_samples, favour_real_ratings, made_up_samples, paper_samples
from adsight_training.ssat.task import record_percentiles, ssat_task
from adsight_training.synthetic.composer import Composer
from adsight_training.teacher.elements import taught_boxes

COMPOSED_ADS, STAMPED_ADS = 1500, 700
CALIBRATION_ADS = 256
NEEDS: dict[str, tuple[str, Callable[[Example], object]]] = {
    "detector": ("element boxes", lambda example: example.boxes),
    "saliency": ("gaze", lambda example: example.is_ad and example.has_gaze),
    "ssat": ("a score", lambda example: example.is_ad and example.scores),
}


def check_labels(run: Run) -> None:
    """Finds what the last network would lack before hours go into the first."""
    for need in NEEDS.values():
        run.having(*need)
    _unlearnt(in_split(run.examples, "train"))


def train_detector(run: Run) -> None:
    boxed, holdout = run.having(*NEEDS["detector"])
    schedule = run.schedule("detector", len(boxed))
    detector = run.started(run.preset.detector(), "detector", otherwise=run.teacher_folder)
    real = [example.labelled() for example in boxed]
    collages = Collages([(real, 0.35), *_taught_and_composed(run, real)])
    checks = [example.labelled() for example in holdout]
    task = detector_task(detector, run.preset.shapes.canvas_side, collages, checks, schedule)
    train(task, schedule, run.weights_path("detector"))


def _taught_and_composed(run: Run, real: list[Labelled]) -> list[tuple[list[Labelled], float]]:
    if not run.teacher_folder:
        return []
    first = run.loaded(LARGE.detector(), "detector", run.teacher_folder)
    tower = Encodings(run.loaded(LARGE.saliency(), "saliency", run.teacher_folder), run.cache)
    ads = [example for example in run.examples if example.is_ad]
    labelled = taught_boxes(ads, first, tower, LARGE.shapes.canvas_side, run.teacher_folder)
    taught = [example.labelled() for example in with_text_boxes(labelled, run.cache)]
    composer, rng, grounds = Composer(real, product_pictures(run.data)), np.random.default_rng(0), real + taught
    composed = [composer.compose(rng) for _ in range(COMPOSED_ADS)]
    stamped = [composer.stamp(grounds[index], rng) for index in rng.integers(len(grounds), size=STAMPED_ADS)]
    return [(taught, 0.4), (composed, 0.17), (stamped, 0.08)]


def train_saliency(run: Run) -> None:
    tracked, holdout = run.having(*NEEDS["saliency"])
    shapes, training = run.preset.shapes, in_split(run.examples, "train")
    teacher = None if run.preset.saliency_class.frozen_encoder else run.teacher
    schedule = run.schedule("saliency", len(tracked))
    saliency = run.started(run.preset.saliency(pretrained=not run.start_from), "saliency")
    photos = [example for example in training if example.has_gaze and not example.is_ad]
    boxed = [example for example in training if example.boxes]
    pools = [
        (tracked, 0.65),
        (photos, 0.1),
        ([example for example in boxed if example.has_gaze], 0.1),
        ([example for example in boxed if not example.has_gaze], 0.15),
    ]
    if run.preset.follows_the_paper:
        task = saliency_task(saliency, Lessons([(tracked, 1)], shapes, with_cover=False), holdout, schedule)
    elif saliency.frozen_encoder:
        task = saliency_task(saliency, FixedLessons(pools, shapes), holdout, schedule, Encodings(saliency, run.cache))
    elif teacher:
        others = [example for example in training if not example.has_gaze]
        remembered = [example for example in others if not example.is_ad]
        pools = [
            (tracked, 0.3),
            (photos, 0.05),
            (remembered, 0.19),
            *_by_source([each for each in others if each.is_ad], 0.46),
        ]
        lessons = TaughtLessons(pools, shapes, teacher)
        verdicts = torch.stack([verdict for example, verdict in lessons.verdicts.items() if example.is_ad])
        # The first layers cost a quarter of each step, and have least to learn.
        for name in ("conv1", "bn1", "layer1"):
            saliency.encoder.get_submodule(name).requires_grad_(False)
        task = saliency_task(
            saliency, lessons, holdout, schedule, mimicry=Mimicry(shapes, LARGE.shapes, verdicts).to(run.device)
        )
    else:
        task = saliency_task(saliency, Lessons(pools, shapes), holdout, schedule)
    train(task, schedule, run.weights_path("saliency"))


def _by_source(ads: list[Example], share: float) -> list[tuple[list[Example], float]]:
    """Divides `share` by the square roots of the sources' sizes, so that a small source is not drowned."""
    sources = [[*group] for _, group in groupby(sorted(ads, key=lambda ad: ad.source), lambda ad: ad.source)]
    total = sum(len(source) ** 0.5 for source in sources)
    return [(source, share * len(source) ** 0.5 / total) for source in sources]


def train_ssat(run: Run) -> None:
    inputs, side = ssat_inputs(run), run.preset.shapes.canvas_side
    run.having(*NEEDS["ssat"])
    training, held_out = in_split(run.examples, "train"), in_split(run.examples, "holdout")
    unlearnt = _unlearnt(training)
    if run.preset.follows_the_paper:
        samples, holdout = (paper_samples(examples, inputs, side) for examples in (training, held_out))
    else:
        # The tower barely notices re-encoding, and is slow.
        views = 1 if run.preset.saliency_class.frozen_encoder else 2
        samples = cached_samples(training, inputs, side, views, run.teacher) | made_up_samples(
            training, inputs, side, run.teacher
        )
        holdout = cached_samples(held_out, inputs, side, 1, None) | made_up_samples(held_out, inputs, side, None)

    schedule = run.schedule("ssat", len(samples["ads"]) + len(samples["photos"]))
    ssat = run.started(run.preset.ssat(pretrained=not run.start_from), "ssat")
    distilled = run.teacher_folder and not run.preset.saliency_class.frozen_encoder
    ssat.unlearnt.copy_(unlearnt)
    if isinstance(ssat, SharedSsat):
        spread_capture_labels(samples["ads"])
        if distilled:
            favour_real_ratings(samples["ads"])
        fit_shortcut(ssat, samples)
    train(ssat_task(ssat, samples, holdout, schedule), schedule, run.weights_path("trained-ssat"))
    run.loaded(ssat, "trained-ssat", run.folder)
    if distilled and isinstance(ssat, SharedSsat):
        pretrained = run.loaded(run.preset.saliency(pretrained=True), "saliency", None)
        add_second_opinion(ssat, pretrained, samples["ads"], side)
    record_percentiles(ssat, samples["ads"])
    save_weights(ssat.state_dict(), run.weights_path("ssat"))
    _set_aside_calibration_ads(run)


def ssat_inputs(run: Run) -> SsatInputs:
    detector = run.loaded(run.preset.detector(), "detector", run.folder)
    return SsatInputs(run.preset, detector, run.loaded(run.preset.saliency(), "saliency", run.folder), run.cache)


def _unlearnt(training: list[Example]) -> torch.Tensor:
    """A score or a rule without labels is reported as missing. An attribute has no such value."""
    for name in ATTRIBUTE_LABELS:
        if not any(name in example.attributes for example in training):
            raise AdsightError(f"no training image has a label for {name}")
    counts = torch.stack([*map(labelled_verdict, training)]).isfinite().sum(dim=0)
    return torch.zeros(len(VERDICT_FIELDS)).where(counts > 1, torch.nan)


def _set_aside_calibration_ads(run: Run) -> None:
    """Gives `adsight-export bundle` real ads that are certain not to be from val."""
    ads, folder = [example for example in run.examples if example.is_ad], run.folder / CALIBRATION_FOLDER
    folder.mkdir(exist_ok=True)
    for number, index in enumerate(np.random.default_rng(0).permutation(len(ads))[:CALIBRATION_ADS]):
        shutil.copyfile(ads[index].path, folder / f"{number:03}{ads[index].path.suffix}")


RECIPES = {"detector": train_detector, "saliency": train_saliency, "ssat": train_ssat}
