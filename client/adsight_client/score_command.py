"""`adsight score`."""

import argparse
import functools
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

from tqdm import tqdm

from adsight import Ad, AdsightError, Failure, Result
from adsight.scorer.prefetching import fetched_ahead
from adsight.sources.locations import is_in_bucket, protocol_of, public_name
from adsight_client import cluster
from adsight_client.formats import FILE_FORMATS, FORMATS, Format, Record, print_text
from adsight_client.heatmaps import save_heatmap
from adsight_client.jobs import Job, add_job_options, open_job, scored_with_of
from adsight_client.result_file import ResultFile
from adsight_client.resuming import ResumedResults, Stamp


class Printer:
    """Standard output as a destination for results."""

    def __init__(self, text_format: Format) -> None:
        self._format = text_format
        print_text(text_format.header)

    def write(self, record: Record) -> None:
        print_text(self._format.line(record))


type Destination = Printer | ResumedResults


def define(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Scores ads, in input order. Exits 0 if all were scored, 1 if some were not, 2 on a wrong call."
    )
    parser.add_argument("--explain", action="store_true", help="add the order of gaze, the A³ rules and advice")
    parser.add_argument(
        "--heatmaps", type=_local_folder, metavar="DIR", help="write a grey PNG of gaze density for each ad"
    )
    destination = parser.add_mutually_exclusive_group()
    destination.add_argument("--format", choices=FORMATS, help="for stdout (default: table on a terminal, else jsonl)")
    destination.add_argument(
        "--out", metavar="FILE", help=".jsonl, .csv or .parquet, which may be in a bucket; the same command resumes it"
    )
    parser.add_argument("--overwrite", action="store_true", help="discard what --out holds")
    parser.add_argument("--mix-models", action="store_true", help="let --out hold scores from several models")
    parser.add_argument("--ray", metavar="ADDRESS", help="score on the Ray cluster at HOST:PORT, or auto")
    add_job_options(parser)
    parser.set_defaults(run=score)


def score(arguments: argparse.Namespace) -> int:
    _check_destinations(arguments)
    with ExitStack() as stack:
        if arguments.ray:
            stack.enter_context(cluster.connected(arguments.ray))
            if not arguments.server:
                arguments.threads = arguments.threads or 1
        job = stack.enter_context(open_job(arguments, arguments.explain, arguments.heatmaps))
        destination = stack.enter_context(_open_destination(arguments, job))
        tally = _run_job(job, destination, arguments.heatmaps, bool(arguments.ray))
    job.print_summary(", ".join(f"{count} {what}" for what, count in tally.items() if count))
    return 1 if tally["failed"] else 0


def _run_job(job: Job, destination: Destination, heatmaps: Path | None, on_ray: bool) -> Counter[str]:
    tally = Counter({"scored": 0, "failed": 0})
    # A bar would tear the lines of results that go to the same terminal.
    hidden = not sys.stderr.isatty() or (isinstance(destination, Printer) and sys.stdout.isatty())
    with tqdm(total=job.total, unit="ad", disable=hidden, leave=False) as progress:

        def count(what: str) -> None:
            tally[what] += 1
            progress.update()

        def unscored(results: ResumedResults) -> Iterator[Ad]:
            for ad in fetched_ahead(job.ads(), results.has_score):
                if results.claim_score(ad):
                    count("scored earlier")
                else:
                    yield ad

        def scored_on_cluster(results: ResumedResults) -> Iterator[Result | Failure]:
            for outcome in cluster.scored_on_cluster(job, results, bool(heatmaps)):
                if isinstance(outcome, Stamp):
                    results.claim(outcome)
                    count("scored earlier")
                else:
                    yield outcome

        stream = functools.partial(job.scorer.stream, heatmap=bool(heatmaps), explain=job.explain or False)
        if isinstance(destination, Printer):
            outcomes = stream(job.ads())
        else:
            outcomes = scored_on_cluster(destination) if on_ray else stream(unscored(destination))
        for outcome in outcomes:
            record = outcome.to_dict()
            if heatmaps and isinstance(outcome, Result):
                record["heatmap"] = str(save_heatmap(outcome, heatmaps))
            destination.write(record)
            count("scored" if isinstance(outcome, Result) else "failed")
    return tally


def _check_destinations(arguments: argparse.Namespace) -> None:
    out, inputs = arguments.out, {os.path.realpath(path) for path in arguments.paths}
    for option, path in (("--out", out), ("--heatmaps", arguments.heatmaps)):
        if path and os.path.realpath(path) in inputs:
            raise AdsightError(f"{option} {public_name(str(path))} is also an input; name another place")
    if out and protocol_of(out) and not (is_in_bucket(out) and _suffix(out) == "parquet"):
        raise AdsightError("--out must be a path, or an s3:// or gs:// URL that ends in .parquet")
    if out is not None and _suffix(out) not in (*FILE_FORMATS, "parquet"):
        raise AdsightError(f"--out must end in .parquet, .jsonl or .csv, not {Path(out).name!r}")
    if arguments.ray and _suffix(out or "") != "parquet":
        raise AdsightError("--ray needs --out NAME.parquet")


def _local_folder(text: str) -> Path:
    if protocol_of(text):  # As a path, it would make a folder named `s3:`.
        raise argparse.ArgumentTypeError("it must be a folder of this machine")
    return Path(text)


def _suffix(out: str) -> str:
    return Path(out).suffix.lower().removeprefix(".")


def _open_destination(arguments: argparse.Namespace, job: Job) -> AbstractContextManager[Destination]:
    if (out := arguments.out) is None:
        return nullcontext(
            Printer(FORMATS[arguments.format or ("table" if sys.stdout.isatty() else "jsonl")](job.fitted))
        )
    scored_with = scored_with_of(job.scorer)
    options = {"overwrite": arguments.overwrite, "mix_models": arguments.mix_models, "heatmaps": arguments.heatmaps}
    if _suffix(out) != "parquet":
        return ResultFile(Path(out), job.model, job.fitted, job.explain, scored_with, **options)
    from adsight_client.parquet.results import ParquetResults

    keep_parts = bool(arguments.ray) or out.endswith("/")
    return ParquetResults(out.rstrip("/"), job.model, job.explain, scored_with, keep_parts=keep_parts, **options)
