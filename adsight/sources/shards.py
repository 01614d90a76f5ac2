"""Reads zip and tar files where they lie, and unpacks nothing."""

import functools
import os
import posixpath
import tarfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Self

from adsight.sources import remote
from adsight.sources.limits import read_within_limit
from adsight.sources.locations import base_name, protocol_of, shard_kind

type Read = Callable[[], bytes]

_TAR_BUFFER_BYTES = 2**16
_LOCK = threading.Lock()  # An open shard has one position.


def members(shard: str) -> Iterator[tuple[str, Read | None]]:
    """Each file's name as stored, and how to read it until the next is taken. A link cannot be read."""
    if shard_kind(shard) == "zip":
        with _open(shard, remote.open_ahead) as file, zipfile.ZipFile(file) as archive:
            entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
            yield from ((_name(each.filename), _from_zip(archive, each)) for each in entries if not each.is_dir())
        return
    with (
        _open(shard, remote.open_stream) as file,
        tarfile.open(fileobj=file, mode="r|*", bufsize=_TAR_BUFFER_BYTES, tarinfo=_WholeHeader) as stream,
    ):
        while entry := stream.next():
            stream.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
            if not entry.isdir():
                yield _name(entry.name), _from_tar(stream, entry) if entry.isfile() else None


def reads_only_whole(shard: str) -> bool:
    """To reach one member of a compressed tar, all before it must be inflated."""
    return shard_kind(shard) == "tar" and not base_name(shard).lower().endswith(".tar")


def read_member(shard: str, name: str) -> bytes:
    if reads_only_whole(shard):
        raise ValueError("a compressed tar can only be read whole; name the shard itself")
    with _LOCK:
        index = _index(shard, None if protocol_of(shard) else os.stat(shard).st_mtime_ns, os.getpid())
        if (read := index.get(_name(name))) is None:
            raise ValueError("the shard has no such member")
        try:
            return read()
        except OSError:  # It may have been replaced in its bucket.
            _index.cache_clear()
            raise


@functools.lru_cache(maxsize=8)
def _index(shard: str, _modified_ns: int | None, _process: int) -> dict[str, Read]:
    """The shard stays open for as long as its index is kept."""
    file = _open(shard, remote.open_scattered)
    if shard_kind(shard) == "zip":
        archive = zipfile.ZipFile(file)
        return {_name(each.filename): _from_zip(archive, each) for each in archive.infolist()}
    tar = tarfile.TarFile(fileobj=file)
    return {_name(each.name): _from_tar(tar, each) for each in tar if each.isfile()}


class _WholeHeader(tarfile.TarInfo):
    """tarfile takes a header that is cut off or damaged for the end, and would lose the later ads without a word."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(f"it is cut off or is not a tar file ({error})") from None


def _open(shard: str, open_remote: Callable[[str], IO[bytes]]) -> IO[bytes]:
    return open_remote(shard) if protocol_of(shard) else open(shard, "rb")


def _name(stored: str) -> str:
    """`tar -c .` stores `./a.png`, and some Windows tools `ads\\a.png`."""
    return posixpath.normpath(stored.replace("\\", "/"))


def _from_zip(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Read:
    def read() -> bytes:
        if entry.flag_bits & 1:
            raise ValueError("it is encrypted")
        with archive.open(entry) as member:
            return read_within_limit(member, entry.file_size)

    return read


def _from_tar(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> Read:
    def read() -> bytes:
        member = archive.extractfile(entry)
        assert member
        return read_within_limit(member, entry.size)

    return read
