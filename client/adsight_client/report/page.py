"""Fills the report's template. Jinja escapes everything, so file names and an ad's words stay text."""

import base64
import hashlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jinja2

from adsight.ranking import chosen_score, rank
from adsight.results import Failure, Result
from adsight.settings import Settings
from adsight.vocabulary import EVIDENCE, RULE_STAGES, SCORE_RANGES
from adsight_client.formats import score_text
from adsight_client.report.pictures import ad_picture, heat_picture

_FOLDER = Path(__file__).parent
_OPENING = b'<!doctype html>\n<html lang="en" data-adsight-report>'
# Pictures shrink as the report grows, to keep the file small.
LARGEST_SIDE, SMALLEST_SIDE, PIXEL_BUDGET = 1080, 360, 200 * 560**2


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
    scored = {index: outcome for index, outcome in enumerate(outcomes) if isinstance(outcome, Result)}
    results = [*scored.values()]
    side = max(SMALLEST_SIDE, min(LARGEST_SIDE, math.isqrt(PIXEL_BUDGET // len(outcomes))))
    with ThreadPoolExecutor(Settings().thread_count) as pool:
        pictures = [*pool.map(lambda index: ad_picture(scored[index], encoded(index), side), scored)]
    # Replicas in the middle of a rollout may differ in their scores.
    names = dict.fromkeys(name for each in results for name in each.all_scores)
    shown = [name for name in names if not any(math.isnan(each.all_scores.get(name, math.nan)) for each in results)]
    preferred = chosen_score(None, [name for name in shown if name not in SCORE_RANGES])
    ranked_by = by or (preferred if preferred in shown else "brand_attention")
    standings = {id(standing.outcome): standing for standing in rank(results, ranked_by)}

    script = (_FOLDER / "report.js").read_text("utf-8")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"heat": heat_picture, "zipped": zip, "words": lambda code: code.replace("_", " ")}
    environment.globals["score_text"] = score_text
    page = environment.get_template("report.html").render(
        ads=[(result, pictures[index], standings[id(result)], index + 1) for index, result in enumerate(results)],
        failures=[outcome for outcome in outcomes if isinstance(outcome, Failure)],
        scores={name: SCORE_RANGES.get(name) for name in shown},
        left_out=left_out,
        ranked_by=ranked_by,
        evidence=dict.fromkeys(shown, "Fitted to your own outcomes.") | EVIDENCE,
        stages=RULE_STAGES,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="backslashreplace").decode()  # A file's name need not be valid UTF-8.
