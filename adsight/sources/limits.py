"""No source is read past the size of the largest file that is scored."""

from typing import IO

from adsight.errors import ErrorCode, ScoringError

MAX_FILE_BYTES = 64 * 2**20
_CHUNK_BYTES = 2**20


def check_file_size(byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise ScoringError(ErrorCode.IMAGE_TOO_LARGE, f"the file is over the limit of {MAX_FILE_BYTES // 2**20} MB")


def read_within_limit(file: IO[bytes], stated_size: int = 0) -> bytes:
    """To the end. A pipe states no size, and a shard may state a false one."""
    check_file_size(stated_size)
    chunks, total = [], 0
    while chunk := file.read(max(stated_size - total, _CHUNK_BYTES)):
        chunks.append(chunk)
        check_file_size(total := total + len(chunk))
    return b"".join(chunks)
