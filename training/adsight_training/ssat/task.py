"""Trains SSAT on whichever labels each image has."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from adsight.networks.heads import split_heads
from adsight.networks.ssat import PERCENTILE_STEP, PaperSsat, Ssat, measured
from adsight.vocabulary import LEARNT_SCORES, SCORE_RANGES
from adsight_training.data.cache import NamedTensors
from adsight_training.data.labels import CLASSIFICATION_WEIGHT, SCORE_WIDTHS, multi_task_loss, score_spreads
from adsight_training.data.pools import draw_from_pools, source_weights
from adsight_training.devices import batch_by_name, batch_for, mixed_precision
from adsight_training.loop import Schedule, Task, adamw
from adsight_training.ssat.samples import Sample, of_sort, stacked_targets

SHARES = {"ads": 0.55, "damaged": 0.22, "photos": 0.17, "non_ads": 0.06}
CHUNK = 32


def ssat_task(
    ssat: Ssat,
    training: list[Sample],
    holdout: list[Sample],
    schedule: Schedule,
    classification_weight: float = CLASSIFICATION_WEIGHT,
) -> Task[Ssat]:
    training, holdout = ([each for each in part if each.targets.isfinite().any()] for part in (training, holdout))
    if isinstance(ssat, PaperSsat):
        units, shares = 1 / SCORE_WIDTHS, {sort: float(len(of_sort(training, sort))) for sort in SHARES}
    else:
        of_ads, of_both = (stacked_targets(of_sort(training, *sorts)) for sorts in (["ads"], ["ads", "photos"]))
        units = score_spreads(of_ads).where(split_heads(of_ads)[0].isfinite().any(dim=0), score_spreads(of_both))
        shares = SHARES
    pools = [(of_sort(training, sort), share) for sort, share in shares.items()]

    def error(network: Ssat, logits: Tensor, batch: list[Sample]) -> Tensor:
        targets = batch_for(network, [each.targets for each in batch])
        weights = batch_for(network, [np.float32(each.weight) for each in batch])
        scores = network.shares(split_heads(logits)[0])
        return multi_task_loss(scores, logits, targets, units, weights, classification_weight)

    def loss(rng: np.random.Generator, _: float) -> Tensor:
        batch = draw_from_pools(pools, rng, schedule.batch_size)
        inputs = batch_by_name(ssat, [each.vary(rng) if each.vary else each.inputs for each in batch])
        with mixed_precision(ssat):
            logits = ssat.judge(**inputs)[0]
        return error(ssat, logits, batch)

    def validate(candidate: Ssat) -> float:
        errors = (
            share * error(candidate, predicted_logits(candidate, samples), samples).item()
            for sort, share in shares.items()
            if (samples := of_sort(holdout, sort))
        )
        return -sum(errors) / sum(shares.values())

    return Task(ssat, adamw(ssat, schedule), loss, validate)


@torch.no_grad()
def predicted_logits(ssat: Ssat, samples: list[Sample]) -> Tensor:
    return torch.cat([ssat.eval().judge(**inputs)[0] for inputs in _in_chunks(ssat, samples)])


def predicted_shares(ssat: Ssat, samples: list[Sample]) -> Tensor:
    """Each of `LEARNT_SCORES`, as a share of its range."""
    return ssat.shares(split_heads(predicted_logits(ssat, samples))[0]).clamp(max=1).cpu()


def record_percentiles(ssat: Ssat, ads: list[Sample]) -> None:
    """Every source of ads counts alike, however many it has."""
    shares = dict(zip(LEARNT_SCORES, predicted_shares(ssat, ads).T, strict=True))
    shares["brand_attention"] = measured(torch.stack([ad.inputs["measures"] for ad in ads]), "on_brand")[:, 0]
    weights, levels = source_weights([ad.example for ad in ads]), np.linspace(0, 1, 100 // PERCENTILE_STEP + 1)
    for table, (name, (low, high)) in zip(ssat.quantiles, SCORE_RANGES.items(), strict=True):
        order = shares[name].argsort().numpy()
        below = weights[order].cumsum() - weights[order][0]
        table.copy_(torch.from_numpy(low + (high - low) * np.interp(levels * below[-1], below, shares[name][order])))


def _in_chunks(ssat: Ssat, samples: list[Sample]) -> Iterator[NamedTensors]:
    for start in range(0, len(samples), CHUNK):
        yield batch_by_name(ssat, [sample.inputs for sample in samples[start : start + CHUNK]])
