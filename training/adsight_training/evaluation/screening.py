"""Whether `rank` passes usable ads and stops flawed ones, and how well each defect is told."""

import math
from typing import Any

import numpy as np

from adsight import Result
from adsight.ranking import first_fall
from adsight.vocabulary import DEFECTS
from adsight_training.data.examples import GENERATED
from adsight_training.evaluation.bootstrap import Figures, Scored, mean, summary
from adsight_training.evaluation.metrics import auc_within


def screening_figures(scored: Scored) -> Figures:
    read = [(each, result) for each, result in scored if result.explanation and len(_chances(result)) == len(DEFECTS)]
    generated = [(each, result) for each, result in read if each.source == GENERATED and each.usable is not None]
    sound = [
        (each, result)
        for each, result in read
        if each.source != GENERATED and (each.usable or each.failed_rules == frozenset())
    ]
    by_generator = {
        group: _outcomes([pair for pair in generated if pair[0].group == group])
        for group in sorted({each.group for each, _ in generated})
    }
    figures = {
        "generated": generated and _outcomes(generated) | _aucs(generated) | {"by_generator": by_generator},
        "sound_real_ads_pass": _passing(sound, True),
        "sound_real_ads_pass_by_source": {
            source: _passing([pair for pair in sound if pair[0].source == source], True)
            for source in sorted({each.source for each, _ in sound})
        },
    }
    return {name: each for name, each in figures.items() if each}


def _chances(result: Result) -> dict[str, float]:
    assert result.explanation
    return result.explanation.defect_probabilities


def _passing(scored: Scored, passes: bool) -> Figures:
    return summary([[(first_fall(result)[0] is None) == passes] for _, result in scored], share=mean)


def _outcomes(scored: Scored) -> Figures:
    return {
        "usable_pass": _passing([pair for pair in scored if pair[0].usable], True),
        "flawed_are_stopped": _passing([pair for pair in scored if pair[0].is_flawed], False),
    }


def _aucs(scored: Scored) -> Figures:
    """Of the ads with a defect against the usable ones: among all, and in pairs from one generator."""
    groups = np.unique([each.group for each, _ in scored], return_inverse=True)[1]

    def overall(chances: Any, has: Any, _: Any) -> Any:
        return auc_within(chances, has, np.zeros_like(has))

    def told(chances: list[float], has: list[bool]) -> Figures:
        rows = [
            row
            for row, (each, _) in zip(zip(chances, has, groups, strict=True), scored, strict=True)
            if row[1] or each.usable
        ]
        return summary(rows, auc=overall, auc_within_generators=auc_within) | {"with_it": sum(has)}

    any_flaw = [
        1 - math.prod(1 - chance for name, chance in _chances(result).items() if name != "no_message")
        for _, result in scored
    ]
    return {
        "any_flaw": told(any_flaw, [each.is_flawed for each, _ in scored]),
        **{
            name: told(
                [_chances(result)[name] for _, result in scored], [name in (each.defects or ()) for each, _ in scored]
            )
            for name in DEFECTS
        },
    }
