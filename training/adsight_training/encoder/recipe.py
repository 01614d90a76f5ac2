"""Makes `compact`'s encoder from the whole one: fewer tokens, narrower MLPs, distillation, then 4 bits."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from adsight.errors import AdsightError
from adsight.images.folding import fold
from adsight.networks.encoder import EncoderSize, build_encoder, pretrained_encoder
from adsight_training.data.examples import Example
from adsight_training.data.pools import Pools, by_source, draw_from_pools
from adsight_training.devices import with_fast_matrices
from adsight_training.encoder.compression import pruned, resampled, round_to_4_bits
from adsight_training.encoder.distillation import distillation_task
from adsight_training.encoder.mixing import mixed
from adsight_training.loop import save_weights, train
from adsight_training.run import Run
from adsight_training.synthetic.images import made_up_images

ADS_SHARE, MADE_UP_SHARE, PHOTOS_SHARE = 0.68, 0.14, 0.18
MOST_HELD_OUT, CALIBRATION_BATCHES = 400, 32


def train_encoder(run: Run) -> None:
    size = run.preset.encoder
    if not isinstance(size, EncoderSize) or size.is_whole:
        raise AdsightError(f"{run.preset.name} uses its encoder as it comes from the model hub; only compact's is made")
    pools, holdout = distillation_canvases(run)
    schedule, whole = run.schedule("encoder", len(run.examples)), pretrained_encoder().to(run.device)

    def plain(rng: np.random.Generator, count: int) -> Tensor:
        return torch.stack(draw_from_pools(pools, rng, count))

    def calibration() -> Iterator[Tensor]:
        rng = np.random.default_rng(schedule.seed)
        return (plain(rng, schedule.batch_size) for _ in range(min(CALIBRATION_BATCHES, schedule.steps)))

    student = pruned(resampled(whole, size), size, calibration())
    task = distillation_task(student, with_fast_matrices(whole), lambda *draw: mixed(plain(*draw)), holdout, schedule)
    train(task, schedule, run.weights_path("distilled-encoder"), run.provenance())
    encoder = run.loaded(build_encoder(size), "distilled-encoder", run.folder)
    round_to_4_bits(encoder, calibration())
    save_weights(encoder.state_dict(), run.weights_path("encoder"))


def distillation_canvases(run: Run) -> tuple[Pools[Tensor], list[Tensor]]:
    """Each image's folded canvas, on the run's device: those to learn from, and held-out ads."""
    shapes, (ads, holdout) = run.preset.shapes, run.labelled_for("encoder")
    photos = [example for example in run.examples if example.split == "train" and not example.is_ad]

    def canvas(image: Image.Image) -> Tensor:
        return torch.tensor(fold(image, shapes.canvas_side, shapes.max_tiles)[0], device=run.device)

    def canvases(examples: list[Example]) -> list[Tensor]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return [*pool.map(lambda example: canvas(example.image(shapes.canvas_side)), examples)]

    made_up = tqdm(made_up_images(run.examples, shapes.canvas_side), "made-up images", mininterval=5)
    return [
        *((canvases(source), share) for source, share in by_source(ads, ADS_SHARE)),
        ([canvas(each.image) for each in made_up if each.original.split == "train"], MADE_UP_SHARE),
        (canvases(photos), PHOTOS_SHARE),
    ], canvases(holdout[:: -(-len(holdout) // MOST_HELD_OUT)])
