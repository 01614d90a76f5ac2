"""On AVX2 without VNNI, OpenVINO multiplies int8 matrices no faster than FP32 ones, but convolves twice as fast."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from adsight.runtimes.int8_matrices import ON_GRID_SUFFIX

_COLUMN_AXIS = "column_axis"


def products_as_convolutions(serialised: bytes) -> bytes:
    """Tokens become a picture one pixel wide, and each matrix with fixed scales a 1x1 kernel. No number changes."""
    graph = (model := onnx.load_from_string(serialised)).graph
    products = [node for node in graph.node if node.op_type == "MatMul" and node.input[0].endswith(ON_GRID_SUFFIX)]
    if not products:
        return serialised
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    makers = {node.output[0]: node for node in graph.node}
    readers = {name: node for node in graph.node for name in node.input}
    replaced: dict[str, list[onnx.NodeProto]] = {}
    for product in products:
        (tokens, kernel), [name] = product.input, product.output
        matrix, [axis] = tensors[makers[kernel].input[0]], makers[kernel].attribute
        matrix.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(matrix).T[..., None, None], matrix.name))
        axis.i = 0
        # Left outside, the bias would cost a pass of its own.
        after, bias, output = readers.get(name), [], name
        if after and after.op_type == "Add" and after.input[1] in tensors:
            bias, output, replaced[after.output[0]] = [after.input[1]], after.output[0], []
        replaced[name] = [
            helper.make_node("Unsqueeze", [tokens, _COLUMN_AXIS], [f"{name}.column"]),
            helper.make_node("Transpose", [f"{name}.column"], [f"{name}.picture"], perm=[0, 3, 1, 2]),
            helper.make_node("Conv", [f"{name}.picture", kernel, *bias], [f"{name}.convolved"]),
            helper.make_node("Transpose", [f"{name}.convolved"], [f"{name}.tokens"], perm=[0, 2, 3, 1]),
            helper.make_node("Squeeze", [f"{name}.tokens", _COLUMN_AXIS], [output]),
        ]
    nodes = [each for node in graph.node for each in replaced.get(node.output[0], [node])]
    graph.initializer.append(numpy_helper.from_array(np.array([2]), _COLUMN_AXIS))
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return model.SerializeToString()
