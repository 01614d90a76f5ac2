"""Scores ads in this process."""

import os
from collections.abc import Sequence

from adsight.bundle import open_bundle
from adsight.concurrency import ConcurrentScorer
from adsight.ensemble import EXPLAIN_OUTPUT_NAMES, Tensors, describe_steps
from adsight.pipeline import load_step, run_steps
from adsight.settings import Settings


class Scorer(ConcurrentScorer):
    """Runs the ensemble's steps without a server. Make one and keep it; threads may share it."""

    def __init__(
        self,
        model: str | os.PathLike[str] = Settings.model,
        *,
        runtime: str = Settings.runtime,
        precision: str = Settings.precision,
        threads: int | None = None,
        placements: str | os.PathLike[str] | None = None,
    ) -> None:
        settings = Settings(
            os.fspath(model), runtime, precision, threads, os.fspath(placements) if placements else None
        )
        self.bundle = open_bundle(model)
        super().__init__(settings.thread_count)
        steps = describe_steps(self.bundle.shapes)
        self._steps = list(self._pool.map(lambda step: load_step(self.bundle, step, settings), steps))

    @property
    def model_id(self) -> str:
        return self.bundle.id

    def _infer(self, inputs: Tensors, output_names: Sequence[str]) -> Tensors:
        explained = any(name in EXPLAIN_OUTPUT_NAMES for name in output_names)
        tensors = run_steps(self._steps if explained else self._steps[:-1], inputs)
        return {name: tensors[name] for name in output_names}
