"""The outputs of SSAT's heads, as one vector: scores as shares of their ranges, attributes, and failed rules."""

from torch import Tensor

from adsight.vocabulary import ATTRIBUTE_LABELS, LEARNT_SCORES, RULES

HEAD_OUTPUTS = (
    *LEARNT_SCORES,
    *(f"{name}.{label}" for name, labels in ATTRIBUTE_LABELS.items() for label in labels),
    *RULES,
)


def split_heads(outputs: Tensor) -> tuple[Tensor, list[Tensor], Tensor]:
    """Views of the scores, of each attribute and of the rules."""
    sizes = [len(LEARNT_SCORES), *map(len, ATTRIBUTE_LABELS.values()), len(RULES)]
    scores, *attributes, rules = outputs.split(sizes, dim=-1)
    return scores, attributes, rules
