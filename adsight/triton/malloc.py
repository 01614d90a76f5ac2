"""glibc would learn to keep Pillow's 16 MB blocks, and each thread would hold on to the largest picture that it met."""

import ctypes
import platform

_MMAP_THRESHOLD, _TRIM_THRESHOLD = 12 * 2**20, 24 * 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(_MMAP_THRESHOLD), "MALLOC_TRIM_THRESHOLD_": str(_TRIM_THRESHOLD)}
"""For a process that is yet to start."""


def return_large_blocks() -> None:
    """For this process."""
    _set(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD)
    _set(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD)


def keep_files_off_the_heap() -> None:
    """For a client, whose threads' heaps would otherwise creep up through a long job."""
    _set(_M_MMAP_THRESHOLD, 64 * 2**10)


def _set(parameter: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(parameter, value)
