"""Runs a graph on ONNX Runtime, each ad alone on one core."""

from collections.abc import Callable

import onnxruntime

from adsight.ensemble import Step, Tensors
from adsight.settings import Settings
from adsight.steps.base import Forward


def load(derive: Callable[[], bytes], _source_hash: str, step: Step, settings: Settings) -> Forward:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return open_session(derive(), step, options)


def open_session(graph: bytes, step: Step, options: onnxruntime.SessionOptions | None = None) -> Forward:
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    names = [tensor.name for tensor in step.outputs]

    def run(tensors: Tensors) -> Tensors:
        outputs = session.run(names, {tensor.name: tensors[tensor.name] for tensor in step.inputs})
        return dict(zip(names, outputs, strict=True))

    return run
