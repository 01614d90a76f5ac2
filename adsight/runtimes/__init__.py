"""Runs a step's graph in the chosen runtime.

On OpenVINO and ONNX Runtime each ad runs alone on one core, and several ads run side by side, so
that an ad's numbers do not depend on what shares its batch. `adsight.batched` has the others.
"""

import importlib.util
import itertools
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

from adsight.bundle import Bundle
from adsight.ensemble import Step, Tensors
from adsight.errors import AdsightError
from adsight.runtimes.openvino_cache import compile_cached
from adsight.settings import Settings

RunStep: TypeAlias = Callable[[Tensors], Tensors]
"""Takes at least the step's inputs for one ad and returns its outputs. Threads may share it."""

_IMPORT_LOCK = threading.Lock()
_FIRST_CALL_LOCK = threading.Lock()


def load_graph(bundle: Bundle, step: Step, settings: Settings) -> RunStep:
    if settings.runs_batches:
        require_runtime(settings)
        from adsight.runtimes.pytorch import TorchStep

        return TorchStep(bundle, step, settings)
    return (_on_openvino if settings.runtime == "openvino" else _on_onnxruntime)(bundle, step, settings)


def require_runtime(settings: Settings) -> None:
    """No runtime ever stands in for one that is missing."""
    extras = {"torch": "gpu", "timm": "gpu", "ultralytics": "gpu"} if settings.runs_batches else {}
    if settings.runtime == "torch-tensorrt":
        extras = dict.fromkeys([*extras, "torch_tensorrt"], "gpu,torch-tensorrt")
    for module, extra in extras.items():
        if not importlib.util.find_spec(module):
            raise AdsightError(
                f'the {settings.runtime} runtime needs {module}; run `pip install ".[{extra}]"` in a clone of adsight'
            )
    if settings.on_gpu and not importlib.import_module("torch").cuda.is_available():
        raise AdsightError(f"the {settings.runtime} runtime needs an NVIDIA GPU, and PyTorch sees none")


def _derived_graph(bundle: Bundle, step: Step, settings: Settings) -> bytes:
    from adsight.runtimes.precision import derive_graph  # A cached graph, or a server, spares the import of onnx.

    return derive_graph(bundle.graph_path(step.name), settings.precision)


def _on_openvino(bundle: Bundle, step: Step, settings: Settings) -> RunStep:
    core = _openvino_core()

    def read_model() -> Any:
        model = core.read_model(_derived_graph(bundle, step, settings))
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


def _on_onnxruntime(bundle: Bundle, step: Step, settings: Settings) -> RunStep:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    graph = _derived_graph(bundle, step, settings)
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    names = [tensor.name for tensor in step.outputs]

    def run(tensors: Tensors) -> Tensors:
        outputs = session.run(names, {tensor.name: tensors[tensor.name] for tensor in step.inputs})
        return dict(zip(names, outputs, strict=True))

    return run
