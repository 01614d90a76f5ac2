"""`adsight rank`."""

import argparse
import sys
from collections.abc import Iterator

from adsight import Failure
from adsight.ranking import DEFAULT_SCORE, Standing, chosen_score, rank
from adsight.system.command_line import terminal_lines
from adsight_client.formats import JsonLines, print_text, score_text
from adsight_client.jobs import add_job_options, open_job


def define(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Stops ads that are broken or miss their brief, and lists the rest best first. "
        "Exits 0 if at least one passed, 1 if none did, 2 on a wrong call."
    )
    parser.add_argument("--by", metavar="SCORE", help=f"default: a fitted score if there is one, else {DEFAULT_SCORE}")
    parser.add_argument("--all", action="store_true", help="exit 0 only if every ad passed")
    parser.add_argument("--format", choices=("table", "jsonl"), help="default: table on a terminal, else jsonl")
    add_job_options(parser)
    parser.set_defaults(run=rank_ads)


def rank_ads(arguments: argparse.Namespace) -> int:
    with open_job(arguments, explain=True) as job:
        by = chosen_score(arguments.by, job.fitted)
        standings = rank(job.outcomes(), by)
    if (arguments.format or ("table" if sys.stdout.isatty() else "jsonl")) == "table":
        print_text(
            terminal_lines(f"rank  {by:>8}  file", *(line for each in standings for line in _rows(each, standings, by)))
        )
    else:
        for standing in standings:
            print_text(JsonLines().line(standing.to_dict()))
    passed = sum(standing.fell_at is None for standing in standings)
    ties = "; = marks ads that are too close to call" if any(standing.tied for standing in standings) else ""
    job.print_summary(f"{passed} of {len(standings)} passed{ties}")
    return 0 if passed >= (len(standings) if arguments.all else 1) else 1


def _rows(standing: Standing, standings: list[Standing], by: str) -> Iterator[str]:
    """The ad, and under it why it failed or else what to fix."""
    outcome, width = standing.outcome, max(8, len(by))
    place = f"{'=' if standing.tied else ''}{standing.rank or '-'}"
    remarks = "  (failed)" if standing.fell_at else ""
    if standing.duplicate_of:
        remarks += f"  (nearly the same as {standings[standing.duplicate_of - 1].outcome.file})"
    yield f"{place:>4}  {score_text(by, standing.score):>{width}}  {outcome.file}{remarks}"
    if isinstance(outcome, Failure):
        reasons = [outcome.message]
    else:
        advice = outcome.explanation.advice if outcome.explanation else ()
        reasons = [each.message for each in advice if each.code in standing.faults or not standing.fell_at]
    yield from (f"{'':>{width + 10}}{reason}" for reason in dict.fromkeys(reasons))
