"""Agreement of scores, attributes and rules with their labels."""

import functools

import numpy as np

from adsight.vocabulary import RULES
from adsight_training.evaluation.baselines import Baselines, labels_of
from adsight_training.evaluation.bootstrap import Figures, Scored, intervals, mean, summary
from adsight_training.evaluation.metrics import auc_within, pearson, rmse, spearman

_labels = functools.cache(labels_of)


def score_figures(name: str, scored: Scored, baselines: Baselines) -> Figures:
    """`name` is a score, or `liking_forecast`, which is compared with `conversion_intent`."""
    output = "conversion_intent" if name == "liking_forecast" else name
    known = [(each, getattr(result.scores, output)) for each, result in scored if name in _labels(each)]
    measure = functools.partial(summary, pcc=pearson, srcc=spearman, rmse=rmse)
    figures = measure([(score, _labels(each)[name]) for each, score in known if np.isfinite(score)])
    return figures and figures | {
        "baseline": measure([(baselines.label(name, each.source), _labels(each)[name]) for each, _ in known])
    }


def attribute_figures(name: str, scored: Scored, baselines: Baselines) -> Figures:
    known = [(each, result) for each, result in scored if name in each.attributes]
    figures = summary(
        [[result.attributes[name].label == each.attributes[name]] for each, result in known], accuracy=mean
    )
    guessed = [[baselines.label(name, each.source) == each.attributes[name]] for each, _ in known]
    return figures and figures | {"baseline": summary(guessed, accuracy=mean)}


def rule_figures(scored: Scored) -> Figures:
    """AUC counts only pairs from one source, so its baseline is 0.5. That of accuracy is to pass every ad."""
    known = [
        (each, result.explanation) for each, result in scored if each.failed_rules is not None and result.explanation
    ]
    if not known:
        return {}
    sources = np.unique([each.source for each, _ in known], return_inverse=True)[1]
    failed = np.array([[_labels(each)[rule] for each, _ in known] for rule in RULES])
    chances = np.array([[told.rules[rule].probability for _, told in known] for rule in RULES], float)
    flagged = np.array([[told.rules[rule].passed is False for _, told in known] for rule in RULES])
    assessed = np.flatnonzero(np.isfinite(chances).all(axis=1)).tolist()

    def auc(rule: int, images: np.ndarray) -> np.ndarray:
        return auc_within(chances[rule, images], failed[rule, images], sources[images])

    by_rule = {
        RULES[rule]: {
            "failures": int(failed[rule].sum()),
            "caught": int(flagged[rule] @ failed[rule]),
            "false_alarms": int(flagged[rule] @ (1 - failed[rule])),
            **intervals(len(known), auc=functools.partial(auc, rule)),
            **summary([*zip(flagged[rule] == failed[rule])], accuracy=mean),
            "baseline": {"accuracy": round(1 - failed[rule].mean(), 3)},
        }
        for rule in assessed
    }
    outcomes = [(bool(each.failed_rules), all(told.stages.values()), bool(told.advice)) for each, told in known]
    return {
        "images": len(known),
        **intervals(len(known), mean_auc=lambda images: np.nanmean([auc(rule, images) for rule in assessed], axis=0)),
        "without_failures": summary(
            [row[1:] for row in outcomes if not row[0]],
            pass_all_stages=lambda passed, _: mean(passed),
            get_no_advice=lambda _, advised: 1 - mean(advised),
        ),
        "with_failures": summary(
            [row[1:] for row in outcomes if row[0]],
            fail_a_stage=lambda passed, _: 1 - mean(passed),
            get_advice=lambda _, advised: mean(advised),
        ),
        "by_rule": by_rule,
    }
