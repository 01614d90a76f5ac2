"""Writes a fitted head into a slot of a bundle's ssat graph (see `adsight.networks.fitted`)."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from adsight.bundle import NORMS_FILE, Bundle, seal_bundle
from adsight.runtimes.precision import STORED_SUFFIX
from adsight_training.fitting.head import Head
from adsight_training.fitting.validation import Validation


def write_fitted(
    source: Bundle, folder: Path, name: str, head: Head, validation: Validation, noise: float, evidence: dict[str, Any]
) -> Bundle:
    """A score of the same name is replaced."""
    shutil.copytree(source.folder, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    folder.chmod(0o755)  # The source may be read-only.
    names = tuple(dict.fromkeys([*source.fitted, name]))
    graph = onnx.load(folder / "ssat.onnx")
    tensors = {tensor.name: tensor for tensor in graph.graph.initializer}
    for field, values in _slot(head, validation).items():
        tensor = tensors[f"fitted.{field}{STORED_SUFFIX}"]
        slots = numpy_helper.to_array(tensor).copy()
        slots[names.index(name)] = values
        tensor.CopyFrom(numpy_helper.from_array(slots, tensor.name))
    onnx.save(graph, folder / "ssat.onnx")
    if (folder / NORMS_FILE).exists():
        norms = json.loads((folder / NORMS_FILE).read_bytes())  # As plain JSON, so that no key is lost.
        norms["noise"][name] = noise
        (folder / NORMS_FILE).write_text(json.dumps(norms, allow_nan=False) + "\n")
    bundle = seal_bundle(folder, source.preset, source.shapes, source.percentiles, names)
    bundle.record_evidence(source.evidence() | {name: evidence})
    return bundle


def _slot(head: Head, validation: Validation) -> dict[str, Any]:
    exponent = np.round(np.log2(np.abs(validation.predicted).mean()))
    unit, (low, high) = 2.0**exponent, validation.misses
    if head.is_rate:
        terms = {"weight": head.weight, "bias": head.bias - np.log(unit), "stretch": (1, low, high), "shift": 0}
    else:
        terms = {
            "weight": head.weight / unit,
            "bias": head.bias / unit,
            "stretch": 1,
            "shift": (0, low / unit, high / unit),
        }
    return {**terms, "is_rate": head.is_rate, "exponent": exponent}
