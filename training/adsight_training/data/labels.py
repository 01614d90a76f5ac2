"""Labels as targets for `HEAD_OUTPUTS`, in which NaN is no label, and the loss against them."""

import torch
from torch import Tensor
from torch.nn import functional

from adsight.networks.heads import HEAD_OUTPUTS, split_heads
from adsight.vocabulary import ATTRIBUTE_LABELS, LEARNT_SCORES, RULES, SCORE_RANGES
from adsight_training.data.examples import Example

REGRESSION_WEIGHT, CLASSIFICATION_WEIGHT = 0.7, 0.3
SCORE_LOWS, _HIGHS = torch.tensor([SCORE_RANGES[name] for name in LEARNT_SCORES]).T
SCORE_WIDTHS = _HIGHS - SCORE_LOWS


def targets_of(example: Example) -> Tensor:
    scores = dict(example.scores)
    if example.liking_forecast is not None:
        # Ten raters' mean is noisy, and the forecast errs in other ways.
        scores["conversion_intent"] = (
            scores.get("conversion_intent", example.liking_forecast) + example.liking_forecast
        ) / 2
    known = {name: as_share(name, score) for name, score in scores.items()}
    for name, label in example.attributes.items():
        known |= {f"{name}.{each}": float(each == label) for each in ATTRIBUTE_LABELS[name]}
    if example.failed_rules is not None:
        known |= {rule: float(rule in example.failed_rules) for rule in RULES}
    return torch.tensor([known.get(name, torch.nan) for name in HEAD_OUTPUTS])


def as_share(name: str, score: float) -> float:
    low, high = SCORE_RANGES[name]
    return (score - low) / (high - low)


def score_spreads(targets: Tensor) -> Tensor:
    """Each score's standard deviation. Dividing errors by it keeps a score that varies little from being ignored."""
    scores = split_heads(targets)[0]
    return (scores - scores.nanmean(dim=0)).square().nanmean(dim=0).sqrt().nan_to_num(1).clamp(min=0.01)


def multi_task_loss(
    shares: Tensor,
    logits: Tensor,
    targets: Tensor,
    units: Tensor,
    weights: Tensor | None = None,
    classification_weight: float = CLASSIFICATION_WEIGHT,
) -> Tensor:
    """Eq. 5 to 7, with each task averaged over the images that have its label. Score errors count in `units`."""
    scores, attributes, rules = split_heads(targets.nan_to_num())
    _, attribute_logits, rule_logits = split_heads(logits)
    has_scores, has_attributes, has_rules = split_heads(targets.isfinite())

    def averaged(errors: Tensor, known: Tensor) -> Tensor:
        weighted = errors * known * (1 if weights is None else weights[:, None])
        return (weighted.sum(dim=0) / known.sum(dim=0).clamp(min=1)).sum()

    regression = averaged(((shares - scores) / units.to(shares.device)) ** 2, has_scores)
    classification = averaged(
        functional.binary_cross_entropy_with_logits(rule_logits, rules, reduction="none"), has_rules
    )
    for each, chances, known in zip(attribute_logits, attributes, has_attributes, strict=True):
        classification = classification + averaged(-chances * each.log_softmax(dim=1), known)
    return REGRESSION_WEIGHT * regression + classification_weight * classification
