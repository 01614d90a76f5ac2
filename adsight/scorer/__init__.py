"""Scores ads in this process."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from adsight.bundle import open_bundle
from adsight.ensemble import GPU_BATCHES
from adsight.errors import AdsightError
from adsight.pipeline import load_pipeline
from adsight.scorer.base import ConcurrentScorer
from adsight.scorer.pickling import shared_in_process
from adsight.settings import Settings

# While one batch is on the GPU, one can be read and another turned into results.
BATCH_WORKERS = 3


class Scorer(ConcurrentScorer):
    """Runs the ensemble's steps without a server. Make one and keep it; threads may share it."""

    def __init__(
        self,
        model: str | os.PathLike[str] = Settings.model,
        *,
        runtime: str = Settings.runtime,
        precision: str | None = None,
        threads: int | None = None,
        placements: str | os.PathLike[str] | None = None,
    ) -> None:
        self.settings = settings = Settings(
            os.fspath(model), runtime, precision or "", threads, os.fspath(placements) if placements else None
        )
        self.bundle = open_bundle(model)
        cores = settings.thread_count
        self._pool = ThreadPoolExecutor(cores, thread_name_prefix="adsight-step")
        workers, batch_size = (BATCH_WORKERS, GPU_BATCHES[-1]) if settings.runs_batches else (cores, 1)
        super().__init__(load_pipeline(self.bundle, settings, self._pool), workers, batch_size)

    @property
    def model_id(self) -> str:
        return self.bundle.id

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_in_process, (_reopen, self.settings, self.model_id)

    def _release(self) -> None:
        self._pool.shutdown()


def _reopen(settings: Settings, model_id: str) -> Scorer:
    if (found := open_bundle(settings.model).id) != model_id:
        raise AdsightError(f"this Scorer was made with model {model_id}, and {settings.model} is {found} here")
    return Scorer(**vars(settings))
