"""Labels as verdict vectors (see `adsight.networks.verdict`), in which NaN is no label, and the loss against them."""

import torch
from torch import Tensor
from torch.nn import functional

from adsight.networks.verdict import VERDICT_FIELDS, split_verdict
from adsight.vocabulary import ATTRIBUTE_LABELS, LEARNT_SCORES, RULES, SCORE_RANGES
from adsight_training.data.examples import Example

REGRESSION_WEIGHT, CLASSIFICATION_WEIGHT = 0.7, 0.3
SCORE_LOWS, _HIGHS = torch.tensor([SCORE_RANGES[name] for name in LEARNT_SCORES]).T
SCORE_WIDTHS = _HIGHS - SCORE_LOWS


def labelled_verdict(example: Example) -> Tensor:
    known = {name: as_share(name, score) for name, score in example.scores.items()}
    for name, label in example.attributes.items():
        known |= {f"{name}.{each}": float(each == label) for each in ATTRIBUTE_LABELS[name]}
    if example.failed_rules is not None:
        known |= {rule: float(rule in example.failed_rules) for rule in RULES}
    return torch.tensor([known.get(name, torch.nan) for name in VERDICT_FIELDS])


def as_share(name: str, score: float) -> float:
    low, high = SCORE_RANGES[name]
    return (score - low) / (high - low)


def score_spreads(verdicts: Tensor) -> Tensor:
    """Each score's standard deviation. Dividing errors by it keeps a score that varies little from being ignored."""
    scores = split_verdict(verdicts)[0]
    return (scores - scores.nanmean(dim=0)).square().nanmean(dim=0).sqrt().nan_to_num(1).clamp(min=0.01)


def multi_task_loss(
    shares: Tensor,
    logits: Tensor,
    verdicts: Tensor,
    units: Tensor,
    weights: Tensor | None = None,
    classification_weight: float = CLASSIFICATION_WEIGHT,
) -> Tensor:
    """Eq. 5 to 7, with each task averaged over the images that have its label. Score errors count in `units`."""
    scores, attributes, rules = split_verdict(verdicts.nan_to_num())
    _, attribute_logits, rule_logits = split_verdict(logits)
    has_scores, has_attributes, has_rules = split_verdict(verdicts.isfinite())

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
