"""What each step's `model.py` runs. It can be imported only inside Triton's Python backend."""

import dataclasses
import itertools
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import triton_python_backend_utils as backend

from adsight.bundle import open_bundle
from adsight.ensemble import IMAGE, describe_steps, join_ads, one_ad
from adsight.errors import ErrorCode, ScoringError
from adsight.pipeline import load_step, run_steps
from adsight.settings import Settings
from adsight.steps.base import Outcome, log
from adsight.triton.metrics import StepMetrics
from adsight.triton.spool import Ticket


class _ServerLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        backend.Logger.log_error(self.format(record))


log.addHandler(_ServerLog())


class StepModel:
    settings: Settings
    load_step = staticmethod(load_step)

    def initialize(self, arguments: dict[str, str]) -> None:
        placements = self.settings.placements and _openable(self.settings.placements)
        settings = dataclasses.replace(self.settings, model=_openable(self.settings.model), placements=placements)
        bundle = open_bundle(settings.model)
        self._step = next(step for step in describe_steps(bundle.shapes) if step.name == arguments["model_name"])
        self._pool = ThreadPoolExecutor(settings.thread_count)
        self._run = self.load_step(bundle, self._step, settings, self._pool)
        self._metrics = StepMetrics(self._step, bundle.id)

    def execute(self, requests: list[Any]) -> list[Any]:
        ads_by_request = [self._ads(request) for request in requests]
        ads = [ad for each in ads_by_request for ad in each]
        self._metrics.count_batch(len(ads))
        outcomes = iter(run_steps([self._run], ads))
        return [self._respond([*itertools.islice(outcomes, len(each))]) for each in ads_by_request]

    def finalize(self) -> None:
        self._pool.shutdown()
        del self._metrics  # Triton's metrics must go while the server can still hear of it.

    def _ads(self, request: Any) -> list[Outcome]:
        """Triton has already checked the shapes and types."""
        ticket = Ticket.of_request(request.parameters())
        if ticket and ticket.is_abandoned():
            return [ScoringError(ErrorCode.DEADLINE_EXCEEDED, "the caller has left")]
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        if ticket and IMAGE.name in inputs:
            files = [[encoded or ticket.image(row)] for row, (encoded,) in enumerate(inputs[IMAGE.name])]
            inputs[IMAGE.name] = np.array(files, object)
        return [one_ad(inputs, row) for row in range(len(inputs[self._step.inputs[0].name]))]

    def _respond(self, outcomes: list[Outcome]) -> Any:
        ads = []
        for outcome in outcomes:
            if isinstance(outcome, ScoringError):
                return self._refuse(outcome)
            ads.append({tensor.name: outcome[tensor.name] for tensor in self._step.outputs})
        outputs = join_ads(ads)
        self._metrics.count_scores(outputs)
        return backend.InferenceResponse([backend.Tensor(name, values) for name, values in outputs.items()])

    def _refuse(self, error: ScoringError) -> Any:
        self._metrics.count_error(error.code)
        status = backend.TritonError.INTERNAL if error.code == ErrorCode.INTERNAL else backend.TritonError.INVALID_ARG
        return backend.InferenceResponse(error=backend.TritonError(str(error), status))


def _openable(path: str) -> str:
    """Triton's embedded Python takes file names to be ASCII, whatever the locale."""
    return os.fsdecode(path.encode(errors="surrogateescape"))
