"""A gRPC server on h2 whose handlers decide when a request's bytes may come.

grpcio shows a message only once it holds all of it, so it can bound neither the memory of large calls nor the wait
behind silent ones. Here a handler sees the length first, and HTTP/2's flow control holds the rest back at the caller.
"""

import asyncio
import contextlib
import logging
import socket
import struct
import urllib.parse
from collections.abc import Awaitable, Callable
from typing import cast

import h2.config
import h2.connection
import h2.events
import h2.exceptions
from grpc import StatusCode
from h2.settings import SettingCodes, Settings
from hyperframe.frame import GoAwayFrame

from adsight.triton import callers
from adsight.triton.listener import Listener
from adsight.triton.status import StatusError

WINDOW_BYTES = 256 * 2**10
"""What a call may send unasked: enough for most ads."""
GOAWAY_GRACE_S = 5

_LARGEST = 2**31 - 1  # Of both a window and a stream's id.
_FRAME_BYTES = 64 * 2**10
_PREFIX = struct.Struct(">?I")
_HEADERS = [(b":status", b"200"), (b"content-type", b"application/grpc"), (b"grpc-accept-encoding", b"gzip,deflate")]
_SECONDS = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}

log = logging.getLogger(__name__)


class Call:
    """One RPC. Its handler is cancelled when the caller leaves or its deadline passes."""

    def __init__(self, connection: "Connection", stream_id: int, headers: dict[bytes, bytes]) -> None:
        self.method = headers.get(b":path", b"").decode(errors="replace")
        self.awaits_caller = False
        self._connection, self._id = connection, stream_id
        self._buffer = bytearray()
        self._allowed = WINDOW_BYTES  # What the buffer may grow to before the caller has to be told more.
        self._admitted = self._unsent = 0
        self._has_all = self._has_answered = self._is_over = False
        self._changed = asyncio.Event()
        self.task = asyncio.create_task(self._run())
        timeout = headers.get(b"grpc-timeout", b"")[:9]
        self._deadline = None
        if timeout[:-1].isdigit() and timeout[-1:] in _SECONDS:
            self._deadline = asyncio.get_running_loop().call_later(
                int(timeout[:-1]) * _SECONDS[timeout[-1:]], self.end, StatusCode.DEADLINE_EXCEEDED, "Deadline Exceeded"
            )

    async def next_prefix(self) -> tuple[bool, int] | None:
        """Whether the next message is compressed, and its length. None once the caller has sent its last."""
        while not (self._buffer or self._has_all):
            self._allow(_PREFIX.size)
            await self._hear_from_caller()
        return _PREFIX.unpack(await self.read(_PREFIX.size)) if self._buffer else None

    async def wait_for(self, length: int) -> None:
        self._allow(length)
        while len(self._buffer) < length:
            if self._has_all:
                raise StatusError(StatusCode.INVALID_ARGUMENT, "the request ends within a message")
            await self._hear_from_caller()

    async def read(self, length: int) -> bytearray:
        await self.wait_for(length)
        if length < len(self._buffer) / 2:  # The shorter part is the one that is copied.
            taken = self._buffer[:length]
            del self._buffer[:length]
        else:
            taken, self._buffer = self._buffer, self._buffer[length:]
            del taken[length:]
        self._allowed -= length
        self._admitted = 0
        self.weigh()
        return taken

    async def read_admitted(self, length: int) -> bytearray:
        """For a message that the handler has found room for."""
        self._admitted = length
        self._allow(length)
        try:
            while len(self._buffer) < length:
                async with asyncio.timeout(callers.UPLOAD_STEP_S):
                    await self.wait_for(min(length, len(self._buffer) + callers.UPLOAD_STEP_BYTES))
        except TimeoutError:
            raise StatusError(StatusCode.UNAVAILABLE, callers.STALLED) from None
        return await self.read(length)

    async def send(self, message: bytes, backlog: int = 0) -> None:
        """`backlog` is how many more like it the handler may hold meanwhile."""
        connection, http2 = self._connection, self._connection.http2
        if self._is_over:
            return
        if not self._has_answered:
            http2.send_headers(self._id, _HEADERS)
            self._has_answered = True
        rest = memoryview(_PREFIX.pack(False, len(message)) + message)
        while rest and not self._is_over:
            room = min(http2.local_flow_control_window(self._id), http2.max_outbound_frame_size)
            if room > 0 and connection.is_writable:
                http2.send_data(self._id, rest[:room].tobytes())
                rest = rest[room:]
                connection.flush_soon()
            else:
                self._unsent = len(message) * (2 + backlog)
                self.weigh()
                await self._hear_from_caller()
        self._unsent = 0

    def end(self, code: StatusCode = StatusCode.OK, details: str = "") -> None:
        if self._is_over:
            return
        trailers = [(b"grpc-status", b"%d" % code.value[0])]
        if details:
            trailers.append((b"grpc-message", urllib.parse.quote(details[:2000], " ',:;/()[]").encode()))
        with contextlib.suppress(h2.exceptions.ProtocolError):  # The caller's reset may be among the unread events.
            http2 = self._connection.http2
            http2.send_headers(self._id, trailers if self._has_answered else _HEADERS + trailers, end_stream=True)
            if not self._has_all:
                http2.reset_stream(self._id)
        self._connection.flush_soon()
        self.drop()

    def turn_away(self, reason: str) -> None:
        self.end(StatusCode.UNAVAILABLE, reason)

    def drop(self) -> None:
        """Forgets the call without a word to the caller."""
        if not self._is_over:
            self._is_over = True
            self._buffer = bytearray()
            if self._deadline:
                self._deadline.cancel()
            self._connection.forget(self._id)
            self.task.cancel()

    def receive(self, data: bytes, padding: int = 0, is_last: bool = False) -> None:
        self._buffer += data
        self._allowed -= padding
        self._has_all |= is_last
        self.wake()
        self.weigh()

    def wake(self) -> None:
        self._changed.set()

    def weigh(self) -> None:
        if not self._is_over:
            self._connection.server.holdings.weigh(self, max(0, len(self._buffer) - self._admitted) + self._unsent)

    def _allow(self, length: int) -> None:
        if length > self._allowed and not (self._has_all or self._is_over):
            self._connection.http2.increment_flow_control_window(length + WINDOW_BYTES - self._allowed, self._id)
            self._allowed = length + WINDOW_BYTES
            self._connection.flush_soon()

    async def _hear_from_caller(self) -> None:
        self._changed.clear()
        self.awaits_caller = True
        try:
            await self._changed.wait()
        finally:
            self.awaits_caller = False

    async def _run(self) -> None:
        try:
            await self._connection.server.handle(self)
            self.end()
        except StatusError as error:
            self.end(error.code, error.details)
        except Exception:
            log.exception("the gate failed on a call")
            self.end(StatusCode.INTERNAL, "the server failed; its log has the traceback")


class Connection(asyncio.BufferedProtocol):
    def __init__(self, server: "GrpcServer") -> None:
        self.server = server
        self.calls: dict[int, Call] = {}
        self.is_writable = True
        self.http2 = h2.connection.H2Connection(
            h2.config.H2Configuration(
                client_side=False,
                validate_inbound_headers=False,
                normalize_inbound_headers=False,
                validate_outbound_headers=False,
                normalize_outbound_headers=False,
            )
        )
        settings = {SettingCodes.INITIAL_WINDOW_SIZE: WINDOW_BYTES, SettingCodes.MAX_FRAME_SIZE: _FRAME_BYTES}
        self.http2.local_settings = Settings(client=False, initial_values=settings)
        self.http2.max_inbound_frame_size = _FRAME_BYTES
        self._loop = asyncio.get_running_loop()
        self._will_flush = self._is_retired = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.http2.initiate_connection()
        self._open_window()
        self._timer = self._loop.call_later(callers.CONNECTION_AGE_S, self.retire)
        self.server.adopt(self)

    def get_buffer(self, size_hint: int) -> memoryview:
        return self.server.read_buffer

    def buffer_updated(self, length: int) -> None:
        try:
            events = self.http2.receive_data(self.server.read_buffer[:length])
        except h2.exceptions.ProtocolError:
            return self.close()
        for event in events:
            self._on_event(event)
        if self.http2.inbound_flow_control_window < _LARGEST / 2:
            self._open_window()
        return self._flush()

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        self.server.connections.pop(self, None)
        for call in [*self.calls.values()]:
            call.drop()

    def pause_writing(self) -> None:
        self.is_writable = False
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self.is_writable = True
        self._transport.resume_reading()
        self._wake_all()

    def flush_soon(self) -> None:
        """An answer's headers, message and status leave in one packet."""
        if not self._will_flush:
            self._will_flush = True
            self._loop.call_soon(self._flush)

    def forget(self, stream_id: int) -> None:
        self.server.holdings.forget(self.calls.pop(stream_id))

    def retire(self) -> None:
        """Asks the caller to start further calls on a new connection. h2's own GOAWAY would end the open ones."""
        if not (self._is_retired or self._transport.is_closing()):
            self._is_retired = True
            self._flush()
            self._transport.write(GoAwayFrame(last_stream_id=_LARGEST).serialize())
            self._timer.cancel()
            self._timer = self._loop.call_later(GOAWAY_GRACE_S, self._close_if_idle)

    def close(self) -> None:
        self._flush()
        self._transport.abort()
        self.connection_lost(None)

    def _close_if_idle(self) -> None:
        if self.calls or self._transport.get_write_buffer_size():
            self._timer = self._loop.call_later(GOAWAY_GRACE_S, self._close_if_idle)
        else:
            self._transport.close()

    def _on_event(self, event: h2.events.Event) -> None:
        call = self.calls.get(getattr(event, "stream_id", 0))
        match event:
            case h2.events.RequestReceived():
                self.calls[event.stream_id] = call = Call(self, event.stream_id, dict(event.headers))
                self.server.start(call)
            case h2.events.DataReceived() if call:
                call.receive(event.data, event.flow_controlled_length - len(event.data))
            case h2.events.StreamEnded() if call:
                call.receive(b"", is_last=True)
            case h2.events.StreamReset() if call:
                call.drop()
            case h2.events.WindowUpdated() if call:
                call.wake()
            case h2.events.WindowUpdated(stream_id=0) | h2.events.RemoteSettingsChanged():
                self._wake_all()
            case h2.events.ConnectionTerminated():
                self.close()

    def _open_window(self) -> None:
        """Each call has a window of its own, so the connection's need hold nothing back."""
        self.http2.increment_flow_control_window(_LARGEST - self.http2.inbound_flow_control_window)
        self.flush_soon()

    def _wake_all(self) -> None:
        for call in self.calls.values():
            call.wake()

    def _flush(self) -> None:
        self._will_flush = False
        if (data := self.http2.data_to_send()) and not self._transport.is_closing():
            self._transport.write(data)


class GrpcServer:
    def __init__(
        self, listener: Listener, handle: Callable[[Call], Awaitable[None]], holdings: callers.Holdings
    ) -> None:
        self._listener, self.handle, self.holdings = listener, handle, holdings
        self.read_buffer = memoryview(bytearray(2 * WINDOW_BYTES))  # h2 empties it before the next read.
        self.connections: dict[Connection, None] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def listen(self) -> None:
        host, port, tls = self._listener.host, self._listener.port, self._listener.tls_context("h2")
        self._server = await asyncio.get_running_loop().create_server(
            lambda: Connection(self), host, port, ssl=tls, backlog=1024
        )

    async def stop(self, grace_s: float) -> None:
        self._server.close()
        for connection in self.connections:
            connection.retire()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=grace_s)
        for connection in [*self.connections]:
            for call in [*connection.calls.values()]:
                call.turn_away(callers.STOPPING)
            connection.close()

    async def wait_for_handlers(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def adopt(self, connection: Connection) -> None:
        if len(self.connections) >= callers.MAX_CONNECTIONS:
            min(self.connections, key=lambda each: not all(call.awaits_caller for call in each.calls.values())).close()
        self.connections[connection] = None

    def start(self, call: Call) -> None:
        self._tasks.add(call.task)
        call.task.add_done_callback(self._tasks.discard)
        call.weigh()
        if not self._server.is_serving():
            call.turn_away(callers.STOPPING)
