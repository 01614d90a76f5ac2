"""PP-OCRv6's line finder and line reader, from RapidOCR's wheel, as graphs that our runtimes take.

Only the files are used: RapidOCR's own code is never imported.
"""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from adsight.ensemble import Step, Tensor

if TYPE_CHECKING:
    import onnx

    from adsight.runtimes.int8_convolutions import Weights

LINE_HEIGHT, FRAME_WIDTH = 48, 8
FRAME_FEATURES, CANDIDATES = 120, 6
SCALES_FILE = Path(__file__).with_name("ocr_scales.npz")
"""`adsight-train reader` measures these on real ads."""

type Scales = dict[str, NDArray[np.float16]]
"""By kernel, as `quantise_standardised` takes them."""

FINDER = Step("PP-OCRv6_det_small", (Tensor("pixels", "UINT8", (-1, -1, 3)),), (Tensor("ink", "FP32", (1, -1, -1)),))
READER = Step(
    "PP-OCRv6_rec_small",
    (Tensor("pixels", "UINT8", (LINE_HEIGHT, -1, 3)),),
    (
        Tensor("logits", "FP32", (-1, CANDIDATES)),
        Tensor("classes", "INT64", (-1, CANDIDATES)),
        Tensor("features", "FP32", (-1, FRAME_FEATURES)),
    ),
)


def model_path(step: Step) -> Path:
    package = importlib.util.find_spec("rapidocr")
    if not (package and package.origin):
        raise ModuleNotFoundError(name="rapidocr")
    return Path(package.origin).with_name("models") / f"{step.name}.onnx"


def read_alphabet() -> bytes:
    """The reader's classes, one to a line: CTC's blank, the characters, and the space."""
    import onnx

    return f"\n{onnx.load(model_path(READER)).metadata_props[0].value.rstrip(chr(10))}\n ".encode()


def derive_ocr_graph(step: Step, scales: Scales) -> "onnx.ModelProto":
    """It takes RGB bytes. The convolutions that have `scales` run in int8."""
    import onnx
    from onnx import helper, numpy_helper

    from adsight.runtimes.int8_convolutions import quantise_standardised

    model = onnx.version_converter.convert_version(onnx.load(model_path(step)), 13)  # For a scale to each channel.
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    nodes = _without_identities(model.graph)
    scaled, kernel = nodes[0].input
    weights |= {"half": np.array(127.5, np.float32), "one": np.array(1, np.float32)}
    weights[kernel] = weights[kernel][:, ::-1]  # It was trained on BGR.
    nodes[:0] = [
        helper.make_node("Cast", ["pixels"], ["bytes"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Transpose", ["bytes"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Div", ["planes", "half"], ["doubled"]),
        helper.make_node("Sub", ["doubled", "one"], [scaled]),
    ]
    (_end_finder if step == FINDER else _end_reader)(nodes, weights)
    nodes = quantise_standardised(nodes, weights, scales)

    def described(tensor: Tensor) -> onnx.ValueInfoProto:
        element = {"UINT8": np.uint8, "FP32": np.float32, "INT64": np.int64}[tensor.dtype]
        shape = [1, *(None if length < 0 else length for length in tensor.shape)]
        return helper.make_tensor_value_info(tensor.name, helper.np_dtype_to_tensor_dtype(np.dtype(element)), shape)

    used = {name for node in nodes for name in node.input}
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items() if name in used]
    graph = helper.make_graph(
        nodes, step.name, [*map(described, step.inputs)], [*map(described, step.outputs)], tensors
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def shipped_scales(step: Step) -> Scales:
    with np.load(SCALES_FILE) as stored:
        return {kernel: stored[key] for key in stored for name, kernel in [key.split(" ")] if name == step.name}


def _end_finder(nodes: list["onnx.NodeProto"], weights: "Weights") -> None:
    """Its two doublings become 1x1 convolutions that give each cell's 4x4 pixels as channels, which run faster."""
    from onnx import helper

    first, first_bias, _, second, second_bias, _ = nodes[-6:]
    doubling, marking = (weights[node.input[1]] for node in (first, second))
    weights |= {
        "doubling": doubling.transpose(2, 3, 1, 0).reshape(-1, len(doubling), 1, 1),
        "doubling.bias": np.tile(weights[first_bias.input[1]].ravel(), 4),
        "marking": np.einsum("yY,xX,cij->yixjYXc", *[np.eye(2, dtype=np.float32)] * 2, marking[:, 0]).reshape(
            16, -1, 1, 1
        ),
        "marking.bias": np.tile(weights[second_bias.input[1]].ravel(), 16),
    }
    nodes[-6:] = [
        helper.make_node("Conv", [first.input[0], "doubling", "doubling.bias"], ["by_quarter"]),
        helper.make_node("Relu", ["by_quarter"], ["rectified"]),
        helper.make_node("Conv", ["rectified", "marking", "marking.bias"], ["by_pixel"]),
        helper.make_node("Sigmoid", ["by_pixel"], ["chances"]),
        helper.make_node("DepthToSpace", ["chances"], ["ink"], blocksize=4),
    ]


def _end_reader(nodes: list["onnx.NodeProto"], weights: "Weights") -> None:
    """The classifier becomes a convolution, which can run in int8, and a few candidates stand in for the softmax."""
    from onnx import helper

    squeeze, transpose, product, bias, _ = nodes[-5:]
    transpose.output[0] = "features"
    weights |= {
        "classifier": weights[product.input[1]].T[..., None, None],
        "by_frame": np.array([1, -1, CANDIDATES]),
        "candidates": np.array([CANDIDATES]),
    }
    nodes[-3:] = [
        helper.make_node("Conv", [squeeze.input[0], "classifier", bias.input[1]], ["by_class"]),
        helper.make_node("TopK", ["by_class", "candidates"], ["logits.first", "classes.first"], axis=1),
    ]
    for name in ("logits", "classes"):
        nodes += [
            helper.make_node("Transpose", [f"{name}.first"], [f"{name}.last"], perm=[0, 2, 3, 1]),
            helper.make_node("Reshape", [f"{name}.last", "by_frame"], [name]),
        ]


def _without_identities(graph: "onnx.GraphProto") -> list["onnx.NodeProto"]:
    sources: dict[str, str] = {}
    for node in graph.node:
        node.input[:] = [sources.get(name, name) for name in node.input]
        if node.op_type == "Identity":
            sources[node.output[0]] = node.input[0]
    return [node for node in graph.node if node.op_type != "Identity"]
