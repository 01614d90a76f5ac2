"""`adsight rank`."""

import argparse
import sys

from adsight.ranking import DEFAULT_SCORE, Standing, chosen_score, rank
from adsight.system.command_line import terminal_lines
from adsight_client.formats import JsonLines, print_text, score_text
from adsight_client.jobs import add_job_options, open_job


def define(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Screens ads through the three A³ stages and lists them best first. "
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
        print_text(terminal_lines(f"rank  {by:>8}  file", *(_row(each, by) for each in standings)))
    else:
        for standing in standings:
            print_text(JsonLines().line(standing.to_dict()))
    passed = sum(standing.fell_at is None for standing in standings)
    ties = "; = marks ads that are too close to call" if any(standing.tied for standing in standings) else ""
    job.print_summary(f"{passed} of {len(standings)} passed{ties}")
    return 0 if passed >= (len(standings) if arguments.all else 1) else 1


def _row(standing: Standing, by: str) -> str:
    place = f"{'=' if standing.tied else ''}{standing.rank or '-'}"
    fall = f"  (fell at {standing.fell_at}: {', '.join(standing.faults)})" if standing.fell_at else ""
    return f"{place:>4}  {score_text(by, standing.score):>{max(8, len(by))}}  {standing.outcome.file}{fall}"
