"""An ad's bytes from any location."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO

from adsight.errors import ErrorCode, ScoringError
from adsight.sources import remote, shards
from adsight.sources.limits import read_within_limit
from adsight.sources.locations import protocol_of, split_member


@dataclass(frozen=True)
class Fetched:
    """A file that is read before its turn to be scored, or the error of trying."""

    location: str | None = field(repr=False)
    content: Future[bytes]

    @classmethod
    def now(cls, location: str, read: Callable[[], bytes]) -> "Fetched":
        try:
            (content := Future[bytes]()).set_result(read())
        except Exception as error:
            return cls.failed(location, error)
        return cls(location, content)

    @classmethod
    def failed(cls, location: str | None, error: Exception) -> "Fetched":
        (content := Future[bytes]()).set_exception(_unreadable(error))
        return cls(location, content)


def read_file(location: str) -> bytes:
    """Raises `ScoringError` if it cannot be read or is too large."""
    with _as_unreadable():
        if member := split_member(location):
            return shards.read_member(*member)
        if protocol_of(location):
            return remote.download(location)
        with open(location, "rb") as file:
            return read_within_limit(file, os.fstat(file.fileno()).st_size)


def read_open_file(file: IO[bytes]) -> bytes:
    """From its start, if it can go back: a buffer that was just saved to stands at its end."""
    with _as_unreadable():
        with suppress(AttributeError, OSError):
            file.seek(0)
        return read_within_limit(file)


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each bucket's library and each compression has its own types.
        raise _unreadable(error) from None  # The error itself may quote a signed URL.


def _unreadable(error: Exception) -> ScoringError:
    if isinstance(error, ScoringError):
        return ScoringError(error.code, error.message)  # Without the traceback, which holds what was read.
    return ScoringError(ErrorCode.UNREADABLE_FILE, f"cannot read the file: {remote.reason(error)}")
