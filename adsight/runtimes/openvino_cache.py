"""Keeps graphs that OpenVINO has compiled in the user's cache folder, which is safe to delete."""

import contextlib
import hashlib
import io
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from adsight.runtimes.derivation import derivation_hash

_LOCK = threading.Lock()


def compile_cached(core: Any, read_model: Callable[[], Any], options: dict[str, Any], graph_key: str) -> Any:
    """`graph_key` must tell apart every stored graph and precision; `read_model` is called only on a miss."""
    processor = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    identity = repr((graph_key, options, processor, core.get_versions("CPU")["CPU"].build_number))
    path = user_cache_path("adsight") / hashlib.sha256((identity + derivation_hash()).encode()).hexdigest()[:32]
    if blob := _read(path):
        return core.import_model(blob, "CPU", options)
    # One at a time, and the imported copy is what runs, so that a first start behaves like every later one.
    with _LOCK:
        core.compile_model(read_model(), "CPU", options).export_model(exported := io.BytesIO())
        _write(path, blob := exported.getvalue())
        return core.import_model(blob, "CPU", options)


def _read(path: Path) -> bytes | None:
    with contextlib.suppress(OSError), path.open("rb") as file:
        digest, blob = file.read(32), file.read()
        if hashlib.sha256(blob).digest() == digest:
            return blob
    return None


def _write(path: Path, blob: bytes) -> None:
    with contextlib.suppress(OSError):  # A read-only home costs time, and nothing else.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            partial = Path(folder, "blob")
            partial.write_bytes(hashlib.sha256(blob).digest() + blob)
            partial.replace(path)
