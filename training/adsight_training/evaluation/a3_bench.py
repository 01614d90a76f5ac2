"""A³-Bench: the columns of the A³ paper's table, on our labels, for the fast heads or for a critic."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from adsight import Result
from adsight.vocabulary import RATINGS, RULES
from adsight_training.data.examples import Example
from adsight_training.evaluation.bootstrap import Figures, mean, summary
from adsight_training.evaluation.elements import box_figures, detections_of
from adsight_training.evaluation.metrics import pearson, spearman


@dataclass(frozen=True)
class Judgement:
    passed: dict[str, bool | None]
    """None for an answer that did not parse, which counts as wrong. A rule that was not assessed is left out."""
    ratings: dict[str, float]
    detections: NDArray[np.float32]
    """Rows of `x1, y1, x2, y2` in fractions, confidence and kind."""

    @classmethod
    def of(cls, result: Result) -> "Judgement":
        rules = result.explanation.rules if result.explanation else {}
        return cls(
            {name: rule.passed for name, rule in rules.items() if rule.passed is not None},
            {name: rating for name in RATINGS if np.isfinite(rating := getattr(result.scores, name))},
            detections_of(result),
        )


def is_benched(example: Example) -> bool:
    return example.is_ad and (example.failed_rules is not None or any(name in example.scores for name in RATINGS))


def a3_bench(judged: list[tuple[Example, Judgement]]) -> Figures:
    judged = [(example, judgement) for example, judgement in judged if is_benched(example)]
    verdicts = {
        rule: [
            (judgement.passed[rule], rule not in example.failed_rules)
            for example, judgement in judged
            if example.failed_rules is not None and rule in judgement.passed
        ]
        for rule in RULES
    }
    boxed = [(judgement.detections, example.boxes) for example, judgement in judged if example.boxes]
    figures = {
        **{rule: _verdict_figures(pairs) for rule, pairs in verdicts.items()},
        "all_rules": _verdict_figures([pair for pairs in verdicts.values() for pair in pairs]),
        "promo_boxes": box_figures([found for found, _ in boxed], [truth for _, truth in boxed], ["promo"], ["promo"]),
    }
    for name in RATINGS:
        rated = [
            (said.ratings[name], ad.scores[name]) for ad, said in judged if name in said.ratings.keys() & ad.scores
        ]
        figures[name] = summary(rated, srcc=spearman, plcc=pearson)
    return {name: each for name, each in figures.items() if each}


def _verdict_figures(pairs: list[tuple[bool | None, bool]]) -> Figures:
    """Failures are so rare that passing every ad scores well, so the counts stand beside the accuracy."""
    figures = summary([[said == truth] for said, truth in pairs], accuracy=mean)
    return figures and figures | {
        "failures": sum(not truth for _, truth in pairs),
        "caught": pairs.count((False, False)),
        "false_alarms": pairs.count((False, True)),
    }
