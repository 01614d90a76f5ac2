"""Where Parquet files are kept: on a disk or in a bucket. In both, a file appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

from adsight.errors import AdsightError
from adsight.sources import remote
from adsight.system.files import atomic_write
from adsight_client.resuming import lock_or_refuse


class Disk:
    def names_in(self, folder: str) -> list[str]:
        return sorted(os.listdir(folder))

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def version(self, path: str) -> object:
        """Changes when the file does. None if there is no such file."""
        return os.stat(path).st_mtime_ns if os.path.isfile(path) else None

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    def writing(self, path: str) -> AbstractContextManager[Path]:
        return atomic_write(Path(path))

    def remove(self, path: str) -> None:
        os.remove(path)

    @contextmanager
    def working_in(self, folder: str, name: str) -> Iterator[None]:
        """Makes the folder of parts, keeps other jobs out of it, and removes it if it ends up empty."""
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            lock_or_refuse(descriptor, folder, name)
            for left_by_a_kill in Path(folder).glob(".partial-*"):
                shutil.rmtree(left_by_a_kill)
            try:
                yield
            finally:
                with suppress(OSError):
                    os.rmdir(folder)
        finally:
            os.close(descriptor)


class Bucket:
    def __init__(self, url: str) -> None:
        self._files = remote.filesystem(url)

    def names_in(self, folder: str) -> list[str]:
        return [key for key, _ in remote.list_prefix(f"{folder}/") if key]

    def is_folder(self, path: str) -> bool:
        return bool(self.names_in(path))

    def version(self, path: str) -> object:
        with suppress(FileNotFoundError):
            if (info := self._files.info(path))["type"] == "file":
                return info.get("ETag") or info["generation"]
        return None

    def open(self, path: str) -> IO[bytes]:
        return remote.open_scattered(path)

    @contextmanager
    def writing(self, path: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            yield (partial := Path(folder, "part"))
            self._files.put_file(str(partial), path)

    def remove(self, path: str) -> None:
        self._files.rm_file(path)

    @contextmanager
    def working_in(self, folder: str, name: str) -> Iterator[None]:
        """A bucket has no lock. This finds out before any scoring whether it can be written."""
        self._files.pipe_file(probe := f"{folder}/.writable", b"")
        self.remove(probe)
        yield


@contextmanager
def errors_naming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each bucket's library has its own types.
        if isinstance(error, AdsightError) and not isinstance(error, OSError):
            raise
        raise AdsightError(f"cannot write {name}: {remote.reason(error)}") from error
