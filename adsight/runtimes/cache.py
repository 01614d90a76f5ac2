"""Keeps compiled graphs in the user's cache folder, which is safe to delete.

OpenVINO's own cache has no checksum, and needs the derived graph before it can look for the compiled one.
"""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from adsight.system.files import atomic_write

_DIGEST_BYTES = hashlib.sha256().digest_size


def cached_bytes(key: str, make: Callable[[], bytes]) -> NDArray[np.uint8]:
    """Mapped from the cache where possible, so that processes share them. `make` is called only on a miss."""
    path = user_cache_path("adsight") / hashlib.sha256(key.encode()).hexdigest()[:32]
    if (mapped := _read(path)) is not None:
        return mapped
    made = make()
    with contextlib.suppress(OSError):  # A read-only home costs time, and nothing else.
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as partial, partial.open("wb") as file:
            file.writelines([made, hashlib.sha256(made).digest()])
    return np.frombuffer(bytearray(made), np.uint8) if (mapped := _read(path)) is None else mapped


def derivation_hash() -> str:
    """Changes with the code that derives graphs, which it reads without the slow import of onnx."""
    modules = ("precision", "half_precision", "int8_convolutions", "int8_matrices", "avx2")
    sources = (Path(__file__).with_name(f"{name}.py").read_bytes() for name in modules)
    return hashlib.sha256(b"".join(sources)).hexdigest()


def _read(path: Path) -> NDArray[np.uint8] | None:
    with contextlib.suppress(OSError, ValueError):
        content, digest = np.split(np.memmap(path, np.uint8, "c"), [-_DIGEST_BYTES])
        if hashlib.sha256(content.data).digest() == digest.tobytes():
            return content
    return None
