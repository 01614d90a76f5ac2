"""Fits the linear part of `SharedSsat` in closed form, before the transformer learns to correct it."""

from collections import defaultdict

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor, nn

from adsight.networks.ssat import SharedSsat, mean_features
from adsight.networks.verdict import VERDICT_FIELDS, split_verdict
from adsight.vocabulary import GAZE_SHARES
from adsight_training.ssat.samples import Sample, Samples, verdicts_of

# The gaze shares are two strong features among thousands of weak ones, and must not be shrunk with them.
SHARES_SCALE = 5.0
CAPTURE, MEMORY = VERDICT_FIELDS.index("attention_capture"), VERDICT_FIELDS.index("memory")


@torch.no_grad()
def standardise(ssat: SharedSsat, ads: list[Sample]) -> None:
    pooled = pooled_features(ads)
    spread = pooled.std(dim=0)
    ssat.feature_mean.copy_(pooled.mean(dim=0))
    # A channel that is nearly constant among ads would be enormous on anything else.
    ssat.feature_spread.copy_(spread.clamp(min=0.2 * spread.median().item() + 1e-4))
    for parameter in ssat.shortcut.parameters():
        parameter.requires_grad_(False).zero_()


@torch.no_grad()
def fit_shortcut(ssat: SharedSsat, samples: Samples) -> None:
    standardise(ssat, samples["ads"])
    rows = [sample for sort in ("ads", "damaged", "non_ads", "photos") for sample in samples[sort]]
    standard = (pooled_features(rows) - ssat.feature_mean.cpu()) / ssat.feature_spread.cpu()
    _fit_components(ssat.components, standard[: len(samples["ads"])])

    logits = _as_logits(verdicts_of(rows))
    # Thousands of plain photos would take the directions that tell ads apart, so the transformer learns those.
    logits[len(rows) - len(samples["photos"]) :, np.arange(len(VERDICT_FIELDS)) != MEMORY] = torch.nan
    scale = torch.tensor([standard.shape[1] ** -0.5] * standard.shape[1] + [SHARES_SCALE] * len(GAZE_SHARES))
    features = torch.cat([standard, measures_of(rows)[:, : len(GAZE_SHARES)]], dim=1) * scale
    weights = torch.stack([sample.emphasis for sample in rows]) * logits.isfinite()
    fields_by_weights = defaultdict(list)
    for field, column in enumerate(weights.T):
        fields_by_weights[column.numpy().tobytes()].append(field)
    for fields in fields_by_weights.values():
        known = np.flatnonzero(weights[:, fields[0]])
        if len(known) > 2:
            ridge = RidgeCV(np.logspace(-1.5, 1.5, 7), alpha_per_target=True)
            ridge.fit(*(each[known].double().numpy() for each in (features, logits[:, fields], weights[:, fields[0]])))
            ssat.shortcut.weight[fields, : len(scale)] = (torch.from_numpy(ridge.coef_) * scale).to(
                ssat.shortcut.weight
            )
            ssat.shortcut.bias[fields] = torch.as_tensor(ridge.intercept_).to(ssat.shortcut.bias)
    for parameter in (*ssat.regression[-1].parameters(), *ssat.classification[-1].parameters()):
        parameter.zero_()


def spread_capture_labels(ads: list[Sample]) -> None:
    """Gives unlabelled ads the attention capture that their predicted gaze implies, by a line through the labelled."""
    implied, labels = torch.stack([ad.views[0][-2][1] for ad in ads]), verdicts_of(ads)[:, CAPTURE]
    if (known := labels.isfinite()).sum() > 10:
        line = np.polynomial.Polynomial.fit(implied[known].numpy(), labels[known].numpy(), 1)
        for index in np.flatnonzero(~known):
            ads[index].verdict[CAPTURE] = float(np.clip(line(implied[index].item()), 0.05, 0.95))


def pooled_features(samples: list[Sample]) -> Tensor:
    views = (sample.views[-1] for sample in samples)
    return torch.cat([mean_features(view[0][None].float(), view[1][None].float(), view[-1][None]) for view in views])


def measures_of(samples: list[Sample]) -> Tensor:
    return torch.stack([sample.views[-1][-2] for sample in samples])


def _fit_components(layer: nn.Linear, standard: Tensor) -> None:
    directions = torch.linalg.svd(standard, full_matrices=False).Vh[: layer.out_features]
    layer.weight.zero_()
    # Scaled to the size of G, whose values have a variance of about 1.
    layer.weight[: len(directions)] = directions * (layer.out_features / layer.in_features) ** 0.5


def _as_logits(verdicts: Tensor) -> Tensor:
    scores, attributes, rules = split_verdict(verdicts)
    return torch.cat(
        [scores.logit(0.02), *(each.clamp(min=0.005).log() for each in attributes), rules.logit(0.005)], dim=1
    )
