"""The public gRPC port of `adsight serve`. It admits calls, and hands them to Triton.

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
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import grpc
from grpc import StatusCode
from tritonclient.grpc.service_pb2 import ModelInferResponse, ModelStreamInferResponse

from adsight.errors import ErrorCode
from adsight.triton.admission import Admission, Received
from adsight.triton.budget import OverloadError
from adsight.triton.listener import Listener
from adsight.triton.payload import Prepared, inflated, prepare
from adsight.triton.progress import Progress
from adsight.triton.repository import MAX_QUEUE
from adsight.triton.spool import Ticket
from adsight.triton.transport import CALL_BYTES, Call, GrpcServer, StatusError

DRAIN_S = 10
STUCK_S = 300
STREAM_WINDOW = 8
"""Unanswered requests of one stream; further ones are left unread until there is room."""
MAX_QUESTION_BYTES = CALL_BYTES // 4

_SERVICE = "/inference.GRPCInferenceService/"
_REQUEST_FAULTS = (StatusCode.INVALID_ARGUMENT, StatusCode.NOT_FOUND)
_QUESTIONS = {
    "/grpc.health.v1.Health/Check",
    *(_SERVICE + name for name in ("ServerLive", "ServerReady", "ServerMetadata")),
    *(_SERVICE + name for name in ("ModelReady", "ModelMetadata", "ModelConfig", "ModelStatistics")),
}

Value = TypeVar("Value")
log = logging.getLogger(__name__)


class Gate:
    def __init__(self, listener: Listener, triton_address: str, spool: Path, admission: Admission) -> None:
        self.overload_refusals = 0
        self.progress = Progress()
        self._admission, self._spool = admission, spool
        self._numbers = itertools.count(1)
        self._triton = grpc.insecure_channel(triton_address, [("grpc.max_receive_message_length", -1)])
        self._stub = functools.cache(self._triton.unary_unary)
        # Apart, so that health checks are answered however much work there is.
        self._parsers, self._workers, self._askers = map(ThreadPoolExecutor, (2, MAX_QUEUE, 4))
        self._server = GrpcServer(self._handle)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="adsight-gate", daemon=True)
        self._thread.start()
        self._run(self._server.listen(listener))

    def close(self) -> None:
        """Refuses new calls at once, and gives those in flight time to finish."""
        self._run(self._server.stop(0 if self.progress.has_stalled() else DRAIN_S))
        self._triton.close()
        self._run(self._server.wait_for_handlers())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        for pool in (self._parsers, self._workers, self._askers):
            pool.shutdown()
        self._loop.close()

    def _run(self, coroutine: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _handle(self, call: Call) -> None:
        try:
            if call.method == _SERVICE + "ModelInfer":
                await self._infer(call)
            elif call.method == _SERVICE + "ModelStreamInfer":
                await self._infer_stream(call)
            elif call.method in _QUESTIONS:
                await self._ask(call)
            else:
                reason = "this server offers only inference, health, metadata and statistics"
                raise StatusError(StatusCode.PERMISSION_DENIED, reason)
        except OverloadError as error:
            self.overload_refusals += 1
            raise StatusError(StatusCode.UNAVAILABLE, str(error)) from None

    async def _ask(self, call: Call) -> None:
        is_compressed, length = await call.next_prefix() or (False, 0)
        received = await call.read(length) if length <= MAX_QUESTION_BYTES else None
        question = inflated(received, MAX_QUESTION_BYTES) if received and is_compressed else received
        if question is None:
            raise StatusError(StatusCode.RESOURCE_EXHAUSTED, "the request is too long for this method")
        await call.send(await self._loop.run_in_executor(self._askers, self._forward, call.method, bytes(question)))

    async def _infer(self, call: Call) -> None:
        self._admission.check_room()
        with contextlib.ExitStack() as holder:
            if not (received := await self._admission.receive(call, holder, is_streamed=False)):
                raise StatusError(StatusCode.INVALID_ARGUMENT, "the call holds no request")
            answer = await self._score(received, holder, is_streamed=False)
        await call.send(answer)

    async def _infer_stream(self, call: Call) -> None:
        """Each request is admitted and scored as a call of its own would be. The answers keep their order."""
        answers: asyncio.Queue[asyncio.Task[bytes] | None] = asyncio.Queue()
        window, unfinished = asyncio.Semaphore(STREAM_WINDOW), set[asyncio.Task[Any]]()

        def start(coroutine: Coroutine[Any, Any, Value], holder: contextlib.ExitStack) -> asyncio.Task[Value]:
            unfinished.add(task := asyncio.create_task(coroutine))
            task.add_done_callback(lambda _: holder.close())  # It may be cancelled before it has begun.
            task.add_done_callback(unfinished.discard)
            return task

        async def read_requests() -> None:
            try:
                while await window.acquire():
                    with contextlib.ExitStack() as held:
                        if not (received := await self._admission.receive(call, held, is_streamed=True)):
                            return
                        holder = held.pop_all()
                    answers.put_nowait(start(self._score_in_stream(received, holder), holder))
            finally:
                answers.put_nowait(None)

        reader = start(read_requests(), contextlib.ExitStack())
        try:
            while answer := await answers.get():
                await call.send(await asyncio.shield(answer), backlog=STREAM_WINDOW)
                window.release()
            await reader
        finally:
            for task in unfinished:
                task.cancel()
            await asyncio.gather(reader, *unfinished, return_exceptions=True)

    async def _score_in_stream(self, received: Received, holder: contextlib.ExitStack) -> bytes:
        answer = ModelStreamInferResponse()
        try:
            scored = await self._score(received, holder, is_streamed=True, reply=answer.infer_response)
            answer.infer_response.ParseFromString(scored)
        except (StatusError, OverloadError) as error:
            answer.error_message = str(error)
        return answer.SerializeToString()

    async def _score(
        self,
        received: Received,
        holder: contextlib.ExitStack,
        is_streamed: bool,
        reply: ModelInferResponse | None = None,
    ) -> bytes:
        """`reply` is given the request's id, by which a stream's caller tells whose error it reads."""
        ticket = Ticket(self._spool, next(self._numbers))
        holder.callback(ticket.discard)
        request = await self._prepare(received, ticket)
        if reply is not None:
            reply.id = request.id
        await self._admission.make_room_to_decode(request.decoding_bytes, holder, is_streamed)
        with self.progress.waiting():
            answer = self._loop.run_in_executor(self._workers, self._forward, _SERVICE + "ModelInfer", request.message)
            return await _to_its_end(answer, ticket.abandon)

    async def _prepare(self, received: Received, ticket: Ticket) -> Prepared:
        work = functools.partial(prepare, received.message, received.is_compressed, ticket)
        if not received.parsing_bytes:  # Handing it to a thread would take longer.
            return work()
        with contextlib.ExitStack() as holder:
            await self._admission.make_room_to_parse(received, holder)
            return await _to_its_end(self._loop.run_in_executor(self._parsers, work))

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


async def _to_its_end(work: asyncio.Future[Value], on_cancel: Callable[[], None] = lambda: None) -> Value:
    """A thread cannot be cancelled, and its memory is in use until it returns."""
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        with contextlib.suppress(OSError):
            on_cancel()
        await asyncio.gather(work, return_exceptions=True)
        raise
