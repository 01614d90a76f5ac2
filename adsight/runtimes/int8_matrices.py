"""Runs a transformer's large linear layers in int8. No scale depends on another image."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from adsight.runtimes.int8_convolutions import Weights, dequantised, uint8_activation

LARGE_MATRIX = 2**19
# A few neurons make some tokens fifty times the size of the rest. Those that sway a layer's output this many times
# more than its median channel would take all of its weights' levels, so they stay in FP32.
OUTLIER_RATIO = 8
ON_GRID_SUFFIX = ".bytes.rounded"


class _Grid(NamedTuple):
    """By channel: a value becomes the byte `value / step + zero`."""

    step: NDArray[np.float32]
    zero: NDArray[np.float32]
    mean: NDArray[np.float32]
    is_outlier: NDArray[np.bool_]


def quantise_matrices(nodes: list[onnx.NodeProto], weights: Weights, channels: Weights) -> list[onnx.NodeProto]:
    """`channels` has, by matrix, the low, the mean and the high of each channel that it reads.

    Matrices that read the same tensor need one entry between them. One without an entry leaves its input to the
    runtime, which scales each token by itself: that is more exact, and takes a third longer.
    """
    large = {
        node.output[0]: node.input[0]
        for node in nodes
        if node.op_type == "Transpose" and node.input[0] in weights and weights[node.input[0]].size >= LARGE_MATRIX
    }
    products = {node.output[0] for node in nodes if node.op_type == "MatMul" and node.input[1] in large}
    grids: dict[str, _Grid] = {}
    quantised = []
    for node in nodes:
        if node.output[0] in products:
            source, name = node.input[0], large[node.input[1]]
            if name in channels:
                grids[source] = _grid(channels[name], weights[name])
                quantised += _to_bytes(source, grids[source], weights)
            if source in grids:
                quantised += _product_on_grid(source, name, node.output[0], grids[source], weights)
            else:
                matrix = weights[name].T
                quantised += [dequantised(name, *_rounded(matrix, matrix), 1, node.input[1], weights), node]
        elif node.output[0] not in large:
            quantised.append(node)
    return quantised


def _grid(channels: NDArray[np.float32], matrix: NDArray[np.float32]) -> _Grid:
    low, mean, high = channels
    step = (high - low).clip(min=1e-4) / 255
    sway = step * np.linalg.norm(matrix, axis=0)
    # 0 lies on the grid, because most of a GELU's values are 0.
    return _Grid(step, np.ceil(-low / step), mean, sway > OUTLIER_RATIO * np.median(sway))


def _to_bytes(source: str, grid: _Grid, weights: Weights) -> list[onnx.NodeProto]:
    weights |= {f"{source}.gain": 1 / grid.step, f"{source}.offset": grid.zero}
    return [
        helper.make_node("Mul", [source, f"{source}.gain"], [f"{source}.scaled"]),
        helper.make_node("Add", [f"{source}.scaled", f"{source}.offset"], [f"{source}.bytes"]),
        *uint8_activation(f"{source}.bytes", [0, 255], weights),
    ]


def _product_on_grid(source: str, name: str, output: str, grid: _Grid, weights: Weights) -> list[onnx.NodeProto]:
    matrix = weights[name].T
    inliers = matrix * ~grid.is_outlier[:, None]
    scaled = inliers * grid.step[:, None]
    # AVX2 without VNNI adds neighbouring products in 16 bits, so each pair of weights must fit as well.
    integers, scale = _rounded(scaled, np.vstack([scaled, scaled[::2] + scaled[1::2]]))
    # Exact for the mean input, so that the weights' rounding shifts nothing.
    weights[name.removesuffix("weight") + "bias"] += (
        grid.mean @ inliers - (grid.mean / grid.step + grid.zero) @ integers * scale
    )
    nodes = [
        dequantised(name, integers, scale, 1, f"{name}.rounded", weights),
        product := helper.make_node("MatMul", [source + ON_GRID_SUFFIX, f"{name}.rounded"], [output]),
    ]
    if grid.is_outlier.any():
        product.output[0] = f"{output}.inliers"
        weights |= {f"{name}.channels": np.flatnonzero(grid.is_outlier), f"{name}.rows": matrix[grid.is_outlier]}
        nodes += [
            helper.make_node("Gather", [source, f"{name}.channels"], [f"{name}.outliers"], axis=-1),
            helper.make_node("MatMul", [f"{name}.outliers", f"{name}.rows"], [f"{output}.outliers"]),
            helper.make_node("Add", [f"{output}.inliers", f"{output}.outliers"], [output]),
        ]
    return nodes


def _rounded(matrix: NDArray[Any], fitting: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The integers, and for each column the scale at which `fitting` reaches 127."""
    scale = np.abs(fitting).max(axis=0).clip(min=1e-8) / 127
    return (matrix / scale).round(), scale
