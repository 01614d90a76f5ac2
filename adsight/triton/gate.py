"""What stands between the public ports of `adsight serve` and Triton. It admits ads, and hands them on.

The Triton 2.51 in the wheel crashes when a caller gives up just as its answer is ready
(github.com/triton-inference-server/server/issues/7368). The gate never passes a caller's
cancellation on. It also lets a stopping server finish the ads that it has taken.
"""

import asyncio
import contextlib
import functools
import itertools
import logging
import threading
import time
import traceback
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import grpc
from grpc import StatusCode
from tritonclient.grpc.service_pb2 import ModelReadyRequest, ModelReadyResponse

from adsight.ensemble import ENSEMBLE_NAME, IMAGE, MAX_REQUEST_ADS, Tensors
from adsight.errors import ErrorCode
from adsight.triton.admission import Admission
from adsight.triton.messages import SERVICE, joined_answers, outputs_of
from adsight.triton.payload import MAX_INLINE_BYTES, Part, Prepared, prepare_inputs
from adsight.triton.progress import Progress
from adsight.triton.spool import Ticket
from adsight.triton.status import StatusError

DRAIN_S = 10
STUCK_S = 300

_REQUEST_FAULTS = (StatusCode.INVALID_ARGUMENT, StatusCode.NOT_FOUND)
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_reconnect_backoff_ms", 1000),
]

log = logging.getLogger(__name__)


class Port(Protocol):
    async def listen(self) -> None: ...

    async def stop(self, grace_s: float) -> None:
        """Refuses new calls at once, and gives those in flight time to finish."""

    async def wait_for_handlers(self) -> None: ...


class Gate:
    """Its ports, and its coroutines, run on one loop in a thread of its own."""

    def __init__(self, triton_address: str, spool: Path | None, admission: Admission, part_ads: int = 1) -> None:
        """A Triton that adsight did not start has no spool. `part_ads` is the most that one call to it may hold."""
        self.part_ads = part_ads
        self.overload_refusals = 0
        self.queued_s = 0.0
        """How long calls have waited for their turn in Triton, in all."""
        self.progress = Progress()
        self.admission, self._spool = admission, spool
        self._ports: list[Port] = []
        self._numbers = itertools.count(1)
        self._triton = grpc.insecure_channel(triton_address, _CHANNEL_OPTIONS)
        self._stub = functools.cache(self._triton.unary_unary)
        # Apart, so that health checks are answered however much work there is.
        self._parsers, self._workers, self._askers = map(ThreadPoolExecutor, (2, admission.places + MAX_REQUEST_ADS, 4))
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="adsight-gate", daemon=True)
        self._thread.start()

    def open(self, port: Port) -> None:
        self.run([port.listen()])
        self._ports.append(port)

    def close(self) -> None:
        self.run(port.stop(0 if self.progress.has_stalled() else DRAIN_S) for port in self._ports)
        self._triton.close()
        self.run(port.wait_for_handlers() for port in self._ports)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        for pool in (self._parsers, self._workers, self._askers):
            pool.shutdown()
        self._loop.close()

    def run(self, coroutines: Iterable[Coroutine[Any, Any, None]]) -> None:
        """Side by side, for another thread."""
        for future in [asyncio.run_coroutine_threadsafe(each, self._loop) for each in coroutines]:
            future.result()

    async def ask(self, method: str, question: bytes) -> bytes:
        return await self._loop.run_in_executor(self._askers, self._forward, method, question)

    async def is_ready(self) -> bool:
        question = ModelReadyRequest(name=ENSEMBLE_NAME).SerializeToString()
        with contextlib.suppress(StatusError):
            return ModelReadyResponse.FromString(await self.ask(SERVICE + "ModelReady", question)).ready
        return False

    def ticket(self, holder: contextlib.ExitStack) -> Ticket | None:
        if not self._spool:
            return None
        ticket = Ticket(self._spool, next(self._numbers))
        holder.callback(ticket.discard)
        return ticket

    async def parse(self, work: Callable[[], Prepared], is_large: bool) -> Prepared:
        """Handing a small request to a thread would take longer."""
        return await _to_its_end(self._loop.run_in_executor(self._parsers, work)) if is_large else work()

    async def in_thread[Value](self, work: Callable[[], Value]) -> Value:
        """For a request that has a place, and so a thread."""
        return await _to_its_end(self._loop.run_in_executor(self._workers, work))

    async def infer(self, request: Prepared, holder: contextlib.ExitStack, is_streamed: bool) -> bytes:
        """The request has one place."""
        await self.admission.count_further_ads(request.ad_count - 1, holder, is_streamed)
        if len(request.parts) == 1:
            return await self._infer_part(request, request.parts[0], wait=is_streamed)
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._infer_part(request, part, wait=True)) for part in request.parts]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return joined_answers([task.result() for task in tasks])

    async def score(self, inputs: Tensors, output_names: Sequence[str], is_streamed: bool) -> Tensors:
        """One ad, which has a place. Raises `ScoringError` or `OverloadError`."""
        try:
            with freeing_frames(), contextlib.ExitStack() as holder:
                work = functools.partial(prepare_inputs, inputs, output_names, functools.partial(self.ticket, holder))
                request = await self.parse(work, len(inputs[IMAGE.name].item()) > MAX_INLINE_BYTES)
                return outputs_of(await self.infer(request, holder, is_streamed))
        except StatusError as error:
            raise error.coded() from None

    async def _infer_part(self, request: Prepared, part: Part, wait: bool) -> bytes:
        with contextlib.ExitStack() as holder:
            try:
                await self.admission.make_room_to_decode(part.decoding_bytes, holder, wait)
            except StatusError as error:
                if not request.fail_alone:
                    raise
                part = part.refused(error.coded().message)
            arrived = time.monotonic()
            async with self.admission.turns[request.explains]:
                self.queued_s += time.monotonic() - arrived
                with self.progress.waiting():
                    call = self._loop.run_in_executor(
                        self._workers, self._forward, SERVICE + "ModelInfer", part.message
                    )
                    return await _to_its_end(call, part.ticket.abandon if part.ticket else None)

    def _forward(self, method: str, request: bytes) -> bytes:
        try:
            return self._stub(method)(request, timeout=STUCK_S)
        except ValueError:  # The channel was closed.
            code, details = StatusCode.CANCELLED, ""
        except grpc.RpcError as error:
            code, details = error.code(), error.details()
        if code in _REQUEST_FAULTS or f"{ErrorCode.INTERNAL}: " in details:
            raise StatusError(code, details)
        if code != StatusCode.CANCELLED:
            log.warning("Triton answered %s: %s", code.name, details)
        # Another replica can score the ad, and Triton's own text names paths.
        if "shared memory pool" in details:
            raise StatusError(StatusCode.UNAVAILABLE, "the server's /dev/shm is full; give it more, as with --shm-size")
        raise StatusError(StatusCode.UNAVAILABLE, "the server has lost a step or is stopping; try again")


@contextlib.contextmanager
def freeing_frames() -> Iterator[None]:
    """A future and its error form a cycle, whose frames would keep a large file until the next collection."""
    try:
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        raise


async def _to_its_end[Value](work: asyncio.Future[Value], on_cancel: Callable[[], None] | None = None) -> Value:
    """A thread cannot be cancelled, and its memory is in use until it returns."""
    try:
        await asyncio.wait([work])  # `shield` would log the error of every abandoned ad.
        return work.result()
    except asyncio.CancelledError:
        with contextlib.suppress(OSError):
            if on_cancel:
                on_cancel()
        await asyncio.gather(work, return_exceptions=True)
        raise
