"""Writes a file or a folder whole or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from adsight.errors import WriteError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PARTIAL = ".partial-"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields where to write a file or make a folder, which replaces `path` only if the block succeeds.

    A symbolic link is followed, and a replaced file keeps its permissions.
    """
    with write_errors_naming(path):
        if path.is_char_device() or path.is_fifo():  # Such as /dev/stdout, which a rename would destroy.
            yield path
            return
        target = path.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=_PARTIAL) as folder:
            yield (partial := Path(folder, path.name or target.name))
            if target.is_file():
                with partial.open("rb") as written:
                    os.fsync(written.fileno())  # Or a power cut could lose both versions.
                shutil.copymode(target, partial)
            partial.replace(target)


@contextmanager
def write_errors_naming(path: Path) -> Iterator[None]:
    """Names `path` in an error that would name no file, as a full disk's does, or a partial one."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM or _PARTIAL in str(error.filename):
            raise WriteError(error.errno, error.strerror, os.fspath(path)) from error
        raise
