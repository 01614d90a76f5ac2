"""Runs a graph on OpenVINO. Each ad runs alone, in its caller's thread, on a copy of the graph that nothing else uses.

OpenVINO's own streams would share the weights, but a transformer that is shared that way now and then gives wrong
numbers, for an unknown reason.
"""

import functools
import io
import math
import os
import queue
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from adsight.ensemble import Step, Tensors
from adsight.runtimes.cache import cached_bytes, derivation_hash
from adsight.settings import Settings
from adsight.steps.base import Forward
from adsight.system import malloc

# `import openvino` loads its model converter, which sends telemetry. A None entry makes that import fail quietly.
_CONVERTER = "openvino.tools.ovc"
sys.modules.setdefault(_CONVERTER, None)  # type: ignore[arg-type]
import openvino  # noqa: E402

if sys.modules[_CONVERTER] is None:
    del sys.modules[_CONVERTER]
# The bindings set up their link to numpy on first use, and deadlock if two threads do that at once.
_ = openvino.Tensor(np.zeros(1, np.float32)).data

# For all the copies of one graph. With more cores than that allows copies, each copy gets several cores.
MAX_WEIGHT_BYTES = 800 * 2**20
_OPTIONS = {
    "NUM_STREAMS": 1,
    # Left alone, OpenVINO picks bfloat16 where it can, and scores would differ between processors.
    "INFERENCE_PRECISION_HINT": "f32",
    # The inputs of int8 matrices get a scale for this many channels of each token. 32 is a quarter slower.
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": 64,
    # Pinned threads of different steps would queue for the same core.
    "ENABLE_CPU_PINNING": False,
}
_LOCK = threading.Lock()  # Held to compile, and across a fork.
_LOADED: weakref.WeakSet["_Copies"] = weakref.WeakSet()


def load(derive: Callable[[], bytes], source_hash: str, step: Step, settings: Settings) -> Forward:
    def compile_graph() -> bytes:
        with _LOCK:
            model = (core := openvino.Core()).read_model(_for_this_processor(derive()))
            model.reshape({tensor.name: [1, *tensor.shape] for tensor in step.inputs})
            core.compile_model(model, "CPU", _OPTIONS | {"INFERENCE_NUM_THREADS": 1}).export_model(out := io.BytesIO())
            del core, model
        return out.getvalue()

    with _LOCK:
        key = repr((source_hash, step.name, settings.precision, derivation_hash(), _OPTIONS, _platform()))
    # Even a first start runs the imported graph, so that it behaves like every later one.
    compiled = cached_bytes(key, compile_graph)
    count, threads = plan_copies(settings.thread_count, len(compiled))

    def new_request() -> Any:
        options = _OPTIONS | {"INFERENCE_NUM_THREADS": threads}
        model = openvino.Core().import_model(openvino.Tensor(compiled, shared_memory=True), "CPU", options)
        malloc.return_free_memory()
        return model.create_infer_request()

    return _Copies(step, new_request, count)


def plan_copies(cores: int, weight_bytes: int) -> tuple[int, int]:
    """How many copies of a graph may run at once, and on how many threads each."""
    threads = math.ceil(cores / max(2, MAX_WEIGHT_BYTES // weight_bytes))
    return math.ceil(cores / threads), threads


class _Copies:
    """Loads one copy at once, and the others when ads find every copy busy."""

    def __init__(self, step: Step, new_request: Callable[[], Any], count: int) -> None:
        self._step, self._new_request, self._count = step, new_request, count
        self.reset()
        with _LOCK:
            _LOADED.add(self)
        self._with_copy(lambda _: None)

    def __call__(self, tensors: Tensors) -> Tensors:
        inputs = [tensors[tensor.name] for tensor in self._step.inputs]
        outputs = self._with_copy(lambda request: request.infer(inputs))
        return {tensor.name: outputs[index] for index, tensor in enumerate(self._step.outputs)}

    def _with_copy(self, use: Callable[[Any], Any]) -> Any:
        # In a list, so that the queue holds the only reference once the copy is back.
        held = [self._idle.get()]
        try:
            held[0] = held[0] or self._new_request()
            return use(held[0])
        finally:
            self._idle.put(held.pop())

    def unload(self) -> None:
        """Waits for the ads that are running, and keeps others waiting until `reopen`."""
        for _ in range(self._count):
            self._idle.get()

    def reopen(self) -> None:
        for _ in range(self._count):
            self._idle.put(None)

    def reset(self) -> None:
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        self.reopen()


def _for_this_processor(graph: bytes) -> bytes:
    from adsight.runtimes.avx2 import products_as_convolutions  # A cached graph spares the import of onnx.

    return products_as_convolutions(graph) if _has_only_avx2() else graph


def _has_only_avx2() -> bool:
    """OpenVINO does not say whether there is VNNI."""
    flags = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    return "avx2" in flags and "avx512" not in flags and "vnni" not in flags


@functools.cache
def _platform() -> list[Any]:
    core = openvino.Core()
    processor = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    return [*processor, _has_only_avx2(), openvino.get_version()]


def _before_fork() -> None:
    """OpenVINO keeps its threads for as long as any graph is loaded, and a child would wait on them for ever."""
    _LOCK.acquire()
    for copies in _LOADED:
        copies.unload()


def _after_fork(resume: Callable[[_Copies], None]) -> None:
    for copies in _LOADED:
        resume(copies)
    _LOCK.release()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _after_fork(_Copies.reopen),
    after_in_child=lambda: _after_fork(_Copies.reset),  # A thread that is gone may have held a queue's lock.
)
