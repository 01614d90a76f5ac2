"""What the in-process scorer and the gRPC client share: many ads in flight, answered in order."""

import io
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Self, TypedDict, Unpack

import numpy as np

from adsight.ads import Ad, Picture
from adsight.ensemble import EXPLAIN_OUTPUT_NAMES, PUBLIC_OUTPUT_NAMES, Tensors
from adsight.errors import AdsightError, ScoringError
from adsight.explain.options import Explain
from adsight.images.pixels import is_array
from adsight.pipeline import run_steps
from adsight.results import Failure, Result, expect_result
from adsight.scorer.batcher import Batcher
from adsight.scorer.pickling import is_shared
from adsight.scorer.prefetching import fetched_ahead
from adsight.steps.base import WANTED, Outcome, RunStep, attempt

type Image = Picture | Ad


class Extras(TypedDict, total=False):
    """What a result holds only if it is asked for."""

    heatmap: bool
    embedding: bool
    explain: bool | Explain


@dataclass(frozen=True)
class _Request:
    ad: Ad
    explain: Explain | None
    output_names: Sequence[str]

    def inputs(self) -> Tensors:
        return self.ad.to_tensors(self.explain) | {WANTED: np.array([self.output_names], object)}

    def answer(self, outcome: Outcome) -> Result | Failure:
        result = outcome if isinstance(outcome, ScoringError) else attempt(self._result, outcome)
        return Failure.of(self.ad, result) if isinstance(result, ScoringError) else result

    def _result(self, tensors: Tensors) -> Result:
        return Result.from_tensors(self.ad, tensors, {name: tensors[name] for name in self.output_names})


class ConcurrentScorer(ABC):
    def __init__(
        self, steps: Sequence[RunStep], workers: int, batch_size: int = 1, in_flight: int | None = None
    ) -> None:
        """Each of `workers` threads takes up to `batch_size` waiting ads through `steps`, and all up to `in_flight`."""

        def score_batch(requests: list[_Request]) -> list[Result | Failure]:
            outcomes = run_steps(steps, [attempt(request.inputs) for request in requests])
            return [*map(_Request.answer, requests, outcomes)]

        self._batcher = Batcher(score_batch, batch_size, workers, in_flight, lambda request: request.ad.awaits_download)
        self._process = os.getpid()
        # Enough that one slow ad does not idle the other workers; files are read only when their turn comes.
        self.look_ahead = 4 * in_flight if in_flight else max(4 * workers, (workers + 1) * batch_size)

    @property
    @abstractmethod
    def model_id(self) -> str:
        """The bundle's preset and the start of its hash, as results name it."""

    def score(self, image: Image, **extras: Unpack[Extras]) -> Result:
        """Scores a path, a URL, a file, pixels or an `Ad`. Raises `ScoringError` if it cannot."""
        return expect_result(self.submit(image, **extras).result())

    def score_many(self, images: Iterable[Image], **extras: Unpack[Extras]) -> list[Result | Failure]:
        """One outcome for each image, in order. A bad image gives a `Failure` and leaves the rest alone."""
        return list(self.stream(images, **extras))

    def stream(self, images: Iterable[Image], **extras: Unpack[Extras]) -> Iterator[Result | Failure]:
        """`score_many` in flat memory: takes images only as fast as the outcomes are taken."""
        with closing(self.submit_each(images, **extras)) as futures:
            yield from (future.result() for future in futures)

    def submit_each(
        self, images: Iterable[Image], **extras: Unpack[Extras]
    ) -> Generator[Future[Result | Failure], None, None]:
        """Each image's future, in order, with up to `look_ahead` queued. Closing it cancels those not yet taken."""
        if _is_one_image(images):
            raise TypeError("expected several images, or a batch with four axes; use score() for one")
        pending: deque[Future[Result | Failure]] = deque()
        try:
            for ad in fetched_ahead(map(_settled_ad, images)):
                pending.append(self.submit(ad, **extras))
                while pending and (len(pending) >= self.look_ahead or pending[0].done()):
                    yield pending.popleft()
            while pending:
                yield pending.popleft()
        finally:
            for future in pending:
                future.cancel()

    def submit(self, image: Image, **extras: Unpack[Extras]) -> Future[Result | Failure]:
        """Queues one image, and returns as soon as any pixels or open file have been copied."""
        if os.getpid() != self._process:  # Threads and gRPC channels do not survive a fork; this would hang.
            raise AdsightError(f"this {type(self).__name__} was made before a fork; make one in each process")
        ad = _settled_ad(image)
        extras["explain"] = extras.get("explain") or ad.explained_with(None) or False
        return self._batcher.submit(_Request(ad, *request_for(**extras)))

    def close(self) -> None:
        """One that was unpickled stays open, because the process's other tasks share it."""
        if not is_shared(self):
            self._batcher.close()
            self._release()

    @abstractmethod
    def _release(self) -> None:
        """Frees what the steps hold."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _settled_ad(image: Image) -> Ad:
    return (image if isinstance(image, Ad) else Ad(image)).settled()


def _is_one_image(images: Any) -> bool:
    """These can be iterated, but their rows or lines are not ads. An array of paths has one axis."""
    return isinstance(images, str | bytes | io.BufferedIOBase) or (is_array(images) and images.ndim in (2, 3))


def request_for(
    heatmap: bool = False, embedding: bool = False, explain: bool | Explain = False
) -> tuple[Explain | None, list[str]]:
    """The explain step's options, and the outputs to ask for."""
    wanted = dict.fromkeys(EXPLAIN_OUTPUT_NAMES, False) | {
        "heatmap": heatmap and not explain,
        "scanpath_heatmap": heatmap and bool(explain),
        "embedding": embedding,
        "explanation": bool(explain),
    }
    options = explain if isinstance(explain, Explain) else Explain() if explain else None
    return options, [name for name in PUBLIC_OUTPUT_NAMES if wanted.get(name, True)]
