"""A scorer travels to another process as its settings."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

_opened: dict[Hashable, Any] = {}
_locks: dict[int, threading.Lock] = {}  # By process, since a fork may copy one that is held.


def shared_in_process[Opened](open_it: Callable[..., Opened], *settings: Hashable) -> Opened:
    """Pools and Ray unpickle a scorer for every task, so equal ones are opened once and last as long as the process."""
    process = os.getpid()
    with _locks.setdefault(process, threading.Lock()):
        if (key := (process, open_it, settings)) not in _opened:
            _opened[key] = open_it(*settings)
        return _opened[key]


def is_shared(scorer: object) -> bool:
    return any(scorer is each for each in [*_opened.values()])
