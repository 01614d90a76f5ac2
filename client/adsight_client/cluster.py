"""Scores a backlog on Ray Data, which schedules the work and repeats what a lost worker held.

Outcomes come back to this process, and only it writes. So no retry can write an ad twice, and `--out` may be local.
"""

import logging
import os
import pickle
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adsight import Ad, AdsightError, Explain, Failure, Result, Scorer
from adsight.images.sources import ImageFinder
from adsight.scorer.base import ConcurrentScorer
from adsight.scorer.prefetching import fetched_ahead
from adsight_client.inputs import is_shard, unpacked
from adsight_client.jobs import Job, scored_with_of
from adsight_client.resuming import ResumedResults, Stamp, ad_key

# About two seconds of work: long beside the cost of a task, and little to lose.
ADS_A_THREAD = 32
CONNECT_S = 10

type Outcome = Result | Failure | Stamp


@contextmanager
def connected(address: str) -> Iterator[None]:
    """To a cluster that runs already."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    try:
        if address != "auto":  # Ray would try an absent one for minutes.
            host, _, port = address.rpartition(":")
            if "/" in host or not (host and port.isdigit()):
                raise AdsightError(f"--ray takes auto or a head node's HOST:PORT, not {address!r}")
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_S).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, OverflowError) as error:
        raise AdsightError(f"no Ray cluster at {address}: {getattr(error, 'strerror', None) or error}") from None
    try:
        with redirect_stdout(sys.stderr):  # Where Ray tells of a lost node.
            yield
    finally:
        ray.shutdown()


def scored_on_cluster(job: Job, results: ResumedResults, heatmap: bool) -> Iterator[Outcome]:
    """In the order that they finish. An ad whose score `results` holds gives its stamp."""
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)

    settings = job.scorer.settings if isinstance(job.scorer, Scorer) else None
    threads = settings.thread_count if settings else 1
    gpus = 1 if settings and settings.on_gpu else 0
    earlier = ray.put(np.sort(np.fromiter(results.digests(), np.int64)))
    worker = _Worker(pickle.dumps(job.scorer), job.explain, heatmap, os.getcwd(), earlier)
    tasks = [{"ads": pickle.dumps(ads)} for ads in _tasks(job.listed, ADS_A_THREAD * threads)]
    backlog = ray.data.from_items(tasks, override_num_blocks=len(tasks))
    # A function runs as tasks, which any node can take over. A class would run as actors, which wait for room.
    rows = backlog.flat_map(worker.score, num_cpus=threads, num_gpus=gpus)
    try:
        for row in rows.iter_rows():
            if isinstance(outcome := pickle.loads(row["outcome"]), ImageFinder):
                job.finder.add(outcome)
            else:
                yield outcome
    except ray.exceptions.RayError as error:
        raise AdsightError(f"the Ray job failed: {str(error).strip().splitlines()[-1]}") from error


def _tasks(ads: Iterable[Ad], size: int) -> Iterator[list[Ad]]:
    """A shard is a task by itself."""
    waiting: list[Ad] = []
    for ad in ads:
        if is_shard(ad):
            yield [ad]
        else:
            waiting.append(ad)
            if len(waiting) == size:
                yield waiting
                waiting = []
    if waiting:
        yield waiting


@dataclass(frozen=True)
class _Worker:
    scorer: bytes
    """Pickled, so that it is opened in the job's folder and only where it scores."""
    explain: Explain | None
    heatmap: bool
    folder: str
    earlier: Any
    """Ray's reference to the sorted `digests` of the results so far."""

    def score(self, task: dict[str, bytes]) -> Iterator[dict[str, bytes]]:
        with suppress(OSError):  # Without that folder, relative paths fail one by one, and URLs do not need it.
            os.chdir(self.folder)
        finder = ImageFinder()
        for outcome in self._outcomes(unpacked(pickle.loads(task["ads"]), finder)):
            yield {"outcome": pickle.dumps(outcome)}
        yield {"outcome": pickle.dumps(finder)}

    def _outcomes(self, ads: Iterator[Ad]) -> Iterator[Outcome]:
        import ray

        scorer: ConcurrentScorer = pickle.loads(self.scorer)
        earlier, scored_with, stamps = ray.get(self.earlier), scored_with_of(scorer), []

        def has_score(ad: Ad) -> bool:
            return _is_among(ad_key(ad.file, ad.id), earlier)

        def unscored() -> Iterator[Ad]:
            for ad in fetched_ahead(ads, has_score):
                stamp = Stamp.of(ad, self.explain, scored_with) if has_score(ad) else None
                if stamp and _is_among(stamp.digest, earlier):
                    stamps.append(stamp)
                else:
                    yield ad

        yield from scorer.stream(unscored(), heatmap=self.heatmap, explain=self.explain or False)
        yield from stamps


def _is_among(digest: int, ordered: NDArray[np.int64]) -> bool:
    return digest in ordered[(at := ordered.searchsorted(digest)) : at + 1]
