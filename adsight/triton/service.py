"""The calls of Triton's gRPC service that `adsight serve` answers."""

import asyncio
import functools
from collections.abc import Coroutine
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from grpc import StatusCode
from tritonclient.grpc.service_pb2 import ModelInferResponse, ModelStreamInferResponse

from adsight.triton.budget import OverloadError
from adsight.triton.callers import CALL_BYTES, UPLOAD_STEP_BYTES
from adsight.triton.gate import Gate
from adsight.triton.messages import SERVICE
from adsight.triton.payload import MAX_INLINE_BYTES, MAX_REQUEST_BYTES, PARSING_COPIES, inflated, prepare, too_long
from adsight.triton.status import StatusError
from adsight.triton.transport import Call

STREAM_WINDOW = 8
"""Unanswered requests of one stream; further ones are left unread until there is room."""
MAX_QUESTION_BYTES = CALL_BYTES // 4

_QUESTIONS = {
    "/grpc.health.v1.Health/Check",
    *(SERVICE + name for name in ("ServerLive", "ServerReady", "ServerMetadata")),
    *(SERVICE + name for name in ("ModelReady", "ModelMetadata", "ModelConfig", "ModelStatistics")),
}


@dataclass(frozen=True)
class _Received:
    message: bytearray
    is_compressed: bool
    parsing_bytes: int
    """0 for an ordinary ad."""


class InferenceService:
    def __init__(self, gate: Gate) -> None:
        self._gate, self._admission = gate, gate.admission

    async def handle(self, call: Call) -> None:
        try:
            if call.method == SERVICE + "ModelInfer":
                await self._infer(call)
            elif call.method == SERVICE + "ModelStreamInfer":
                await self._infer_stream(call)
            elif call.method in _QUESTIONS:
                await self._ask(call)
            else:
                reason = "this server offers only inference, health, metadata and statistics"
                raise StatusError(StatusCode.PERMISSION_DENIED, reason)
        except OverloadError as error:
            self._gate.overload_refusals += 1
            raise StatusError(StatusCode.UNAVAILABLE, str(error)) from None

    async def _ask(self, call: Call) -> None:
        is_compressed, length = await call.next_prefix() or (False, 0)
        received = await call.read(length) if length <= MAX_QUESTION_BYTES else None
        question = inflated(received, MAX_QUESTION_BYTES) if received and is_compressed else received
        if question is None:
            raise StatusError(StatusCode.RESOURCE_EXHAUSTED, "the request is too long for this method")
        await call.send(await self._gate.ask(call.method, bytes(question)))

    async def _infer(self, call: Call) -> None:
        self._admission.check_room()
        with ExitStack() as holder:
            if not (received := await self._receive(call, holder, is_streamed=False)):
                raise StatusError(StatusCode.INVALID_ARGUMENT, "the call holds no request")
            answer = await self._score(received, holder, is_streamed=False)
        await call.send(answer)

    async def _infer_stream(self, call: Call) -> None:
        """Each request is admitted and scored as a call of its own would be. The answers keep their order."""
        answers: asyncio.Queue[asyncio.Task[bytes] | None] = asyncio.Queue()
        window, unfinished = asyncio.Semaphore(STREAM_WINDOW), set[asyncio.Task[Any]]()

        def start[Value](coroutine: Coroutine[Any, Any, Value], holder: ExitStack) -> asyncio.Task[Value]:
            unfinished.add(task := asyncio.create_task(coroutine))
            task.add_done_callback(lambda _: holder.close())  # It may be cancelled before it has begun.
            task.add_done_callback(unfinished.discard)
            return task

        async def read_requests() -> None:
            try:
                while await window.acquire():
                    with ExitStack() as held:
                        if not (received := await self._receive(call, held, is_streamed=True)):
                            return
                        holder = held.pop_all()
                    answers.put_nowait(start(self._score_in_stream(received, holder), holder))
            finally:
                answers.put_nowait(None)

        reader = start(read_requests(), ExitStack())
        try:
            while answer := await answers.get():
                await call.send(await asyncio.shield(answer), backlog=STREAM_WINDOW)
                window.release()
            await reader
        finally:
            for task in unfinished:
                task.cancel()
            await asyncio.gather(reader, *unfinished, return_exceptions=True)

    async def _score_in_stream(self, received: _Received, holder: ExitStack) -> bytes:
        answer = ModelStreamInferResponse()
        try:
            scored = await self._score(received, holder, is_streamed=True, reply=answer.infer_response)
            answer.infer_response.ParseFromString(scored)
        except (StatusError, OverloadError) as error:
            answer.error_message = str(error)
        return answer.SerializeToString()

    async def _receive(self, call: Call, holder: ExitStack, is_streamed: bool) -> _Received | None:
        """The call's next request, with a place. None if it has no more."""
        if not (prefix := await call.next_prefix()):
            return None
        is_compressed, length = prefix
        if length > MAX_REQUEST_BYTES:
            raise too_long()
        longest = MAX_REQUEST_BYTES if is_compressed else length
        if is_large := length > MAX_INLINE_BYTES:
            await call.wait_for(UPLOAD_STEP_BYTES)  # A length alone earns no turn.
            await self._admission.make_room_to_upload(longest, holder)
            message = await call.read_admitted(length)
        else:
            message = await call.read(length)
            if is_large := is_compressed and inflated(message, MAX_INLINE_BYTES) is None:
                await self._admission.make_room_to_upload(longest, holder)
        await self._admission.take_place(holder, is_streamed, wait=is_streamed or is_large)
        return _Received(message, is_compressed, PARSING_COPIES * longest * is_large)

    async def _score(
        self, received: _Received, holder: ExitStack, is_streamed: bool, reply: ModelInferResponse | None = None
    ) -> bytes:
        """`reply` is given the request's id, by which a stream's caller tells whose error it reads."""
        work = functools.partial(
            prepare, received.message, received.is_compressed, lambda: self._gate.ticket(holder), self._gate.part_ads
        )
        with ExitStack() as parsing:
            await self._admission.make_room_in_the_gate(received.parsing_bytes, parsing)
            request = await self._gate.parse(work, is_large=received.parsing_bytes > 0)
        if reply is not None:
            reply.id = request.id
        return await self._gate.infer(request, holder, is_streamed)
