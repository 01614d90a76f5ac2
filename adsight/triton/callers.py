"""What a caller may cost the server while it brings no work, over gRPC or HTTP."""

import asyncio.sslproto
from typing import Protocol

CONNECTION_AGE_S = 30
"""A client looks for new replicas only when a connection ends. Calls in flight still finish."""
MAX_CONNECTIONS = 1024
"""On each port."""
# What calls may hold that no handler has admitted. Past this, those that have been silent longest are ended.
MAX_HELD_BYTES = 32 * 2**20
CALL_BYTES = 16 * 2**10
# An admitted upload keeps others waiting, so it must bring this much in this time.
UPLOAD_STEP_BYTES, UPLOAD_STEP_S = 64 * 2**10, 10

STALLED = "the upload has stalled; try again"
STOPPING = "the server is stopping; try again"

# Each TLS connection, however idle, would keep a buffer of 256 KB.
asyncio.sslproto.SSLProtocol.max_size = 32 * 2**10


class Holder(Protocol):
    awaits_caller: bool

    def turn_away(self, reason: str) -> None:
        """Ends the call as `unavailable`."""


class Holdings:
    def __init__(self) -> None:
        self._calls: dict[Holder, int] = {}  # The bytes that each holds, the longest silent first.
        self._held_bytes = 0

    def weigh(self, call: Holder, held_bytes: int) -> None:
        self.forget(call)
        self._calls[call] = CALL_BYTES + held_bytes
        self._held_bytes += self._calls[call]
        while self._held_bytes > MAX_HELD_BYTES:
            silent = next((each for each in self._calls if each.awaits_caller), next(reversed(self._calls)))
            self.forget(silent)
            silent.turn_away("the server holds too many unfinished calls; try again")

    def forget(self, call: Holder) -> None:
        self._held_bytes -= self._calls.pop(call, 0)
