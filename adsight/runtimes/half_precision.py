"""Writes FP16 into a graph, since TensorRT keeps to the types that it finds there.

The layers that hold the arithmetic run in FP16, and so do the cheap steps between them. Every other
step reads FP32: softmax, normalisation, sums, powers and top-K, and so all of box selection and fusion.
ONNX Runtime's converter goes by the type of a step, and would round their additions and products too.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

# Below these counts of weights a layer costs nothing, and is usually the last before a result.
SMALLEST_KERNEL, SMALLEST_MATRIX = 256, 2**15

_PRODUCTS = {"Conv", "Gemm", "MatMul"}
# Their further inputs are shapes and scales.
_ON_FIRST_INPUT = {
    *("Relu", "Sigmoid", "MaxPool", "AveragePool", "Resize"),
    *("Reshape", "Transpose", "Split", "Slice", "Squeeze", "Unsqueeze"),
}
_ON_ALL_INPUTS = {"Add", "Mul", "Concat"}


def in_half_precision(
    nodes: list[onnx.NodeProto], weights: dict[str, NDArray[Any]], graph: onnx.GraphProto
) -> list[onnx.NodeProto]:
    """Every tensor keeps its name in FP32, and gets a twin in FP16 where one is read. Adds to `weights`."""
    nodes = _with_transposed_weights(nodes, weights)
    constants = {*weights, *(tensor.name for tensor in graph.initializer)}
    made_in_half: set[str] = set()
    converted: set[str] = set()
    rewritten = []

    def read(name: str, in_half: bool) -> str:
        wanted = _twin(name) if in_half else name
        if in_half != (name in made_in_half) and name not in converted:
            converted.add(name)
            if name in weights:
                weights[wanted] = weights[name].astype(np.float16)
            else:
                source, to = (name, TensorProto.FLOAT16) if in_half else (_twin(name), TensorProto.FLOAT)
                rewritten.append(helper.make_node("Cast", [source], [wanted], to=to))
        return wanted

    for node in nodes:
        if node.op_type == "Shape" and node.input[0] in made_in_half:
            node.input[0] = _twin(node.input[0])
        else:
            half_inputs = _half_input_count(node, made_in_half, constants, weights)
            node.input[:] = [read(name, place < half_inputs) for place, name in enumerate(node.input)]
            if half_inputs:
                made_in_half.update(node.output)
                node.output[:] = map(_twin, node.output)
        rewritten.append(node)
    for output in graph.output:
        read(output.name, in_half=False)
    return rewritten


def _half_input_count(
    node: onnx.NodeProto, made_in_half: set[str], constants: set[str], weights: dict[str, NDArray[Any]]
) -> int:
    """How many of the node's first inputs are read in FP16."""
    after_half = any(name in made_in_half for name in node.input)
    if node.op_type in _PRODUCTS:
        smallest = SMALLEST_KERNEL if node.op_type == "Conv" else SMALLEST_MATRIX
        in_half = after_half or (node.input[1] in weights and weights[node.input[1]].size >= smallest)
    elif node.op_type in _ON_ALL_INPUTS:
        in_half = after_half and all(name in made_in_half or name in constants for name in node.input)
    else:
        return int(node.op_type in _ON_FIRST_INPUT and node.input[0] in made_in_half)
    return len(node.input) * in_half


def _with_transposed_weights(nodes: list[onnx.NodeProto], weights: dict[str, NDArray[Any]]) -> list[onnx.NodeProto]:
    kept = []
    for node in nodes:
        if node.op_type == "Transpose" and node.input[0] in weights:
            weights[node.output[0]] = weights[node.input[0]].transpose(helper.get_node_attr_value(node, "perm"))
        else:
            kept.append(node)
    return kept


def _twin(name: str) -> str:
    return f"{name}.half"
