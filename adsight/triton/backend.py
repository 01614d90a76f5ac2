"""What each step's `model.py` runs. It can be imported only inside Triton's Python backend."""

import contextlib
import dataclasses
import functools
import itertools
import json
import logging
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import triton_python_backend_utils as backend

from adsight.ads import ONE_PIXEL_GIF, Ad
from adsight.bundle import open_bundle
from adsight.ensemble import FAIL_ALONE, IMAGE, REFUSAL, Tensors, describe_steps, join_ads, one_ad, served_steps
from adsight.errors import ErrorCode, ScoringError
from adsight.pipeline import load_step, run_one, run_steps
from adsight.settings import Settings
from adsight.steps.base import Outcome, log
from adsight.triton import rows
from adsight.triton.metrics import StepMetrics
from adsight.triton.spool import Ticket


class _ServerLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        backend.Logger.log_error(self.format(record))


log.addHandler(_ServerLog())


@dataclasses.dataclass(frozen=True)
class _Request:
    ads: list[Outcome]
    fail_alone: bool = False


class StepModel:
    settings: Settings
    load_step = staticmethod(load_step)
    behind_gate = False
    """Then the step may answer after `execute` has returned, which only the wheel's Triton is known to take."""

    def initialize(self, arguments: dict[str, str]) -> None:
        placements = self.settings.placements and _openable(self.settings.placements)
        settings = dataclasses.replace(self.settings, model=_openable(self.settings.model), placements=placements)
        bundle, name = open_bundle(settings.model), arguments["model_name"]
        step, self._step = (
            next(step for step in steps(bundle.shapes) if step.name == name) for steps in (describe_steps, served_steps)
        )
        self._pool = ThreadPoolExecutor(threads := settings.thread_count)
        self._answers_later = self.behind_gate and threads > 1 and not settings.runs_batches
        self._run = self.load_step(bundle, step, settings, self._pool if threads > 1 else None)
        self._metrics = StepMetrics(step, bundle.id)
        self._free_threads, self._sending = threading.Semaphore(threads), threading.Lock()

    def execute(self, requests: list[Any]) -> list[Any] | None:
        read = [self._read(request) for request in requests]
        ads = [ad for each in read for ad in each.ads]
        self._metrics.count_batch(len(ads))
        if self._answers_later:
            for request, each in zip(requests, read, strict=True):
                self._start(each, request.get_response_sender())
            with self._free_threads:  # Until there is one, requests wait in Triton's queue, where they are measured.
                return None
        outcomes = iter(run_steps([self._run], ads))
        return [self._respond([*itertools.islice(outcomes, len(each.ads))], each.fail_alone) for each in read]

    def finalize(self) -> None:
        self._pool.shutdown()
        del self._metrics  # Triton's metrics must go while the server can still hear of it.

    def _read(self, request: Any) -> _Request:
        """Triton has already checked the shapes and types."""
        parameters = {}
        with contextlib.suppress(ValueError):  # Triton does not escape the quotes in a caller's own.
            parameters = json.loads(request.parameters())
        ticket, fail_alone = Ticket.of_request(parameters), parameters.get(FAIL_ALONE) is True
        if ticket and ticket.is_abandoned():
            return _Request([ScoringError(ErrorCode.DEADLINE_EXCEEDED, "the caller has left")])
        if REFUSAL in parameters and self._step.name == "preprocess":
            return _Request([ScoringError(ErrorCode.IMAGE_TOO_LARGE, parameters[REFUSAL])], fail_alone)
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        if self._answers_later:  # They lie in shared memory, which is lent only until `execute` returns.
            inputs = {name: values.copy() for name, values in inputs.items()}
        count = len(inputs[self._step.inputs[0].name])
        if ticket and IMAGE.name in inputs and (files := ticket.images(count)):
            inputs[IMAGE.name] = np.array(files, object)[:, None]
        return _Request([rows.unpacked(one_ad(inputs, row), fail_alone) for row in range(count)], fail_alone)

    def _start(self, request: _Request, sender: Any) -> None:
        """An ad takes the first free thread, and a request is answered by its last ad, whatever its batch does."""
        outcomes, finished = request.ads, itertools.count(1)

        def run(row: int) -> None:
            [outcomes[row]] = run_steps([self._run], [outcomes[row]])
            self._free_threads.release()
            if next(finished) == len(outcomes):
                try:
                    with self._sending:  # So that shared memory holds one answer at a time.
                        response = self._respond(outcomes, request.fail_alone)
                        sender.send(response, backend.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
                except Exception:
                    log.exception("a step could not answer")

        for row in range(len(outcomes)):
            self._free_threads.acquire()
            self._pool.submit(run, row)

    def _respond(self, outcomes: list[Outcome], fail_alone: bool) -> Any:
        ads = []
        for outcome in outcomes:
            if not isinstance(outcome, ScoringError):
                ads.append(rows.packed(self._step, outcome))
                continue
            if not isinstance(outcome, rows.EarlierError):
                self._metrics.count_error(outcome.code)
            if not (fail_alone and rows.has_status(self._step)):
                status = "INTERNAL" if outcome.code == ErrorCode.INTERNAL else "INVALID_ARG"
                return _error_response(str(outcome), status)
            ads.append(rows.packed(self._step, self._stand_in, outcome))
        outputs = join_ads(ads)
        # An answer that does not fit cannot be followed by an error, and its request would hang.
        if self._answers_later and shutil.disk_usage("/dev/shm").free < sum(each.nbytes for each in outputs.values()):
            return _error_response("the shared memory pool cannot grow", "UNAVAILABLE")
        self._metrics.count_scores(outcomes)
        return backend.InferenceResponse([backend.Tensor(name, values) for name, values in outputs.items()])

    @functools.cached_property
    def _stand_in(self) -> Tensors:
        """A failed ad's row. The networks get a real picture's, because zeros turn into NaN."""
        is_first = self._step.name == "preprocess"
        return run_one([self._run], Ad(ONE_PIXEL_GIF).to_tensors()) if is_first else rows.blank(self._step)


def _error_response(message: str, status: str) -> Any:
    return backend.InferenceResponse(error=backend.TritonError(message, getattr(backend.TritonError, status)))


def _openable(path: str) -> str:
    """Triton's embedded Python takes file names to be ASCII, whatever the locale."""
    return os.fsdecode(path.encode(errors="surrogateescape"))
