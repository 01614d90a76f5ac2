"""`adsight report`."""

import argparse
from pathlib import Path

from adsight import AdsightError, Failure
from adsight.images.sources import NAMES_KEPT
from adsight_client.jobs import add_job_options, open_job

MAX_ADS = 1000


def define(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        f"Writes one self-contained HTML file for up to {MAX_ADS} ads. "
        "Exits 0 if all were scored, 1 if some were not, 2 on a wrong call."
    )
    parser.add_argument("--out", type=Path, default=Path("report.html"), metavar="FILE", help="default: %(default)s")
    add_job_options(parser)
    parser.set_defaults(run=report)


def report(arguments: argparse.Namespace) -> int:
    from adsight_client.report.page import is_report, write_report  # Spares the other commands Jinja's import.

    out = arguments.out
    if out.suffix.lower() not in (".html", ".htm"):
        raise AdsightError(f"--out must end in .html, not {out.name!r}")
    if out.exists() and not is_report(out):
        raise AdsightError(f"{out} exists and is not an adsight report; name another file")
    with open_job(arguments, explain=True) as job:
        outcomes = []
        for outcome in job.outcomes(heatmap=True):
            outcomes.append(outcome)
            if max(len(outcomes), job.total or 0) > MAX_ADS:
                raise AdsightError(f"a report holds up to {MAX_ADS} ads; for more, use `adsight score --explain`")
    write_report(outcomes, out, job.finder.left_out(NAMES_KEPT))
    failed = sum(isinstance(outcome, Failure) for outcome in outcomes)
    job.print_summary(f"wrote {out}: {len(outcomes) - failed} scored" + (f", {failed} failed" if failed else ""))
    return 1 if failed else 0
