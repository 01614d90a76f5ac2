"""Fits the linear part of `SharedSsat`, before the transformer learns to correct it."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from torch import Tensor, nn

from adsight.networks.heads import HEAD_OUTPUTS, split_heads
from adsight.networks.ssat import SharedSsat, mean_features
from adsight.vocabulary import GAZE_SHARES, LEARNT_SCORES, MEASURES
from adsight_training.data.examples import GENERATED
from adsight_training.ssat.samples import Sample, of_sort, stacked_targets

# All by cross-validation inside train, for features with a mean length of 1. For capture, each fold had its own U-Net.
SCORE_PENALTIES = {
    "attention_capture": 3,
    "memory": 10,
    "conversion_intent": 4,
    "aesthetic": 3,
    "advertising": 1.5,
}
ATTRIBUTE_PENALTY, RULE_PENALTY = 0.025, 0.1
# Fusion's measures are a few strong features among thousands of weak ones, and must not be shrunk with them.
GAZE_SCALE, ELEMENT_SCALE, SEEN_GAZE_TRUST = 5.0, 0.3, 0.3
# What each part of the features counts for: the sixth layer, the twelfth, and the encoder's summary.
EMPHASIS = {"conversion_intent": (0.8, 0.8, 1.4), "aesthetic": (2, 0.5, 0.5)}
RATED_BY_PEOPLE_WEIGHT, GENERATED_WEIGHT, MADE_UP_WEIGHT = 5.0, 3.0, 0.3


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
def fit_linear_reading(ssat: SharedSsat, samples: list[Sample]) -> None:
    """Ridge regression for each score, and logistic regression for each attribute and rule."""
    standardise(ssat, of_sort(samples, "ads"))
    standard = (pooled_features(samples) - ssat.feature_mean.cpu()) / ssat.feature_spread.cpu()
    _fit_components(ssat.components, standard[[sample.sort == "ads" for sample in samples]])
    measure_scales = [GAZE_SCALE if name in GAZE_SHARES else ELEMENT_SCALE for name in MEASURES]
    scale = torch.tensor([standard.shape[1] ** -0.5] * standard.shape[1] + measure_scales)
    features = (
        torch.cat([standard, torch.stack([each.inputs["measures"] for each in samples])], dim=1) * scale
    ).numpy()

    weight, bias = np.zeros((len(HEAD_OUTPUTS), len(scale))), np.zeros(len(HEAD_OUTPUTS))
    targets = stacked_targets(samples).numpy()
    _, attributes, rules = split_heads(torch.arange(len(HEAD_OUTPUTS)))
    for column, name in enumerate(LEARNT_SCORES):
        weights = np.array([_weight(sample, name) for sample in samples]) * np.isfinite(targets[:, column])
        if (known := weights > 0).sum() > 2:
            logits = torch.from_numpy(targets[known, column]).logit(0.02)
            emphasis = _emphasis(name, standard.shape[1])
            ridge = Ridge(SCORE_PENALTIES[name]).fit(features[known] * emphasis, logits, weights[known])
            weight[column], bias[column] = ridge.coef_ * emphasis, ridge.intercept_
    for columns in map(np.asarray, attributes):
        known = np.isfinite(targets[:, columns[0]])
        classes = targets[known][:, columns].argmax(axis=1)
        weight[columns], bias[columns] = _logistic(features[known], classes, len(columns), ATTRIBUTE_PENALTY)
    for column in rules.tolist():
        known = np.isfinite(targets[:, column])
        each_weight, each_bias = _logistic(features[known], (targets[known, column] > 0.5).astype(int), 2, RULE_PENALTY)
        weight[column], bias[column] = each_weight[1] - each_weight[0], each_bias[1] - each_bias[0]

    ssat.shortcut.weight.copy_(torch.from_numpy(weight) * scale)
    ssat.shortcut.bias.copy_(torch.from_numpy(bias))
    for parameter in (*ssat.regression[-1].parameters(), *ssat.classification[-1].parameters()):
        parameter.zero_()


def pooled_features(samples: list[Sample]) -> Tensor:
    names = ("stage3", "stage4", "frame")
    return torch.cat([mean_features(*(sample.inputs[name][None].float() for name in names)) for sample in samples])


def _emphasis(score: str, feature_count: int) -> np.ndarray:
    parts = np.sqrt(EMPHASIS.get(score, (1, 1, 1)))[3 * np.arange(feature_count) // feature_count]
    # The U-Net has learnt the training ads' own gaze, so its shares foretell their capture better than a new ad's.
    gaze = SEEN_GAZE_TRUST if score == "attention_capture" else 1
    return np.r_[parts, [gaze if name in GAZE_SHARES else 1 for name in MEASURES]].astype(np.float32)


def _weight(sample: Sample, score: str) -> float:
    if sample.sort == "photos":
        # Thousands of plain photos would take the directions that tell ads apart, so the transformer learns those.
        return float(score in sample.example.scores)
    if sample.sort != "ads":
        # Non-ads would teach that plain ads capture little, so capture too leaves them to the transformer.
        return MADE_UP_WEIGHT * (score != "attention_capture")
    if score == "conversion_intent" and score in sample.example.scores:
        return RATED_BY_PEOPLE_WEIGHT
    return GENERATED_WEIGHT if sample.example.source == GENERATED else 1


def _logistic(features: np.ndarray, classes: np.ndarray, count: int, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """The weights and biases of a softmax over `count` classes. One that never occurs is unlikely."""
    weight, bias, seen = np.zeros((count, features.shape[1])), np.full(count, -10.0), np.unique(classes)
    bias[seen] = 0
    if len(seen) > 1:
        model = LogisticRegression(alpha=penalty, max_iter=600).fit(features, classes)
        fitted = seen[-len(model.coef_) :]  # Of two classes, scikit-learn gives the second against the first.
        weight[fitted], bias[fitted] = model.coef_, model.intercept_
    return weight, bias


def _fit_components(layer: nn.Linear, standard: Tensor) -> None:
    directions = torch.linalg.eigh(standard.T @ standard).eigenvectors.T.flip(0)[
        : min(layer.out_features, len(standard))
    ]
    layer.weight.zero_()
    # Scaled to the size of G, whose values have a variance of about 1.
    layer.weight[: len(directions)] = directions * (layer.out_features / layer.in_features) ** 0.5
