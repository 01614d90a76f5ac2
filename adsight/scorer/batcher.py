"""Gathers whatever waits into batches. A lone job starts at once, so batches grow only under load."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor


class Batcher[Job, Outcome]:
    def __init__(
        self,
        run: Callable[[list[Job]], Sequence[Outcome]],
        size: int,
        workers: int,
        in_flight: int | None = None,
        goes_alone: Callable[[Job], bool] = lambda _: False,
    ) -> None:
        """Up to `in_flight` jobs run at once, which must be at least `size`."""
        self._run, self._size, self._goes_alone = run, size, goes_alone
        self._room = in_flight or size * workers
        self._pool = ThreadPoolExecutor(workers, thread_name_prefix="adsight")
        self._waiting: deque[tuple[Job, Future[Outcome]]] = deque()
        self._tasks = 0  # Those in the pool that have yet to take their jobs.
        self._changed = threading.Condition(threading.Lock())
        self._taking = threading.Lock()  # So that a finished batch wakes one worker, and not all.

    def submit(self, job: Job) -> Future[Outcome]:
        with self._changed:
            # A batch uses one of its jobs' tasks, and the rest would pile up for as long as there is a backlog.
            if self._tasks <= len(self._waiting):
                self._pool.submit(self._run_next)
                self._tasks += 1
            self._waiting.append((job, future := Future[Outcome]()))
        return future

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        with self._changed:
            waiting, self._waiting, self._tasks = self._waiting, deque(), 0
        for _, future in waiting:
            future.cancel()
        self._pool.shutdown()

    def _run_next(self) -> None:
        with self._taking, self._changed:
            # Were each place of a backlog filled as it came free, batches would never grow past one.
            self._changed.wait_for(lambda: self._room >= min(self._size, len(self._waiting)))
            count = min(self._size, len(self._waiting))
            if count > 1:
                count = next((row or 1 for row in range(count) if self._goes_alone(self._waiting[row][0])), count)
            taken = [self._waiting.popleft() for _ in range(count)]
            self._room, self._tasks = self._room - count, self._tasks - 1
        try:
            self._run_batch([(job, future) for job, future in taken if future.set_running_or_notify_cancel()])
        finally:
            with self._changed:
                self._room += count
                self._changed.notify()

    def _run_batch(self, taken: list[tuple[Job, Future[Outcome]]]) -> None:
        if not taken:
            return
        try:
            outcomes = self._run([job for job, _ in taken])
        except BaseException as error:
            for _, future in taken:
                future.set_exception(error)
        else:
            for (_, future), outcome in zip(taken, outcomes, strict=True):
                future.set_result(outcome)
