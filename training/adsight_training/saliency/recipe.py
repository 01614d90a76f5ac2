"""What the U-Net and the rescoring of boxes train on, and in what proportions."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from adsight.networks.detector import Detector
from adsight.networks.rescoring import Rescorer
from adsight.networks.saliency import PaperSaliency, Saliency, decode
from adsight_training.data.examples import Example, in_split
from adsight_training.data.pools import draw_from_pools
from adsight_training.data.views import View, fixed_views, in_batches, slight_crop, strip_crop
from adsight_training.detector.detections import cached_detections
from adsight_training.detector.rescoring import candidates, fit_rescorer
from adsight_training.devices import batch_for
from adsight_training.encoder.features import CachedEncoder
from adsight_training.loop import train
from adsight_training.run import Run
from adsight_training.saliency.samples import GazeSample, target_maps
from adsight_training.saliency.task import saliency_task

TRACKED_SHARE, PHOTOS_SHARE, BOXED_SHARE = 0.7, 0.1, 0.2
STRIP_CHANCE = 0.2


def train_saliency(run: Run) -> None:
    tracked, holdout = run.labelled_for("saliency")
    (_train_whole if run.preset.follows_the_paper else _train_decoders)(run, tracked, holdout)


def _train_decoders(run: Run, tracked: list[Example], holdout: list[Example]) -> None:
    schedule = run.schedule("saliency", len(tracked))
    detector = run.loaded(run.preset.detector(), "detector", run.detector_folder)
    saliency = run.started(run.preset.saliency(), "saliency")
    assert isinstance(saliency, Saliency)
    if not run.start_from:
        saliency.encoder.load_state_dict(run.encoder_weights())
    provenance = run.provenance(detector=detector, encoder=saliency.encoder)

    others = [example for example in in_split(run.examples, "train") if not (example.is_ad and example.has_gaze)]
    photos = [example for example in others if example.has_gaze]
    boxed = [example for example in others if example.boxes and not example.has_gaze]
    samples = _cached_samples([*tracked, *photos, *boxed, *holdout], saliency, detector, run.cache)
    _rescore(saliency.rescorer, samples)
    pools = [
        ([sample for example in pool for sample in samples[example]], share)
        for pool, share in ((tracked, TRACKED_SHARE), (photos, PHOTOS_SHARE), (boxed, BOXED_SHARE))
    ]
    checks = [(samples[example][0], example.gaze()) for example in holdout]
    task = saliency_task(saliency.decoders, decode, lambda *draw: draw_from_pools(pools, *draw), checks, schedule)

    def with_encoder(decoders: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return saliency.state_dict() | {f"decoders.{name}": values for name, values in decoders.items()}

    train(replace(task, weights=with_encoder), schedule, run.weights_path("saliency"), provenance)


def _cached_samples(
    examples: list[Example], saliency: Saliency, detector: Detector, cache: Path
) -> dict[Example, list[GazeSample]]:
    """Each image's views, with the plain one first."""
    shapes, samples = saliency.shapes, defaultdict(list)
    encoder, detections = CachedEncoder(saliency.encoder, cache), cached_detections(detector, shapes, cache)
    progress = tqdm(examples, "features", mininterval=5)
    for batch in in_batches((example, view) for example in progress for view in fixed_views(example, shapes)):
        views = [view for _, view in batch]
        for (example, view), features, found in zip(batch, encoder(views), detections(views), strict=True):
            inputs = {"tiles": torch.from_numpy(view.tiles), "frame": torch.from_numpy(view.frame)}
            targets = target_maps(example, view, shapes.map_side)
            samples[example].append(GazeSample(inputs | features._asdict() | found, targets))
    return samples


@torch.no_grad()
def _rescore(rescorer: Rescorer, samples: dict[Example, list[GazeSample]]) -> None:
    """Fits `rescorer`, and leaves each sample with what the decoders will read."""
    names = ("detections", "patches", "pooled", "tiles")
    ads = [
        candidates(
            **{name: plain.inputs[name] for name in names},
            truth=example.boxes.letterboxed(plain.inputs["frame"].numpy()),
        )
        for example, (plain, *_) in samples.items()
        if example.boxes and example.split == "train"
    ]
    fit_rescorer(rescorer, ads)
    for views in samples.values():
        for sample in views:
            sample.inputs["detections"] = rescorer(*(batch_for(rescorer, [sample.inputs[name]]) for name in names))[0]
            del sample.inputs["pooled"]


def _train_whole(run: Run, tracked: list[Example], holdout: list[Example]) -> None:
    """The paper's way: the encoder learns too, and every ad is varied anew each time that it is drawn."""
    schedule, shapes = run.schedule("saliency", len(tracked)), run.preset.shapes
    saliency = run.started(run.preset.saliency(pretrained=not run.start_from), "saliency")
    assert isinstance(saliency, PaperSaliency)

    def sample(example: Example, view: View) -> GazeSample:
        inputs = {"canvas": torch.from_numpy(view.canvas), "frame": torch.from_numpy(view.frame)}
        return GazeSample(inputs, target_maps(example, view, shapes.map_side, with_cover=False))

    def varied(example: Example, rng: np.random.Generator) -> GazeSample:
        crop = strip_crop(rng) if rng.random() < STRIP_CHANCE else slight_crop(rng)
        return sample(example, View.varied(example, shapes, crop, rng))

    def draw(rng: np.random.Generator, count: int) -> list[GazeSample]:
        return [varied(example, rng) for example in draw_from_pools([(tracked, 1)], rng, count)]

    checks = [(sample(example, View.plain(example, shapes)), example.gaze()) for example in holdout]
    task = saliency_task(saliency, PaperSaliency.decode, draw, checks, schedule)
    train(task, schedule, run.weights_path("saliency"), run.provenance())
