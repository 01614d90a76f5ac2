"""Lists ads best first: those that pass every hurdle, by their score less their faults, and then those that fell."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from adsight.duplicates import earlier_copies
from adsight.errors import AdsightError
from adsight.explain.explanation import Explanation
from adsight.results import Failure, Result
from adsight.vocabulary import DRIVER_CODE, RULE_STAGES, SCORE_RANGES

DEFAULT_SCORE = "conversion_intent"
# Where an ad can fall, in the order that it meets them.
HURDLES = ("input", "defects", "brief", "placement", *RULE_STAGES)
FAULT_COST = 4
"""In units of the score's noise. One fault outweighs what parts variants of one ad, but not a far better ad's lead."""


@dataclass(frozen=True)
class Standing:
    outcome: Result | Failure
    rank: int | None
    """From 1. Ads that are too close to call share one. None if the ad could not be scored."""
    score: float | None
    fell_at: str | None
    """The first of `HURDLES` that the ad failed, if any."""
    faults: tuple[str, ...]
    """The codes of what failed there."""
    tied: bool = False
    duplicate_of: int | None = None
    """The place in the list, from 1, of an earlier ad that this one nearly repeats."""

    def to_dict(self) -> dict[str, Any]:
        record = self.outcome.to_dict()
        names: dict[str, Any] = {name: record[name] for name in ("file", "id") if name in record}
        standing = {"rank": self.rank, "tied": self.tied, "score": self.score, "passed": self.fell_at is None}
        fall = {"fell_at": self.fell_at, "faults": [*self.faults], "duplicate_of": self.duplicate_of}
        return {**names, **standing, **fall, **record}


class _Entrant(NamedTuple):
    result: Result
    score: float
    fell_at: str | None
    faults: tuple[str, ...]
    merit: float
    noise: float


def chosen_score(by: str | None, fitted: Collection[str]) -> str:
    """`by`, or else the score that was fitted last, or else conversion intent."""
    if by and by not in (names := [*SCORE_RANGES, *fitted]):
        raise AdsightError(f"there is no score {by!r}; the scores are {', '.join(names)}")
    return by or [DEFAULT_SCORE, *fitted][-1]


def rank(outcomes: Iterable[Result | Failure], by: str | None = None) -> list[Standing]:
    """Best first: those that pass, then those that fell last. The results need explanations."""
    outcomes = [*outcomes]
    results = [each for each in outcomes if isinstance(each, Result)]
    by = by or chosen_score(None, results[0].fitted if results else ())
    entrants = [_entrant(result, by) for result in results]
    entrants.sort(key=lambda each: (-(*HURDLES, None).index(each.fell_at), -each.merit))

    # A tie is with the best of its group, so that a chain of small steps does not join ads that differ clearly.
    leaders: list[int] = []
    for place, entrant in enumerate(entrants):
        leader = entrants[leaders[-1]] if leaders else None
        close = leader and leader.fell_at == entrant.fell_at and leader.merit - entrant.merit <= entrant.noise
        leaders.append(leaders[-1] if close else place)
    shared = {leader for place, leader in enumerate(leaders) if leader != place}
    copies = earlier_copies([each.result for each in entrants])
    return [
        Standing(each.result, leader + 1, *each[1:4], leader in shared, None if copied is None else copied + 1)
        for each, leader, copied in zip(entrants, leaders, copies, strict=True)
    ] + [Standing(each, None, None, "input", (each.code.value,)) for each in outcomes if isinstance(each, Failure)]


def first_fall(result: Result) -> tuple[str | None, tuple[str, ...]]:
    """The first hurdle that an ad fails, and the codes of what failed there."""
    if not (told := result.explanation):
        raise AdsightError("ranking needs results that were scored with explain=True")
    faults = {
        "defects": [each.code for each in told.defects if each.gates],
        "brief": [each.code for each in told.brief.faults] if told.brief else [],
        "placement": [each.code for each in told.advice if each.code in ("wrong_size", "heavy_file", "hidden_element")],
        **{stage: told.failed_rules(stage) for stage in RULE_STAGES},
    }
    return next(((hurdle, tuple(dict.fromkeys(codes))) for hurdle, codes in faults.items() if codes), (None, ()))


def _entrant(result: Result, by: str) -> _Entrant:
    if math.isnan(score := result.all_scores.get(by, math.nan)):
        raise AdsightError(f"{result.model} has no score {by}; rank by another score")
    fell_at, faults = first_fall(result)
    assert result.explanation
    noise = result.explanation.noise[by]
    return _Entrant(
        result, score, fell_at, faults, score - FAULT_COST * noise * _fault_count(result.explanation), noise
    )


def _fault_count(told: Explanation) -> float:
    """Of those that advice names. One that is only likely counts by its probability."""
    chances = told.defect_probabilities | {name: rule.probability or 0 for name, rule in told.rules.items()}
    return sum(chances.get(code, 1) for code in {each.code for each in told.advice} - {DRIVER_CODE})
