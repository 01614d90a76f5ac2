"""Tells a server that is busy from one that is stuck."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# Longer than a full batch of the largest images takes, and short enough for a client to retry within its deadline.
STALL_S = 45


class Progress:
    """Only the gate's loop writes, and `_since` before `_waiting`, so other threads can ask without a lock."""

    def __init__(self) -> None:
        self._waiting = 0
        self._since = time.monotonic()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Wraps one call to Triton."""
        if not self._waiting:
            self._since = time.monotonic()
        self._waiting += 1
        try:
            yield
        finally:
            self._since = time.monotonic()
            self._waiting -= 1

    def has_stalled(self) -> bool:
        """Calls are waiting, and none has been answered for `STALL_S`."""
        return self._waiting > 0 and time.monotonic() - self._since > STALL_S
