"""What each step's `model.py` runs. It can be imported only inside Triton's Python backend."""

import dataclasses
import functools
import itertools
import os
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import triton_python_backend_utils as backend

from adsight.bundle import open_bundle
from adsight.ensemble import GRAPH_STEPS, Tensors, describe_steps, join_ads, one_ad
from adsight.errors import ErrorCode, ScoringError
from adsight.pipeline import load_step
from adsight.settings import Settings
from adsight.triton.metrics import StepMetrics

Wait: TypeAlias = Callable[[], Tensors]
"""Returns one ad's outputs once they are there."""


class StepModel:
    settings: Settings
    load_step = staticmethod(load_step)

    def initialize(self, arguments: dict[str, str]) -> None:
        placements = self.settings.placements and _openable(self.settings.placements)
        settings = dataclasses.replace(self.settings, model=_openable(self.settings.model), placements=placements)
        bundle = open_bundle(settings.model)
        self._step = next(step for step in describe_steps(bundle.shapes) if step.name == arguments["model_name"])
        self._run = self.load_step(bundle, self._step, settings)
        self._runs_batches = settings.runs_batches and self._step.name in GRAPH_STEPS
        self._pool = ThreadPoolExecutor(settings.thread_count)
        self._metrics = StepMetrics(self._step, bundle.id)

    def execute(self, requests: list[Any]) -> list[Any]:
        ads_by_request = [self._ads(request) for request in requests]
        ads = [ad for each in ads_by_request for ad in each]
        self._metrics.count_batch(len(ads))
        started = iter(self._start_together(ads) if self._runs_batches else self._start_each(ads))
        return [self._respond([*itertools.islice(started, len(each))]) for each in ads_by_request]

    def finalize(self) -> None:
        self._pool.shutdown()
        del self._metrics  # Triton's metrics must go while the server can still hear of it.

    def _ads(self, request: Any) -> list[Tensors]:
        """Triton has already checked the shapes and types."""
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        return [one_ad(inputs, row) for row in range(len(inputs[self._step.inputs[0].name]))]

    def _start_each(self, ads: list[Tensors]) -> list[Wait]:
        return [self._pool.submit(self._run, ad).result for ad in ads]

    def _start_together(self, ads: list[Tensors]) -> list[Wait]:
        batch = self._pool.submit(self._run, join_ads(ads))
        return [functools.partial(lambda row: one_ad(batch.result(), row), row) for row in range(len(ads))]

    def _respond(self, ads: list[Wait]) -> Any:
        # An exception that escaped would fail the whole batch and show the caller this machine's paths.
        try:
            outputs = join_ads([wait() for wait in ads])
        except ScoringError as error:
            return self._refuse(error, backend.TritonError.INVALID_ARG)
        except Exception:
            backend.Logger.log_error(traceback.format_exc())
            error_in_step = ScoringError(ErrorCode.INTERNAL, f"the {self._step.name} step failed; see the server's log")
            return self._refuse(error_in_step, backend.TritonError.INTERNAL)
        self._metrics.count_scores(outputs)
        return backend.InferenceResponse([backend.Tensor(name, values) for name, values in outputs.items()])

    def _refuse(self, error: ScoringError, status: Any) -> Any:
        self._metrics.count_error(error.code)
        return backend.InferenceResponse(error=backend.TritonError(str(error), status))


def _openable(path: str) -> str:
    """Triton's embedded Python takes file names to be ASCII, whatever the locale."""
    return os.fsdecode(path.encode(errors="surrogateescape"))
