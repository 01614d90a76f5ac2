"""Derives the graph that runs from the one that is stored, without torch.

A stored graph holds its weights under their PyTorch names, each followed by a cast to FP32: in FP16, or in
4 bits with a step for each group of a row. Its metadata lists the range of values that every int8 convolution reads,
and further tensors do so for each channel of a large matrix.
"""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from adsight.runtimes.half_precision import in_half_precision
from adsight.runtimes.int8_convolutions import Weights, quantise_convolutions
from adsight.runtimes.int8_matrices import quantise_matrices

RANGES_KEY = "int8_input_ranges"
STORED_SUFFIX = ".fp16"
INT4_SUFFIX, STEP_SUFFIX = ".int4", "_step"
INT4_RANGE = (-8, 7)
CHANNELS_SUFFIX = ".input_channels"


def stored_weights(model: onnx.ModelProto) -> Weights:
    """The learnt tensors in FP32, by their PyTorch names."""
    weights = _tensors(model, STORED_SUFFIX)
    for name, matrix in _tensors(model, INT4_SUFFIX).items():
        steps = weights[name + STEP_SUFFIX]
        weights[name] = (matrix.reshape(*steps.shape, -1) * steps[..., None]).reshape(matrix.shape)
    return weights


def derive_graph(stored: Path, precision: str) -> bytes:
    """Returns the serialised ONNX graph in `fp32`, `fp16` or `int8`. Its inputs and outputs are the same in each."""
    model = onnx.load_from_string(stored.read_bytes())
    graph, weights = model.graph, stored_weights(model)
    nodes = _fold_batch_norms([node for node in graph.node if node.output[0] not in weights], weights)
    if precision == "int8":
        ranges = {entry.key: entry.value for entry in model.metadata_props}[RANGES_KEY]
        nodes = quantise_convolutions(nodes, weights, json.loads(ranges))
        nodes = quantise_matrices(nodes, weights, _tensors(model, CHANNELS_SUFFIX))
    elif precision == "fp16":
        nodes = in_half_precision(nodes, weights, graph)

    used = {name for node in nodes for name in node.input}
    tensors = [tensor for tensor in graph.initializer if tensor.name in used]
    tensors += [numpy_helper.from_array(value, name) for name, value in weights.items() if name in used]
    derived = helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors)
    return helper.make_model(derived, opset_imports=model.opset_import, ir_version=model.ir_version).SerializeToString()


def _tensors(model: onnx.ModelProto, suffix: str) -> Weights:
    return {
        tensor.name.removesuffix(suffix): numpy_helper.to_array(tensor).astype(np.float32)
        for tensor in model.graph.initializer
        if tensor.name.endswith(suffix)
    }


def _fold_batch_norms(nodes: list[onnx.NodeProto], weights: Weights) -> list[onnx.NodeProto]:
    unbiased_convolutions = {node.output[0]: node for node in nodes if node.op_type == "Conv" and len(node.input) == 2}
    kept = []
    for node in nodes:
        convolution = unbiased_convolutions.get(node.input[0]) if node.op_type == "BatchNormalization" else None
        if convolution is None:
            kept.append(node)
            continue
        gain, shift, mean, variance = (weights[name] for name in node.input[1:])
        factor = gain / np.sqrt(variance + helper.get_node_attr_value(node, "epsilon"))
        kernel = convolution.input[1]
        weights[kernel] *= factor[:, None, None, None]
        weights[f"{kernel}.bias"] = shift - mean * factor
        convolution.input.append(f"{kernel}.bias")
        convolution.output[0] = node.output[0]
    return kept
