"""Trains SSAT on whichever labels each image has."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from adsight.networks.ssat import PERCENTILE_STEP, PaperSsat, Ssat
from adsight.networks.verdict import split_verdict
from adsight.vocabulary import LEARNT_SCORES, SCORE_RANGES
from adsight_training.data.labels import CLASSIFICATION_WEIGHT, SCORE_WIDTHS, multi_task_loss, score_spreads
from adsight_training.devices import batch_for, mixed_precision
from adsight_training.loop import Schedule, Task, adamw, draw_from_pools
from adsight_training.ssat.samples import Sample, Samples, verdicts_of

SHARES = {"ads": 0.55, "damaged": 0.22, "photos": 0.17, "non_ads": 0.06}
CHUNK = 32


def ssat_task(
    ssat: Ssat,
    training: Samples,
    holdout: Samples,
    schedule: Schedule,
    classification_weight: float = CLASSIFICATION_WEIGHT,
) -> Task[Ssat]:
    if isinstance(ssat, PaperSsat):
        units, shares = 1 / SCORE_WIDTHS, {sort: float(len(samples)) for sort, samples in training.items()}
    else:
        of_ads = verdicts_of(training["ads"])
        of_both = verdicts_of(training["ads"] + training["photos"])
        units = score_spreads(of_ads).where(split_verdict(of_ads)[0].isfinite().any(dim=0), score_spreads(of_both))
        shares = SHARES
    pools = [(samples, shares[sort]) for sort, samples in training.items()]

    def error(network: Ssat, logits: Tensor, batch: list[Sample]) -> Tensor:
        verdicts, weights = (
            batch_for(network, rows)
            for rows in zip(*((each.verdict, np.float32(each.weight)) for each in batch), strict=True)
        )
        return multi_task_loss(
            network.shares(split_verdict(logits)[0]), logits, verdicts, units, weights, classification_weight
        )

    def loss(rng: np.random.Generator, _: float) -> Tensor:
        batch = draw_from_pools(pools, rng, schedule.batch_size)
        inputs = _batched(ssat, [sample.draw(rng) for sample in batch])
        with mixed_precision(ssat):
            logits = ssat.judge(*inputs)[0]
        return error(ssat, logits, batch)

    def validate(candidate: Ssat) -> float:
        total = 0.0
        for sort, samples in holdout.items():
            if samples:
                logits = torch.cat([candidate.judge(*inputs)[0] for inputs in in_chunks(candidate, samples)])
                total += shares[sort] * error(candidate, logits, samples).item()
        return -total / sum(shares.values())

    return Task(ssat, adamw(ssat, schedule), loss, validate)


@torch.no_grad()
def record_percentiles(ssat: Ssat, ads: list[Sample]) -> None:
    rows = []
    for inputs in in_chunks(ssat.eval(), ads):
        scores = dict(zip(LEARNT_SCORES, ssat(*inputs), strict=False)) | {"brand_attention": inputs[-2][:, :1]}
        rows.append(torch.cat([scores[name] for name in SCORE_RANGES], dim=1))
    levels = torch.arange(0, 101, PERCENTILE_STEP, device=rows[0].device) / 100
    ssat.quantiles.copy_(torch.cat(rows).nan_to_num().quantile(levels, dim=0).T)


def in_chunks(ssat: Ssat, samples: list[Sample]) -> Iterator[list[Tensor]]:
    """The inputs for each image as it is."""
    for start in range(0, len(samples), CHUNK):
        yield _batched(ssat, [sample.views[0] for sample in samples[start : start + CHUNK]])


def _batched(ssat: Ssat, views: list[list[Tensor]]) -> list[Tensor]:
    return [batch_for(ssat, rows) for rows in zip(*views, strict=True)]
