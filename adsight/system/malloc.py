"""Tells glibc which freed memory to keep for the next ad, and which to give back."""

import ctypes
import platform

import numpy as np

_MMAP_THRESHOLD, _TRIM_THRESHOLD = 12 * 2**20, 24 * 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8

ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(_MMAP_THRESHOLD), "MALLOC_TRIM_THRESHOLD_": str(_TRIM_THRESHOLD)}
"""`return_large_blocks`, for a process that is yet to start."""


def return_large_blocks() -> None:
    """glibc would learn to keep Pillow's 16 MB blocks, and each thread would hold on to its largest picture."""
    _call("mallopt", _M_MMAP_THRESHOLD, _MMAP_THRESHOLD)
    _call("mallopt", _M_TRIM_THRESHOLD, _TRIM_THRESHOLD)


def keep_picture_buffers() -> None:
    """Without changing a setting of the caller's: glibc keeps up to twice the largest block that it has unmapped.

    Otherwise it gives a 1024 px picture's buffers back after each ad, and the page faults cost as much as a WebP.
    """
    np.empty(_MMAP_THRESHOLD, np.uint8)


def keep_one_small_heap() -> None:
    """For a client, whose threads would each have a heap that creeps up through a long job. Files stay off it."""
    _call("mallopt", _M_ARENA_MAX, 1)
    _call("mallopt", _M_MMAP_THRESHOLD, 64 * 2**10)


def return_free_memory() -> None:
    """Compiling a graph leaves hundreds of megabytes free in the middle of the heap."""
    _call("malloc_trim", 0)


def _call(function: str, *arguments: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        getattr(ctypes.CDLL(None), function)(*arguments)
