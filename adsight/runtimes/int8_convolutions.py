"""Runs convolutions in int8, with scales that were measured beforehand."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

# AVX2 without VNNI adds pairs of products in 16 bits, which weights beyond 64 overflow.
WEIGHT_LIMIT = 63

type Weights = dict[str, NDArray[Any]]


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
    return quantise_convolutions(standardised, weights, ranges)


def quantise_convolutions(
    nodes: list[onnx.NodeProto], weights: Weights, ranges: dict[str, list[float]]
) -> list[onnx.NodeProto]:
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
                quantised += uint8_activation(name, activation_ranges[name], weights)
    return quantised


def dequantised(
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
    return dequantised(name, integers, scale, 0, f"{name}.rounded", weights)


def uint8_activation(name: str, bounds: list[float], weights: Weights) -> list[onnx.NodeProto]:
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
