"""Whether a scorer gives each ad its own scores. A mean alone would hide one answer in a hundred that is another's."""

import random
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adsight import AdsightError, Failure, Result
from adsight.results import expect_result
from adsight.scorer.base import ConcurrentScorer
from adsight.vocabulary import SCORE_RANGES
from adsight_export.parity import TOLERANCES

# How far the batch that an ad falls into may move a score or its heatmap.
REPEAT_TOLERANCE = 0.02


def check_answers(scorer: ConcurrentScorer, fp32: ConcurrentScorer, ads: Sequence[Path], concurrent: int) -> None:
    """From the encoded files, so that it counts another decoder too. At least `concurrent` ads are sent at once."""
    if scorer.model_id != fp32.model_id:
        raise AdsightError(f"the model that answers is {scorer.model_id}, and --model is {fp32.model_id}")
    expected = dict(zip(ads, map(expect_result, fp32.stream(ads, heatmap=True)), strict=True))
    # The second answer is the ad's own even if the first was left over from the ad before.
    settled = {ad: [scorer.score(ad, heatmap=True) for _ in range(2)][-1] for ad in ads}
    tolerance = max(TOLERANCES["fp16"], TOLERANCES[settled[ads[0]].scored_with])

    def agrees(name: str, order: list[Path], outcomes: Iterable[Result | Failure]) -> bool:
        answers = [*zip(order, map(expect_result, outcomes), strict=True)]
        mean = np.mean([_gaps(answer, expected[ad])[:-1] for ad, answer in answers], axis=0).max()
        worst = np.max([_gaps(answer, settled[ad]) for ad, answer in answers])
        print(f"{len(order)} {name} ads: mean {mean:.2%} from FP32, worst {worst:.2%} from the same ad asked twice")
        return bool(mean <= tolerance and worst <= REPEAT_TOLERANCE)

    alternating, crowd = [*ads] * 2, [*ads] * -(-concurrent // len(ads))
    random.Random(0).shuffle(crowd)
    verdicts = [
        agrees("alternating", alternating, (scorer.score(ad, heatmap=True) for ad in alternating)),
        agrees("concurrent", crowd, scorer.stream(crowd, heatmap=True)),
    ]
    if not all(verdicts):
        raise AdsightError(f"the limits are a mean of {tolerance:.0%} and a worst of {REPEAT_TOLERANCE:.0%}")


def _gaps(first: Result, second: Result) -> NDArray[np.float64]:
    """Each score's, as a share of its range, then the share of gaze that moved. A score without labels is NaN."""
    one, other = (np.array([each.all_scores[name] for name in SCORE_RANGES]) for each in (first, second))
    gaps = np.where(np.isnan(one) & np.isnan(other), 0, np.abs(one - other))
    moved = np.ptp(np.array([first.heatmap, second.heatmap]), axis=0).sum() / 2
    return np.append(gaps / [high - low for low, high in SCORE_RANGES.values()], moved)
