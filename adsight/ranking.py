"""Screens variants through A³-Law's three stages, and orders them by a score."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from adsight.errors import AdsightError
from adsight.results import Failure, Result
from adsight.vocabulary import RULE_STAGES, SCORE_RANGES

DEFAULT_SCORE = "conversion_intent"
# Where an ad can fall, in the order that it meets them.
HURDLES = ("input", "defects", "brief", "placement", *RULE_STAGES)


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
        return {**names, **standing, "fell_at": self.fell_at, "faults": [*self.faults], **record}


def chosen_score(by: str | None, fitted: Collection[str]) -> str:
    """`by`, or else the score that was fitted last, or else conversion intent."""
    if by and by not in (names := [*SCORE_RANGES, *fitted]):
        raise AdsightError(f"there is no score {by!r}; the scores are {', '.join(names)}")
    return by or [DEFAULT_SCORE, *fitted][-1]


def rank(outcomes: Iterable[Result | Failure], by: str | None = None) -> list[Standing]:
    """Best first: those that pass, then those that fell last. The results need explanations."""
    outcomes, results, unscored = [*outcomes], [], []
    by = by or chosen_score(None, next((each.fitted for each in outcomes if isinstance(each, Result)), ()))
    for outcome in outcomes:
        if isinstance(outcome, Failure):
            unscored.append(Standing(outcome, None, None, "input", (outcome.code.value,)))
        elif math.isnan(score := outcome.all_scores.get(by, math.nan)):
            raise AdsightError(f"{outcome.model} has no score {by}; rank by another score")
        else:
            results.append((outcome, score, *_first_fall(outcome)))
    results.sort(key=lambda each: (-(*HURDLES, None).index(each[2]), -each[1]))

    # A tie is with the best of its group, so that a chain of small steps does not join ads that differ clearly.
    leaders: list[int] = []
    for place, (result, score, fell_at, _) in enumerate(results):
        assert result.explanation
        leader = results[leaders[-1]] if leaders else None
        close = leader and leader[2] == fell_at and leader[1] - score <= result.explanation.noise[by]
        leaders.append(leaders[-1] if close else place)
    shared = {leader for place, leader in enumerate(leaders) if leader != place}
    return [
        Standing(result, leader + 1, score, fell_at, faults, leader in shared)
        for (result, score, fell_at, faults), leader in zip(results, leaders, strict=True)
    ] + unscored


def _first_fall(result: Result) -> tuple[str | None, tuple[str, ...]]:
    if not result.explanation:
        raise AdsightError("ranking needs results that were scored with explain=True")
    # Placement advice always outranks the rest, so none of it is cut.
    objections = [
        each.code for each in result.explanation.advice if each.code in ("wrong_size", "heavy_file", "hidden_element")
    ]
    faults = {
        "defects": [each.code for each in result.explanation.defects if each.gates],
        "brief": [each.code for each in result.explanation.brief.faults] if result.explanation.brief else [],
        "placement": objections,
        **{stage: result.explanation.failed_rules(stage) for stage in RULE_STAGES},
    }
    return next(((hurdle, tuple(codes)) for hurdle, codes in faults.items() if codes), (None, ()))
