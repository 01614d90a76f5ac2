"""What the in-process scorer and the gRPC client share: many ads in flight, answered in order."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self, TypeAlias, TypedDict, Unpack

from adsight.ads import Ad, ImageFile
from adsight.ensemble import EXPLAIN_OUTPUT_NAMES, PUBLIC_OUTPUT_NAMES, Tensors
from adsight.errors import AdsightError, ScoringError
from adsight.explain.options import Explain
from adsight.results import Failure, Result, expect_result

Image: TypeAlias = ImageFile | Ad


class Extras(TypedDict, total=False):
    """What a result holds only if it is asked for."""

    heatmap: bool
    embedding: bool
    explain: bool | Explain


class ConcurrentScorer(ABC):
    def __init__(self, workers: int) -> None:
        self._pool = ThreadPoolExecutor(workers, thread_name_prefix="adsight")
        self._process = os.getpid()
        # Enough that one slow ad does not idle the other workers; files are read only when their turn comes.
        self.look_ahead = 4 * workers

    @property
    @abstractmethod
    def model_id(self) -> str:
        """The bundle's preset and the start of its hash, as results name it."""

    @abstractmethod
    def _infer(self, inputs: Tensors, output_names: Sequence[str]) -> Tensors:
        """Runs the ensemble on one ad, or raises `ScoringError`."""

    def score(self, image: Image, **extras: Unpack[Extras]) -> Result:
        """Scores a path, an encoded file's bytes or an `Ad`. Raises `ScoringError` if it cannot."""
        return expect_result(self.submit(image, **extras).result())

    def score_many(self, images: Iterable[Image], **extras: Unpack[Extras]) -> list[Result | Failure]:
        """One outcome for each image, in order. A bad image gives a `Failure` and leaves the rest alone."""
        return list(self.stream(images, **extras))

    def stream(self, images: Iterable[Image], **extras: Unpack[Extras]) -> Iterator[Result | Failure]:
        """`score_many` in flat memory: takes images only as fast as the outcomes are taken."""
        pending: deque[Future[Result | Failure]] = deque()
        try:
            for image in expect_several(images):
                pending.append(self.submit(image, **extras))
                while pending and (len(pending) >= self.look_ahead or pending[0].done()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def submit(self, image: Image, **extras: Unpack[Extras]) -> Future[Result | Failure]:
        """Queues one image and returns at once."""
        if os.getpid() != self._process:  # Threads and gRPC channels do not survive a fork; this would hang.
            raise AdsightError(f"this {type(self).__name__} was made before a fork; make one in each process")
        return self._start(image if isinstance(image, Ad) else Ad(image), *request_for(**extras))

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, ad: Ad, explain: Explain | None, output_names: Sequence[str]) -> Future[Result | Failure]:
        return self._pool.submit(self._outcome, ad, explain, output_names)

    def _outcome(self, ad: Ad, explain: Explain | None, output_names: Sequence[str]) -> Result | Failure:
        try:
            inputs = ad.to_tensors(explain)
            return Result.from_tensors(ad, inputs, self._infer(inputs, output_names))
        except ScoringError as error:
            return Failure.of(ad, error)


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


def expect_several(images: Iterable[Image]) -> Iterable[Image]:
    if isinstance(images, str | bytes):
        raise TypeError("expected several images; use score() for one")
    return images
