"""Runs a step's graph in the chosen runtime. Each has a module, which is imported only when it is used."""

import importlib.util
from collections.abc import Callable

from adsight.bundle import Bundle
from adsight.ensemble import Step
from adsight.errors import AdsightError
from adsight.settings import Settings
from adsight.steps.base import Forward


def load_graph(bundle: Bundle, step: Step, settings: Settings) -> Forward:
    require_runtime(settings)
    if settings.runs_batches:
        return importlib.import_module(f"{__name__}.pytorch").load(bundle, step, settings)

    def derive() -> bytes:
        from adsight.runtimes.precision import derive_graph  # A cached graph spares the import of onnx.

        return derive_graph(bundle.graph_path(step.name), settings.precision)

    # By the graph's own hash, since a fitted bundle shares its costliest graphs with the one that it came from.
    return load_derived(derive, bundle.graph_hash(step.name), step, settings)


def load_derived(derive: Callable[[], bytes], source_hash: str, step: Step, settings: Settings) -> Forward:
    """Runs the ONNX graph that `derive` makes from a source, which a runtime may remember by its hash."""
    return importlib.import_module(f"{__name__}.{settings.runtime}").load(derive, source_hash, step, settings)


def require_runtime(settings: Settings) -> None:
    """No runtime ever stands in for one that is missing."""
    extras = dict.fromkeys(("torch", "timm", "transformers", "ultralytics"), "gpu") if settings.runs_batches else {}
    if settings.runtime == "torch-tensorrt":
        extras = dict.fromkeys([*extras, "torch_tensorrt"], "gpu,torch-tensorrt")
    for module, extra in extras.items():
        if not importlib.util.find_spec(module):
            raise AdsightError(
                f'the {settings.runtime} runtime needs {module}; run `pip install ".[{extra}]"` in a clone of adsight'
            )
    if settings.on_gpu and not importlib.import_module("torch").cuda.is_available():
        raise AdsightError(f"the {settings.runtime} runtime needs an NVIDIA GPU, and PyTorch sees none")
