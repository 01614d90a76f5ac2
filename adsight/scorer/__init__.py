"""Scores ads in this process."""

import os
from collections.abc import Sequence
from concurrent.futures import Future

from adsight.ads import Ad
from adsight.bundle import open_bundle
from adsight.ensemble import EXPLAIN_OUTPUT_NAMES, GPU_BATCHES, Tensors, describe_steps
from adsight.explain.options import Explain
from adsight.pipeline import load_step, run_steps
from adsight.results import Failure, Result
from adsight.runtimes import require_runtime
from adsight.scorer.base import ConcurrentScorer
from adsight.scorer.batcher import Batcher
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
        settings = Settings(
            os.fspath(model), runtime, precision or "", threads, os.fspath(placements) if placements else None
        )
        self.bundle = open_bundle(model)
        super().__init__(settings.thread_count)
        self._batcher = None
        if settings.runs_batches:
            require_runtime(settings)
            from adsight.scorer.batched import BatchedPipeline

            self._batcher = Batcher(BatchedPipeline(self.bundle, settings, self._pool), GPU_BATCHES[-1], BATCH_WORKERS)
            self.look_ahead = (BATCH_WORKERS + 1) * GPU_BATCHES[-1]
        else:
            steps = describe_steps(self.bundle.shapes)
            self._steps = list(self._pool.map(lambda step: load_step(self.bundle, step, settings), steps))

    @property
    def model_id(self) -> str:
        return self.bundle.id

    def close(self) -> None:
        if self._batcher:
            self._batcher.close()
        super().close()

    def _start(self, ad: Ad, explain: Explain | None, output_names: Sequence[str]) -> Future[Result | Failure]:
        if self._batcher:
            return self._batcher.submit((ad, explain, output_names))
        return super()._start(ad, explain, output_names)

    def _infer(self, inputs: Tensors, output_names: Sequence[str]) -> Tensors:
        explained = any(name in EXPLAIN_OUTPUT_NAMES for name in output_names)
        tensors = run_steps(self._steps if explained else self._steps[:-1], inputs)
        return {name: tensors[name] for name in output_names}
