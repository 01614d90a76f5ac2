"""Makes `compact`'s encoder from the whole one: fewer tokens, narrower MLPs, distillation, then 4 bits."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from adsight.errors import AdsightError
from adsight.networks.encoder import EncoderSize, build_encoder, pretrained_encoder
from adsight_training.data.pools import Pools, draw_from_pools
from adsight_training.data.views import View, fixed_views, in_batches
from adsight_training.devices import batch_for
from adsight_training.encoder.compression import pruned, resampled, round_to_4_bits
from adsight_training.encoder.distillation import DistillationSample, distillation_task
from adsight_training.encoder.features import CachedEncoder
from adsight_training.loop import save_weights, train
from adsight_training.run import Run
from adsight_training.synthetic.images import made_up_images

ADS_SHARE, MADE_UP_SHARE, PHOTOS_SHARE = 0.68, 0.17, 0.15
MOST_HELD_OUT, CALIBRATION_BATCHES = 128, 32


def train_encoder(run: Run) -> None:
    size = run.preset.encoder
    if not isinstance(size, EncoderSize) or size.is_whole:
        raise AdsightError(f"{run.preset.name} uses its encoder as it comes from the model hub; only compact's is made")
    run.labelled_for("encoder")
    schedule, whole = run.schedule("encoder", len(run.examples)), pretrained_encoder().to(run.device)
    pools, holdout = distillation_samples(run, CachedEncoder(whole, run.cache), size.input_side)

    def calibration() -> Iterator[Tensor]:
        rng = np.random.default_rng(schedule.seed)
        for _ in range(min(CALIBRATION_BATCHES, schedule.steps)):
            yield batch_for(whole, [sample.pixels for sample in draw_from_pools(pools, rng, schedule.batch_size)])

    task = distillation_task(pruned(resampled(whole, size.input_side), size, calibration()), pools, holdout, schedule)
    train(task, schedule, run.weights_path("distilled-encoder"), run.provenance())
    encoder = run.loaded(build_encoder(size), "distilled-encoder", run.folder)
    round_to_4_bits(encoder, calibration())
    save_weights(encoder.state_dict(), run.weights_path("encoder"))


def distillation_samples(
    run: Run, whole: CachedEncoder, side: int
) -> tuple[Pools[DistillationSample], list[DistillationSample]]:
    """The very views that `large` learns from, so that the whole encoder sees each once."""
    samples = defaultdict(list)
    for batch in in_batches(tqdm(_named_views(run), "whole encoder", mininterval=5)):
        for (pool, view), wanted in zip(batch, whole([view for _, view in batch]), strict=True):
            # Kept in uint8: a float copy of each canvas would fragment the heap by megabytes a sample.
            canvas = torch.from_numpy(view.folded[None]).permute(0, 3, 1, 2)
            pixels = functional.interpolate(canvas, (side, side), mode="bilinear")[0].permute(1, 2, 0)
            samples[pool].append(DistillationSample(pixels, wanted))
    holdout, made_up, photos = (samples.pop(pool, []) for pool in ("holdout", "made up", "photos"))
    # By the root of its size, so that a small source is not drowned.
    total = sum(len(ads) ** 0.5 for ads in samples.values())
    pools = [(ads, ADS_SHARE * len(ads) ** 0.5 / total) for ads in samples.values()]
    return [*pools, (made_up, MADE_UP_SHARE), (photos, PHOTOS_SHARE)], holdout[:: -(-len(holdout) // MOST_HELD_OUT)]


def _named_views(run: Run) -> Iterator[tuple[str, View]]:
    shapes = run.preset.shapes
    for example in run.examples:
        if example.split == "train":
            pool = f"source {example.source}" if example.is_ad else "photos"
            yield from ((pool, view) for view in fixed_views(example, shapes))
        elif example.is_ad:
            yield "holdout", View.plain(example, shapes)
    for made_up in made_up_images(run.examples, shapes.canvas_side):
        if made_up.original.split == "train":
            yield "made up", View.of(made_up.image, shapes)
