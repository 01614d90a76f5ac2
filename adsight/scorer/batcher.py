"""Gathers whatever waits into batches. A lone job starts at once, so batches grow only under load."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


class Batcher(Generic[Job, Outcome]):
    def __init__(self, run: Callable[[list[Job]], Sequence[Outcome]], size: int, workers: int) -> None:
        self._run, self._size = run, size
        self._pool = ThreadPoolExecutor(workers, thread_name_prefix="adsight")
        self._waiting: deque[tuple[Job, Future[Outcome]]] = deque()
        self._lock = threading.Lock()

    def submit(self, job: Job) -> Future[Outcome]:
        with self._lock:
            self._pool.submit(self._run_next)
            self._waiting.append((job, future := Future[Outcome]()))
        return future

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        for _, future in self._waiting:
            future.cancel()

    def _run_next(self) -> None:
        with self._lock:
            taken = [self._waiting.popleft() for _ in range(min(self._size, len(self._waiting)))]
        if not (taken := [(job, future) for job, future in taken if future.set_running_or_notify_cancel()]):
            return
        try:
            outcomes = self._run([job for job, _ in taken])
        except BaseException as error:
            for _, future in taken:
                future.set_exception(error)
        else:
            for (_, future), outcome in zip(taken, outcomes, strict=True):
                future.set_result(outcome)
