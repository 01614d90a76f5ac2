"""Runs a graph on OpenVINO, each ad alone on one core."""

import itertools
import sys
import threading
from typing import Any

from adsight.bundle import Bundle
from adsight.ensemble import Step, Tensors
from adsight.runtimes.derivation import derived_graph
from adsight.runtimes.openvino_cache import compile_cached
from adsight.settings import Settings
from adsight.steps.base import Forward

_IMPORT_LOCK = threading.Lock()
_FIRST_CALL_LOCK = threading.Lock()


def load(bundle: Bundle, step: Step, settings: Settings) -> Forward:
    core = _openvino_core()

    def read_model() -> Any:
        model = core.read_model(derived_graph(bundle, step, settings))
        model.reshape({tensor.name: [1, *tensor.shape] for tensor in step.inputs})
        return model

    # Shared between threads, the tower's graph now and then gave wrong numbers, so each thread loads its own.
    copy_per_thread = (bundle.preset, step.name) == ("large", "saliency")
    streams = 1 if copy_per_thread else settings.thread_count
    options = {
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": streams,
        # Left alone, OpenVINO picks bfloat16 where it can, and scores would differ between processors.
        "INFERENCE_PRECISION_HINT": "f32",
        # The inputs of int8 matrices get a scale for this many channels of each token. 32 is a quarter slower.
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 64,
        # Pinned threads of different steps would queue for the same core.
        "ENABLE_CPU_PINNING": False,
    }
    graph_key = f"{bundle.content_hash} {step.name} {settings.precision}"
    copy_count = settings.thread_count if copy_per_thread else 1
    copies = itertools.cycle([compile_cached(core, read_model, options, graph_key) for _ in range(copy_count)])
    per_thread = threading.local()

    def run(tensors: Tensors) -> Tensors:
        inputs = [tensors[tensor.name] for tensor in step.inputs]
        if hasattr(per_thread, "request"):
            outputs = per_thread.request.infer(inputs)
        else:
            # Two threads that made their first call at once have deadlocked in OpenVINO's Python bindings.
            with _FIRST_CALL_LOCK:
                per_thread.request = next(copies).create_infer_request()
                outputs = per_thread.request.infer(inputs)
        return {tensor.name: outputs[index] for index, tensor in enumerate(step.outputs)}

    return run


def _openvino_core() -> Any:
    # `import openvino` loads its model converter, which sends telemetry. A None entry makes that import fail quietly.
    converter = "openvino.tools.ovc"
    with _IMPORT_LOCK:
        sys.modules.setdefault(converter, None)  # type: ignore[arg-type]
        import openvino

        if sys.modules[converter] is None:
            del sys.modules[converter]
    return openvino.Core()
