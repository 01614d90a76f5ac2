"""What `score`, `rank` and `report` share: which ads, where they are scored, and how they are explained."""

import argparse
import functools
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from adsight import Ad, AdsightError, Brief, Explain, Failure, Result, Scorer
from adsight.ads import ONE_PIXEL_GIF
from adsight.explain.options import SALIENCY_SOURCES
from adsight.images.sources import ImageFinder
from adsight.scorer.base import ConcurrentScorer
from adsight.system import malloc
from adsight.system.command_line import add_settings_options, chosen_settings
from adsight.vocabulary import KINDS
from adsight_client.client import DEFAULT_IN_FLIGHT, DEFAULT_TIMEOUT_S, Client, Tls
from adsight_client.inputs import count_ads, list_ads, unpacked, with_left_out
from adsight_client.manifests import Manifests
from adsight_client.resuming import ScoredWith


@dataclass(frozen=True)
class Job:
    scorer: ConcurrentScorer
    model: str
    fitted: tuple[str, ...]
    listed: Iterator[Ad]
    """With each shard as one."""
    total: int | None
    """Unknown if paths come through a pipe, or name a shard."""
    explain: Explain | None
    finder: ImageFinder

    def print_summary(self, summary: str) -> None:
        print(with_left_out(summary, self.finder), file=sys.stderr)

    def ads(self) -> Iterator[Ad]:
        return unpacked(self.listed, self.finder)

    def outcomes(self, heatmap: bool = False, kept: list[Ad] | None = None) -> Iterator[Result | Failure]:
        """`kept` gains each ad in turn, so that its `content()` can be read again."""

        def ads() -> Iterator[Ad]:
            for ad in self.ads():
                if kept is not None:
                    kept.append(ad.for_later())
                yield ad

        scored = self.scorer.stream(ads(), heatmap=heatmap, explain=self.explain or False)
        return iter(tqdm(scored, total=self.total, unit="ad", disable=not sys.stderr.isatty(), leave=False))


def add_job_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="an image, folder, zip, tar or .jsonl manifest, by path or URL (https, s3, gs); - for paths on stdin",
    )
    parser.add_argument(
        "--placement", metavar="NAME", help="check size, weight and safe area for one, such as meta-reels"
    )
    explaining = parser.add_argument_group("explaining")
    explaining.add_argument(
        "--region",
        type=named_box,
        action="append",
        default=[],
        metavar="NAME=X1,Y1,X2,Y2",
        help="report the gaze on a box, in pixels or fractions; one named after a kind replaces those detections",
    )
    explaining.add_argument("--brief", type=Path, metavar="FILE", help="JSON: what the ads must say and show")
    explaining.add_argument(
        "--ocr", action=argparse.BooleanOptionalAction, help="read the text (default: when explaining)"
    )
    explaining.add_argument(
        "--saliency", choices=SALIENCY_SOURCES, help=f"the source of gaze (default: {Explain.saliency})"
    )
    explaining.add_argument(
        "--threshold",
        type=named_number,
        action="append",
        default=[],
        metavar="RULE=P",
        help="fail a rule above this probability, in place of the bundle's",
    )
    add_settings_options(parser)

    remote = parser.add_argument_group("server")
    remote.add_argument(
        "--server", metavar="HOST:PORT", help="score there and not in process; commas separate replicas"
    )
    remote.add_argument("--in-flight", type=int, default=DEFAULT_IN_FLIGHT, metavar="N", help="default: %(default)s")
    remote.add_argument(
        "--timeout", type=float, default=DEFAULT_TIMEOUT_S, metavar="S", help="for one ad (default: %(default)s)"
    )
    remote.add_argument("--tls", action="store_true", help="use TLS; any of the next three implies it")
    remote.add_argument(
        "--tls-ca", type=Path, metavar="FILE", help="the authority that signed the server's certificate"
    )
    remote.add_argument("--tls-cert", type=Path, metavar="FILE", help="this client's certificate")
    remote.add_argument("--tls-key", type=Path, metavar="FILE", help="its key")


def named_box(text: str) -> tuple[str, tuple[float, ...]]:
    name, corners = text.rsplit("=", 1)
    x1, y1, x2, y2 = map(float, corners.split(","))
    return name.strip(), (x1, y1, x2, y2)


def named_number(text: str) -> tuple[str, float]:
    name, number = text.split("=")
    return name.strip(), float(number)


@contextmanager
def open_job(arguments: argparse.Namespace, explain: bool, skipped_folder: Path | None = None) -> Iterator[Job]:
    """Any option of an explanation asks for one. `skipped_folder` holds the job's own pictures."""
    warnings.filterwarnings("ignore", module="PIL")  # An ad's outcome says all that matters about its file.
    boxes = [(name, box) for name, box in arguments.region if name in KINDS]
    regions = {name: box for name, box in arguments.region if name not in KINDS}
    if len(boxes) + len(regions) < len(arguments.region):
        raise AdsightError("two regions have the same name")
    brief, reads = arguments.brief and Brief.read(arguments.brief), arguments.ocr is not False
    options = Explain(arguments.saliency or Explain.saliency, reads, dict(arguments.threshold), regions, brief)
    explained = any((explain, arguments.region, arguments.saliency, arguments.ocr, arguments.threshold, brief))

    # Otherwise an ad's own brief would have its text read in spite of --no-ocr.
    for_briefs = None if explained or reads else options

    def completed(ads: Iterator[Ad]) -> Iterator[Ad]:
        ad = None
        for ad in ads:
            placement, explain = ad.placement or arguments.placement, None if ad.brief is None else for_briefs
            yield replace(ad, boxes=[*ad.boxes, *boxes], placement=placement, explain=explain)
        if ad is None:
            raise AdsightError("no paths came on standard input")

    with Manifests() as manifests:
        total, finder = count_ads(arguments.paths, ImageFinder(skipped_folder), manifests), ImageFinder(skipped_folder)
        with _open_scorer(arguments) as scorer:
            # A first call ends a job whose server is absent, or cannot do what is asked, before anything is written.
            probe = Ad(ONE_PIXEL_GIF, placement=arguments.placement)
            answer = scorer.score(probe, explain=Explain(ocr=reads, brief=brief) if explained else False)
            listed = completed(list_ads(arguments.paths, finder, manifests))
            yield Job(scorer, answer.model, tuple(answer.fitted), listed, total, options if explained else None, finder)


def scored_with_of(scorer: ConcurrentScorer) -> ScoredWith:
    """Asked of the scorer, because a server's precision and placements are its own."""
    return functools.cache(lambda name: scorer.score(Ad(ONE_PIXEL_GIF, placement=name)).scored_with)


def _open_scorer(arguments: argparse.Namespace) -> ConcurrentScorer:
    settings = chosen_settings(arguments)
    if arguments.server is None:
        return Scorer(**settings)
    if settings:
        raise AdsightError(f"--{next(iter(settings))} has no effect with --server; give it to `adsight serve`")
    malloc.keep_one_small_heap()
    tls = Tls(arguments.tls_ca, arguments.tls_cert, arguments.tls_key)
    secure = arguments.tls or tls != Tls()
    return Client(
        arguments.server, in_flight=arguments.in_flight, timeout_s=arguments.timeout, tls=tls if secure else None
    )
