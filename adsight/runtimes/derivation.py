"""Stands before the code that derives graphs, so that a cached graph spares the import of onnx."""

import hashlib
from pathlib import Path

from adsight.bundle import Bundle
from adsight.ensemble import Step
from adsight.settings import Settings


def derivation_hash() -> str:
    """Changes with that code."""
    sources = (Path(__file__).with_name(name).read_bytes() for name in ("precision.py", "half_precision.py"))
    return hashlib.sha256(b"".join(sources)).hexdigest()


def derived_graph(bundle: Bundle, step: Step, settings: Settings) -> bytes:
    from adsight.runtimes.precision import derive_graph

    return derive_graph(bundle.graph_path(step.name), settings.precision)
