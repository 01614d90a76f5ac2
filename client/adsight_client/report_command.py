"""`adsight report`."""

import argparse
from pathlib import Path
from typing import cast

from adsight import Ad, AdsightError, Failure
from adsight.images.sources import NAMES_KEPT
from adsight.ranking import DEFAULT_SCORE, chosen_score
from adsight.system.files import atomic_write
from adsight_client.jobs import add_job_options, open_job

MAX_ADS = 1000


def define(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        f"Writes one self-contained HTML file for up to {MAX_ADS} ads. "
        "Exits 0 if all were scored, 1 if some were not, 2 on a wrong call."
    )
    parser.add_argument("--out", type=Path, default=Path("report.html"), metavar="FILE", help="default: %(default)s")
    parser.add_argument("--by", metavar="SCORE", help=f"default: a fitted score if there is one, else {DEFAULT_SCORE}")
    add_job_options(parser)
    parser.set_defaults(run=report)


def report(arguments: argparse.Namespace) -> int:
    from adsight_client.report.page import is_report, render_report  # Spares the other commands Jinja's import.

    out = arguments.out
    if out.suffix.lower() not in (".html", ".htm"):
        raise AdsightError(f"--out must end in .html, not {out.name!r}")
    if out.exists() and not is_report(out):
        raise AdsightError(f"{out} exists and is not an adsight report; name another file")
    ads: list[Ad] = []
    with open_job(arguments, explain=True) as job:
        by, outcomes = arguments.by and chosen_score(arguments.by, job.fitted), []
        for outcome in job.outcomes(heatmap=True, kept=ads):
            outcomes.append(outcome)
            if max(len(outcomes), job.total or 0) > MAX_ADS:
                raise AdsightError(f"a report holds up to {MAX_ADS} ads; for more, use `adsight score --explain`")
    page = render_report(outcomes, lambda index: _read_again(ads[index]), by, job.finder.left_out(NAMES_KEPT))
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(out) as partial:
        partial.write_bytes(page.encode())
    failed = sum(isinstance(outcome, Failure) for outcome in outcomes)
    job.print_summary(f"wrote {out}: {len(outcomes) - failed} scored" + (f", {failed} failed" if failed else ""))
    return 1 if failed else 0


def _read_again(ad: Ad) -> bytes:
    """Nothing from a pipe, which would wait for a writer that has gone."""
    return b"" if isinstance(ad.image, str) and Path(ad.image).is_fifo() else cast(bytes, ad.content())
