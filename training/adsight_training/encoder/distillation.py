"""Teaches a small encoder to give the whole one's features."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from adsight.networks.encoder import Features, encode
from adsight_training.devices import batch_for, mixed_precision
from adsight_training.loop import Schedule, Task, adamw

type Draw = Callable[[np.random.Generator, int], Tensor]
"""Returns that many canvases (B, S, S, 3)."""
CHUNK = 32


def distillation_task(
    student: nn.Module, teacher: nn.Module, draw: Draw, holdout: Sequence[Tensor], schedule: Schedule
) -> Task[nn.Module]:
    # A held-out ad or two have no spread to speak of.
    typical = [*holdout, *draw(np.random.default_rng(0), max(2, schedule.batch_size - len(holdout)))]
    summaries = zip(*(_summaries(_features(teacher, chunk)) for chunk in _in_chunks(teacher, typical)), strict=True)
    spreads = [(spread := torch.cat(each).var(dim=0)) + 0.1 * spread.mean() for each in summaries]

    def error(network: nn.Module, canvases: Tensor) -> Tensor:
        return feature_errors(_features(network, canvases), _features(teacher, canvases), spreads).sum()

    def loss(rng: np.random.Generator) -> Tensor:
        return error(student, draw(rng, schedule.batch_size))

    def validate(candidate: nn.Module) -> float:
        return -sum(error(candidate, each).item() * len(each) for each in _in_chunks(candidate, holdout)) / len(holdout)

    return Task(student.requires_grad_(True), adamw(student, schedule), loss, validate)


def feature_errors(given: Features, wanted: Features, spreads: Sequence[Tensor]) -> Tensor:
    """Of the mean patches, the pooled features, and each patch against the teacher's at its place."""
    # Scores read the summaries, which differ little between ads, so their errors count in units of that.
    pairs = zip(_summaries(given), _summaries(wanted), spreads, strict=True)
    errors = [((ours - theirs).square() / spread).mean() for ours, theirs, spread in pairs]
    patches = functional.interpolate(wanted.patches.flatten(1, 2), given.patches.shape[3:], mode="bilinear")
    errors.append(functional.mse_loss(given.patches.flatten(1, 2), patches) / patches.var(dim=(0, 2, 3)).mean())
    return torch.stack(errors)


def _features(encoder: nn.Module, canvases: Tensor) -> Features:
    with mixed_precision(encoder):
        return Features(*(each.float() for each in encode(encoder, canvases)))


def _summaries(features: Features) -> tuple[Tensor, Tensor]:
    return features.patches.mean(dim=(3, 4)), features.pooled


def _in_chunks(network: nn.Module, canvases: Sequence[Tensor]) -> list[Tensor]:
    return [*batch_for(network, canvases).split(CHUNK)]
