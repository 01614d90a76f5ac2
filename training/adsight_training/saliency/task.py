"""Trains the U-Net on eye tracking and on element boxes."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from adsight.networks.fusion import without_padding
from adsight.networks.layers import content_mask
from adsight_training.devices import batch_by_name, batch_for, mixed_precision
from adsight_training.evaluation.metrics import gaze_cc
from adsight_training.loop import Schedule, Task, adamw
from adsight_training.saliency.samples import GazeSample

type Draw = Callable[[np.random.Generator, int], list[GazeSample]]


def saliency_task[Network: nn.Module](
    network: Network,
    predict: Callable[..., tuple[Tensor, ...]],
    draw: Draw,
    holdout: list[tuple[GazeSample, Image.Image]],
    schedule: Schedule,
) -> Task[Network]:
    """`predict` takes the network and a batch's inputs, and returns `as_maps`. `holdout` has the measured gaze."""

    def run(candidate: Network, batch: list[GazeSample]) -> tuple[Tensor, ...]:
        inputs = batch_by_name(candidate, [sample.inputs for sample in batch])
        with mixed_precision(candidate):
            return inputs["frame"], *predict(candidate, **inputs)

    def loss(rng: np.random.Generator, _: float) -> Tensor:
        batch = draw(rng, schedule.batch_size)
        frames, gaze, cover = run(network, batch)
        mask, errors = content_mask(frames, gaze.shape[2]), []
        for name, predicted, error in (("gaze", gaze, gaze_loss), ("cover", cover, cover_loss)):
            if rows := [index for index, sample in enumerate(batch) if name in sample.targets]:
                wanted = batch_for(network, [batch[index].targets[name] for index in rows])
                errors.append(error(predicted[:, rows], wanted, mask[rows]))
        return torch.stack(errors).sum()

    def validate(candidate: Network) -> float:
        agreement = []
        for sample, measured in holdout:
            frame, gaze, _ = run(candidate, [sample])
            agreement.append(gaze_cc(without_padding(gaze.mean(dim=0), frame)[0].cpu().numpy(), measured))
        return float(np.mean(agreement))

    return Task(network, adamw(network, schedule), loss, validate)


def gaze_loss(predicted: Tensor, measured: Tensor, mask: Tensor) -> Tensor:
    """KL divergence minus twice the correlation, both over the image and not its padding."""
    predicted, measured, mask = (each.flatten(-2) for each in (predicted, measured, mask))
    divergence = (measured * ((measured + 1e-9).log() - (predicted + 1e-9).log())).sum(dim=-1)
    uniform = mask / mask.sum(dim=-1, keepdim=True)
    return (divergence - 2 * functional.cosine_similarity(predicted - uniform, measured - uniform, dim=-1)).mean()


def cover_loss(predicted: Tensor, covered: Tensor, mask: Tensor) -> Tensor:
    errors = functional.binary_cross_entropy(predicted, covered.clamp(0, 1).expand_as(predicted), reduction="none")
    return ((errors * mask).sum(dim=(-2, -1)) / mask.sum(dim=(-2, -1))).mean()
