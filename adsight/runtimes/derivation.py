"""Tells caches when the code that derives graphs has changed, without importing that code and onnx with it."""

import hashlib
from pathlib import Path


def derivation_hash() -> str:
    sources = (Path(__file__).with_name(name).read_bytes() for name in ("precision.py", "half_precision.py"))
    return hashlib.sha256(b"".join(sources)).hexdigest()
