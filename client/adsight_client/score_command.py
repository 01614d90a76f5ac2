"""`adsight score`."""

import argparse
import functools
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TypeAlias

from tqdm import tqdm

from adsight import Ad, AdsightError, Result
from adsight_client.client import ONE_PIXEL_GIF
from adsight_client.formats import FORMATS, Format, Record, print_text
from adsight_client.heatmaps import save_heatmap
from adsight_client.jobs import Job, add_job_options, open_job
from adsight_client.result_file import ResultFile


class Printer:
    """Standard output as a destination for results."""

    def __init__(self, text_format: Format) -> None:
        self._format = text_format
        print_text(text_format.header)

    def claim_score(self, _: Ad) -> bool:
        return False

    def write(self, record: Record) -> None:
        print_text(self._format.line(record))


Destination: TypeAlias = Printer | ResultFile


def define(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Scores ads, in input order. Exits 0 if all were scored, 1 if some were not, 2 on a wrong call."
    )
    parser.add_argument("--explain", action="store_true", help="add the order of gaze, the A³ rules and advice")
    parser.add_argument("--heatmaps", type=Path, metavar="DIR", help="write a grey PNG of gaze density for each ad")
    destination = parser.add_mutually_exclusive_group()
    destination.add_argument("--format", choices=FORMATS, help="for stdout (default: table on a terminal, else jsonl)")
    destination.add_argument(
        "--out", type=Path, metavar="FILE", help="a .jsonl or .csv file; the same command resumes it"
    )
    parser.add_argument("--overwrite", action="store_true", help="discard what --out holds")
    parser.add_argument("--mix-models", action="store_true", help="let --out hold scores from several models")
    add_job_options(parser)
    parser.set_defaults(run=score)


def score(arguments: argparse.Namespace) -> int:
    _check_destinations(arguments)
    with (
        open_job(arguments, arguments.explain, arguments.heatmaps) as job,
        _open_destination(arguments, job) as destination,
    ):
        tally = _run_job(job, destination, arguments.heatmaps)
    job.print_summary(", ".join(f"{count} {what}" for what, count in tally.items() if count))
    return 1 if tally["failed"] else 0


def _run_job(job: Job, destination: Destination, heatmaps: Path | None) -> Counter[str]:
    tally = Counter({"scored": 0, "failed": 0})
    # A bar would tear the lines of results that go to the same terminal.
    hidden = not sys.stderr.isatty() or (isinstance(destination, Printer) and sys.stdout.isatty())
    with tqdm(total=job.total, unit="ad", disable=hidden, leave=False) as progress:

        def unscored() -> Iterator[Ad]:
            for ad in job.ads:
                if destination.claim_score(ad):
                    tally["scored earlier"] += 1
                    progress.update()
                else:
                    yield ad

        for outcome in job.scorer.stream(unscored(), heatmap=bool(heatmaps), explain=job.explain or False):
            record = outcome.to_dict()
            if heatmaps and isinstance(outcome, Result):
                record["heatmap"] = str(save_heatmap(outcome, heatmaps))
            destination.write(record)
            tally["scored" if isinstance(outcome, Result) else "failed"] += 1
            progress.update()
    return tally


def _check_destinations(arguments: argparse.Namespace) -> None:
    inputs = {os.path.realpath(path) for path in arguments.paths}
    for option, path in (("--out", arguments.out), ("--heatmaps", arguments.heatmaps)):
        if path and os.path.realpath(path) in inputs:
            raise AdsightError(f"{option} {path} is also an input; name another place")


def _open_destination(arguments: argparse.Namespace, job: Job) -> AbstractContextManager[Destination]:
    if arguments.out is None:
        return nullcontext(
            Printer(FORMATS[arguments.format or ("table" if sys.stdout.isatty() else "jsonl")](job.fitted))
        )
    # Asked of the scorer, because a server's precision and placements are its own.
    scored_with = functools.cache(lambda name: job.scorer.score(Ad(ONE_PIXEL_GIF, placement=name)).scored_with)
    options = {"overwrite": arguments.overwrite, "mix_models": arguments.mix_models, "heatmaps": arguments.heatmaps}
    return ResultFile(arguments.out, job.model, job.fitted, job.explain, scored_with, **options)
