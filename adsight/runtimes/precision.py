"""Derives the graph that runs from the one that is stored, without torch.

A stored graph holds its weights under their PyTorch names, each followed by a cast to FP32: in FP16, or in
4 bits with a step for each group of a row. Its metadata lists the range of values that every int8 convolution reads.
"""

import json
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from adsight.runtimes.half_precision import in_half_precision

RANGES_KEY = "int8_input_ranges"
STORED_SUFFIX = ".fp16"
INT4_SUFFIX, STEP_SUFFIX = ".int4", "_step"
INT4_RANGE = (-8, 7)
# AVX2 without VNNI adds pairs of products in 16 bits, which weights beyond 64 overflow.
WEIGHT_LIMIT = 63
LARGE_MATRIX = 2**19

Weights: TypeAlias = dict[str, NDArray[Any]]


def stored_weights(model: onnx.ModelProto) -> Weights:
    """The learnt tensors in FP32, by their PyTorch names."""
    weights, integers = (
        {
            tensor.name.removesuffix(suffix): numpy_helper.to_array(tensor).astype(np.float32)
            for tensor in model.graph.initializer
            if tensor.name.endswith(suffix)
        }
        for suffix in (STORED_SUFFIX, INT4_SUFFIX)
    )
    for name, matrix in integers.items():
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
        nodes = _int8_matrices(_quantise(nodes, weights, json.loads(ranges)), weights)
    elif precision == "fp16":
        nodes = in_half_precision(nodes, weights, graph)

    used = {name for node in nodes for name in node.input}
    tensors = [tensor for tensor in graph.initializer if tensor.name in used]
    tensors += [numpy_helper.from_array(value, name) for name, value in weights.items() if name in used]
    derived = helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors)
    return helper.make_model(derived, opset_imports=model.opset_import, ir_version=model.ir_version).SerializeToString()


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


def quantise_standardised(nodes: list[onnx.NodeProto], weights: Weights, scales: Weights) -> list[onnx.NodeProto]:
    """For convolutions whose input channels differ too much to share a scale, as in networks made for phones.

    `scales` has, by kernel, each input channel's centre and its unit; in that unit, values from 1 below the centre to
    1 above it are kept, moved by a third row that is the same for all. Centring keeps the weights' rounding from
    shifting the output, and takes a kernel without padding.
    """
    standardised, ranges = [], {}
    for node in nodes:
        if node.op_type == "Conv" and (name := node.input[1]) in scales:
            centre, unit, shift = scales[name].astype(np.float32)[..., None, None]
            bias = weights[node.input[2]] if node.input[2:] else 0
            weights[f"{name}.bias"] = bias + (weights[name] * centre).sum(axis=(1, 2, 3))
            weights |= {name: weights[name] * unit, f"{name}.gain": 1 / unit, f"{name}.offset": -centre / unit}
            standardised += [
                helper.make_node("Mul", [node.input[0], f"{name}.gain"], [f"{name}.scaled"]),
                helper.make_node("Add", [f"{name}.scaled", f"{name}.offset"], [f"{name}.input"]),
            ]
            node.input[:] = [f"{name}.input", name, f"{name}.bias"]
            ranges[name] = [shift.item(0) - 1, shift.item(0) + 1]
        standardised.append(node)
    return _quantise(standardised, weights, ranges)


def _quantise(nodes: list[onnx.NodeProto], weights: Weights, ranges: dict[str, list[float]]) -> list[onnx.NodeProto]:
    """Inserts quantise and dequantise pairs. Every scale is fixed, so no image affects another."""
    convolutions = [node for node in nodes if node.op_type == "Conv" and node.input[1] in ranges]
    activation_ranges = {node.input[0]: ranges[node.input[1]] for node in convolutions}
    for node in nodes:
        # Max pooling commutes with rounding, and moves a quarter of the bytes after it.
        if node.op_type == "MaxPool" and node.output[0] in activation_ranges:
            activation_ranges[node.input[0]] = activation_ranges[node.output[0]]

    rounded = {*activation_ranges, *(node.input[1] for node in convolutions)}
    quantised = [_int8_kernel(node.input[1], weights) for node in convolutions]
    for node in nodes:
        # Residual sums read the rounded tensor too, which lets a runtime keep the whole block in int8.
        node.input[:] = [f"{name}.rounded" if name in rounded else name for name in node.input]
        quantised.append(node)
        for name in node.output:
            if name in activation_ranges:
                quantised += _uint8_activation(name, activation_ranges[name], weights)
    return quantised


def _int8_matrices(nodes: list[onnx.NodeProto], weights: Weights) -> list[onnx.NodeProto]:
    """Rounds the weights of a transformer's large linear layers, and leaves their inputs to the runtime.

    A few tokens are fifty times the size of the rest, so fixed scales would triple the error.
    OpenVINO scales each token by itself, which depends on no other image either.
    """
    for node in nodes:
        name = node.input[0] if node.op_type == "Transpose" else ""
        if name in weights and weights[name].size >= LARGE_MATRIX:
            matrix = weights[name].T
            scale = np.abs(matrix).max(axis=0).clip(min=1e-8) / 127
            node.CopyFrom(_dequantised(name, (matrix / scale).round(), scale, 1, node.output[0], weights))
    return nodes


def _dequantised(
    name: str, integers: NDArray[Any], scale: NDArray[Any], axis: int, output: str, weights: Weights
) -> onnx.NodeProto:
    parts = {
        f"{name}.int8": integers.astype(np.int8),
        f"{name}.scale": scale,
        f"{name}.zero": np.zeros(len(scale), np.int8),
    }
    weights.update(parts)
    return helper.make_node("DequantizeLinear", list(parts), [output], axis=axis)


def _int8_kernel(name: str, weights: Weights) -> onnx.NodeProto:
    scale = np.abs(weights[name]).max(axis=(1, 2, 3)).clip(min=1e-8) / WEIGHT_LIMIT
    exact = weights.pop(name) / scale[:, None, None, None]
    # Neighbouring pixels are alike, so errors in a kernel's sum matter most. Carrying each rounding
    # error on to the next tap keeps that sum, and leaves a third of plain rounding's error.
    running_sums = exact.reshape(*exact.shape[:2], -1).cumsum(axis=2).round()
    integers = np.diff(running_sums, axis=2, prepend=np.float32(0)).reshape(exact.shape)
    return _dequantised(name, integers, scale, 0, f"{name}.rounded", weights)


def _uint8_activation(name: str, bounds: list[float], weights: Weights) -> list[onnx.NodeProto]:
    low, high = min(bounds[0], 0), max(bounds[1], 1e-6)
    scale = (high - low) / 255
    grid: Weights = {
        f"{name}.scale": np.array(scale, np.float32),
        f"{name}.zero": np.array(round(-low / scale), np.uint8),
    }
    weights.update(grid)
    return [
        helper.make_node("QuantizeLinear", [name, *grid], [f"{name}.uint8"]),
        helper.make_node("DequantizeLinear", [f"{name}.uint8", *grid], [f"{name}.rounded"]),
    ]
