"""Tensors in the messages of Triton's gRPC protocol."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tritonclient.grpc.service_pb2 import ModelInferRequest, ModelInferResponse
from tritonclient.utils import triton_to_np_dtype

from adsight.ensemble import ENSEMBLE_NAME, Tensors

SERVICE = "/inference.GRPCInferenceService/"


def request_of(inputs: Tensors, output_names: Sequence[str]) -> ModelInferRequest:
    request = ModelInferRequest(model_name=ENSEMBLE_NAME, outputs=[{"name": name} for name in output_names])
    add_inputs(request, inputs)
    return request


def add_inputs(request: ModelInferRequest, inputs: Tensors) -> None:
    """Not as raw contents, which would cost each file two more copies."""
    for name, values in inputs.items():
        tensor = request.inputs.add(name=name, datatype="BYTES" if values.dtype == object else "FP32")
        tensor.shape.extend(values.shape)
        contents = tensor.contents.bytes_contents if values.dtype == object else tensor.contents.fp32_contents
        contents.extend(values.ravel().tolist())


def inputs_of(request: ModelInferRequest) -> Tensors:
    """In either of the protocol's two forms. Raises `ValueError` for a tensor that the ensemble could not take."""
    inputs = {}
    for place, tensor in enumerate(request.inputs):
        if tensor.datatype not in ("BYTES", "FP32") or min(tensor.shape, default=-1) < 0:
            raise ValueError(tensor.name)
        if place < len(request.raw_input_contents):
            inputs[tensor.name] = _array(tensor, request.raw_input_contents[place])
        elif tensor.datatype == "BYTES":
            inputs[tensor.name] = np.array(tensor.contents.bytes_contents[:], object).reshape(tensor.shape)
        else:
            inputs[tensor.name] = np.array(tensor.contents.fp32_contents, np.float32).reshape(tensor.shape)
    return inputs


def outputs_of(answer: bytes) -> Tensors:
    response = ModelInferResponse.FromString(answer)
    pairs = zip(response.outputs, response.raw_output_contents, strict=True)
    return {tensor.name: _array(tensor, raw) for tensor, raw in pairs}


def joined_answers(answers: Sequence[bytes]) -> bytes:
    """The answers to consecutive parts of a request, as the answer to the whole."""
    whole, *rest = responses = [ModelInferResponse.FromString(answer) for answer in answers]
    raws = [dict(zip((t.name for t in each.outputs), each.raw_output_contents, strict=True)) for each in responses]
    for place, tensor in enumerate(whole.outputs):
        tensor.shape[0] += sum(each.outputs[0].shape[0] for each in rest)
        whole.raw_output_contents[place] = b"".join(raw[tensor.name] for raw in raws)
    return whole.SerializeToString()


def raw_elements(raw: bytes) -> Iterator[bytes]:
    """Of a BYTES tensor, in which each follows its length. Raises `ValueError` if the last is cut short."""
    at = 0
    while at < len(raw):
        start, at = at + 4, at + 4 + int.from_bytes(raw[at : at + 4], "little")
        if at > len(raw):
            raise ValueError(at)
        yield raw[start:at]


def _array(tensor: Any, raw: bytes) -> NDArray[Any]:
    if tensor.datatype == "BYTES":
        return np.array([*raw_elements(raw)], object).reshape(tensor.shape[:])
    return np.frombuffer(raw, triton_to_np_dtype(tensor.datatype)).reshape(tensor.shape[:])
