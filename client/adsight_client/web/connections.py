"""The HTTP port. aiohttp speaks the protocol; this holds its callers to the limits of the gRPC port's."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import cast

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from adsight.triton import callers
from adsight.triton.gate import Gate
from adsight.triton.listener import Listener
from adsight_client.web.errors import error_response, unavailable

# Longer than a proxy keeps an idle connection, so that it never sends on one that is being closed.
IDLE_S = 620
LAST_ANSWERS_S = 1
TURNS_TO_A_HANDLER = 5
"""Of the loop, within which aiohttp hands on a request whose header has come."""

log = logging.getLogger(__name__)
# A caller that speaks no HTTP is told so, and should not fill the log with tracebacks.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


class Connection(web.RequestHandler):
    """Its bytes count among the gate's holdings, except from a request's admission until its answer."""

    def __init__(self, port: "HttpPort", server: web.Server) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(
            server,
            loop=loop,
            logger=log,
            keepalive_timeout=IDLE_S,
            auto_decompress=False,
            read_bufsize=callers.UPLOAD_STEP_BYTES,
        )
        self.awaits_caller = True
        self._port, self._retires_at = port, loop.time() + callers.CONNECTION_AGE_S
        self._held_bytes: int | None = 0
        self._interruption: asyncio.Timeout | None = None
        self._aborting: asyncio.Handle | None = None
        self._reason = ""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._socket = cast(asyncio.Transport, transport)
        self._port.adopt(self)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if data and self._held_bytes is not None:
            self._hold(self._held_bytes + len(data))

    def connection_lost(self, error: BaseException | None) -> None:
        super().connection_lost(error)
        self._port.connections.pop(self, None)
        self.admit()

    def admit(self) -> None:
        """From here on, something else answers for the request's bytes."""
        self._held_bytes = None
        self._port.holdings.forget(self)

    def turn_away(self, reason: str) -> None:
        self._reason = reason
        if self._interruption and not self._interruption.expired():
            self._interruption.reschedule(0)
        elif not (self._interruption or self._aborting):
            self._abort_after(TURNS_TO_A_HANDLER)  # If a request gets there first, its caller is told why.

    def abort(self) -> None:
        self._port.connections.pop(self, None)
        self._socket.abort()

    async def answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self._aborting:
            self._aborting.cancel()
            self._aborting = None
        response = None
        if not self._reason:
            with contextlib.suppress(TimeoutError):
                async with self._working():
                    response = await handler(request)
        if response is None:
            response = error_response(unavailable(self._reason))
        self._reason = ""
        is_read = request.content.is_eof()
        if not is_read or self._port.is_stopping or asyncio.get_running_loop().time() > self._retires_at:
            response.force_close()
        if self.transport:
            # The caller may never take it. However long, it is no reason by itself to end the call.
            self._hold(min(response.content_length or 0, callers.MAX_HELD_BYTES // 2))
            if not is_read:
                self.admit()  # aiohttp reads the rest of the body and drops it.
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                await response.write_eof()
        self._port.holdings.forget(self)
        self._held_bytes = 0 if is_read and self.transport else None
        return response

    @contextlib.asynccontextmanager
    async def _working(self) -> AsyncIterator[None]:
        self.awaits_caller = False
        try:
            async with asyncio.timeout(None) as self._interruption:
                yield
        finally:
            self.awaits_caller, self._interruption = True, None

    def _abort_after(self, turns: int) -> None:
        loop = asyncio.get_running_loop()
        self._aborting = loop.call_soon(self._abort_after, turns - 1) if turns else loop.call_soon(self.abort)

    def _hold(self, held_bytes: int) -> None:
        self._held_bytes = held_bytes
        self._port.holdings.weigh(self, held_bytes)


class HttpPort:
    def __init__(self, listener: Listener, app: web.Application, gate: Gate) -> None:
        self.holdings = gate.admission.holdings
        self.connections: dict[Connection, None] = {}
        self.is_stopping = False
        self._listener, self._app = listener, app
        self._answering: dict[asyncio.Task[None], Connection] = {}
        app.middlewares.insert(0, self._answer)

    async def listen(self) -> None:
        runner = web.AppRunner(self._app, handler_cancellation=True)
        await runner.setup()
        assert self._listener.http_port is not None
        self._server = await asyncio.get_running_loop().create_server(
            lambda: Connection(self, cast(web.Server, runner.server)),
            self._listener.host,
            self._listener.http_port,
            ssl=self._listener.tls_context("http/1.1"),
            backlog=1024,
        )

    async def stop(self, grace_s: float) -> None:
        self.is_stopping = True
        self._server.close()
        if self._answering:
            await asyncio.wait(self._answering, timeout=grace_s)
        for connection in [*self._answering.values()]:
            connection.turn_away(callers.STOPPING)

    async def wait_for_handlers(self) -> None:
        if self._answering:
            await asyncio.wait(self._answering, timeout=LAST_ANSWERS_S)
        for connection in [*self.connections]:
            connection.abort()
        await asyncio.gather(*self._answering, return_exceptions=True)
        await asyncio.sleep(0.01)  # aiohttp's task for each connection ends a few turns of the loop after it.

    def adopt(self, connection: Connection) -> None:
        if len(self.connections) >= callers.MAX_CONNECTIONS:
            min(self.connections, key=lambda each: not each.awaits_caller).abort()
        self.connections[connection] = None

    @web.middleware
    async def _answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        connection, task = cast(Connection, request.protocol), cast(asyncio.Task[None], asyncio.current_task())
        self._answering[task] = connection
        task.add_done_callback(self._answering.pop)
        return await connection.answer(request, _refuse if self.is_stopping else handler)


async def _refuse(_: web.Request) -> web.Response:
    return error_response(unavailable(callers.STOPPING))
