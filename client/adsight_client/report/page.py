"""Fills the report's templates. Jinja escapes everything, so file names and an ad's words stay text."""

import base64
import functools
import hashlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2

from adsight.errors import ScoringError
from adsight.ranking import Standing, chosen_score, rank
from adsight.results import Failure, Result
from adsight.settings import Settings
from adsight.vocabulary import EVIDENCE, RULE_STAGES, SCORE_RANGES
from adsight_client.report import wording
from adsight_client.report.names import short_names, without_folders
from adsight_client.report.pictures import ad_picture, heat_picture
from adsight_client.report.review import (
    PLACEMENT_FAULTS,
    Review,
    differing_runs,
    marks,
    review,
    rule_sentence,
    score_in_words,
)

_FOLDER = Path(__file__).parent
_OPENING = b'<!doctype html>\n<html lang="en" data-adsight-report>'


@dataclass(frozen=True)
class ShownAd:
    name: str
    picture: str | None
    """None if the file could not be read again."""
    standing: Standing
    review: Review


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_OPENING)) == _OPENING


def render_report(
    outcomes: Sequence[Result | Failure], encoded: Callable[[int], bytes], by: str | None = None, left_out: str = ""
) -> str:
    """The whole page, which loads nothing and carries its own security policy.

    The results need explanations and heatmaps. `encoded(index)` gives the file of the result at that index; it is
    called once for each, from several threads, so that the files need not all be in memory. `by` is as for `rank`.
    """
    # Copies, because a standing is traced back by identity, and one result may be listed twice.
    results = {index: replace(outcome) for index, outcome in enumerate(outcomes) if isinstance(outcome, Result)}
    indices = {id(result): index for index, result in results.items()}
    names, scores = short_names(outcomes), _shared_scores([*results.values()])
    preferred = chosen_score(None, [name for name in scores if name not in SCORE_RANGES])
    ranked_by = by or (preferred if preferred in scores else "brand_attention")

    def shown(standing: Standing) -> ShownAd:
        index = indices[id(standing.outcome)]
        try:
            picture = ad_picture(results[index], encoded(index), len(results))
        except (OSError, ScoringError):  # It came through a pipe, or has gone since it was scored.
            picture = None
        return ShownAd(names[index], picture, standing, review(standing, ranked_by))

    with ThreadPoolExecutor(Settings().thread_count) as pool:
        ads = [*pool.map(shown, rank(results.values(), ranked_by))]
    page = _template().render(
        ads=ads,
        scores={name: wording.score_term(name) for name in sorted(scores, key=lambda name: name != ranked_by)},
        ranked_by=ranked_by,
        topics=Counter(topic for ad in ads for topic in dict.fromkeys(each.topic for each in ad.review.faults)),
        failures={
            name: without_folders(outcome.message)
            for name, outcome in zip(names, outcomes, strict=True)
            if isinstance(outcome, Failure)
        },
        left_out=without_folders(left_out),
    )
    return page.encode(errors="backslashreplace").decode()  # A file's name need not be valid UTF-8.


def _shared_scores(results: list[Result]) -> list[str]:
    """Replicas in the middle of a rollout may differ in their scores."""
    names = dict.fromkeys([*wording.SCORES, *(name for each in results for name in each.fitted)])
    return [name for name in names if not any(math.isnan(each.all_scores.get(name, math.nan)) for each in results)]


@functools.cache
def _template() -> jinja2.Template:
    script = (_FOLDER / "report.js").read_text("utf-8")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"heat": heat_picture, "words": wording.words, "topic_title": wording.topic_title}
    environment.globals |= {
        "wording": wording,
        "evidence": EVIDENCE,
        "stages": RULE_STAGES,
        "placement_faults": PLACEMENT_FAULTS,
        "differing_runs": differing_runs,
        "marks": marks,
        "rule_sentence": rule_sentence,
        "score_in_words": score_in_words,
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return environment.get_template("report.html")
