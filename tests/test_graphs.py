"""The shipped graphs: what they hold, and what accepts them."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from adsight import Ad, AdsightError
from adsight.bundle import SHIPPED, open_bundle
from adsight.ensemble import Step, Tensor, graph_steps
from adsight.networks.eager import module_step
from adsight.networks.presets import COMPACT
from adsight.networks.weights import load_weights
from adsight.pipeline import run_one
from adsight.runtimes import load_graph
from adsight.runtimes.avx2 import products_as_convolutions
from adsight.runtimes.precision import CHANNELS_SUFFIX, RANGES_KEY, STORED_SUFFIX, derive_graph
from adsight.settings import PRECISIONS, Settings
from adsight.steps.preprocess import Preprocessor
from adsight_export.parity import check_parity
from helpers import EXAMPLES

BUNDLE = open_bundle()
STEPS = graph_steps(BUNDLE.shapes)
each_step = pytest.mark.parametrize("step", STEPS, ids=lambda step: step.name)


@pytest.fixture(scope="module")
def in_pytorch():
    """Every tensor of each example, from PyTorch modules that hold the shipped weights."""
    networks = COMPACT.networks()
    for name, network in networks.items():
        load_weights(network.eval(), name, BUNDLE.folder)
    eager = [module_step(networks[step.name], step) for step in STEPS]
    return [run_one(eager, Preprocessor(BUNDLE.shapes)(Ad(path).to_tensors())) for path in EXAMPLES]


def test_the_graphs_agree_with_pytorch(in_pytorch):
    gaps = check_parity(BUNDLE, in_pytorch)
    assert max(gap.worst for gap in gaps if gap.precision == "fp32") < 1e-3


def test_a_disagreement_is_refused(in_pytorch):
    with pytest.raises(AdsightError, match="fp32  memory"):
        check_parity(BUNDLE, [{**in_pytorch[0], "memory": in_pytorch[0]["memory"] + 0.05}])


@each_step
@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_batch_gives_what_each_ad_gives_alone(in_pytorch, step, precision):
    session = onnxruntime.InferenceSession(derive_graph(BUNDLE.graph_path(step.name), precision))

    def outputs(ads):
        inputs = {each.name: np.concatenate([ad[each.name] for ad in ads]) for each in step.inputs}
        return session.run([each.name for each in step.outputs], inputs)

    alone = [outputs([ad]) for ad in in_pytorch]
    for described, batched, *singles in zip(step.outputs, outputs(in_pytorch), *alone, strict=True):
        assert batched.shape == (len(EXAMPLES), *described.shape)
        if described.name == "detections":  # Rows whose confidences all but tie may change places.
            gaps = np.abs(batched[:, :, None] - np.concatenate(singles)[:, None]).max(axis=3)
            assert max(gaps.min(axis=1).max(), gaps.min(axis=2).max()) <= 1e-3
        else:
            np.testing.assert_allclose(batched, np.concatenate(singles), atol=1e-3)


@pytest.mark.parametrize("step", ["detector", "saliency"])
def test_int8_covers_the_convolutions_and_cannot_overflow_avx2(step):
    graph = onnx.load_from_string(derive_graph(BUNDLE.graph_path(step), "int8")).graph
    tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    # The encoder is a transformer, whose matrices have a test of their own.
    tensors = {name: values for name, values in tensors.items() if not name.startswith("encoder.")}
    kernels = [values for name, values in tensors.items() if name.endswith(".int8")]
    assert sum(kernel.size for kernel in kernels) > 0.98 * sum(each.size for each in tensors.values() if each.ndim == 4)
    assert 2 * 255 * max(np.abs(kernel.astype(int)).max() for kernel in kernels) < 2**15


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*/*")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_nothing_shipped_names_a_source_path_or_is_a_pickle(path):
    assert path.suffix in (".onnx", ".json")
    assert b"site-packages" not in path.read_bytes()


def test_int8_covers_the_encoders_matrices_and_cannot_overflow_avx2():
    graph = onnx.load_from_string(derive_graph(BUNDLE.graph_path("saliency"), "int8")).graph
    products = [node for node in graph.node if node.op_type == "MatMul" and node.input[0].endswith(".bytes.rounded")]
    assert len(products) == 6 * 12
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for product in products:
        matrix = onnx.numpy_helper.to_array(tensors[product.input[1].replace(".rounded", ".int8")]).astype(int)
        assert 255 * np.abs(matrix[::2] + matrix[1::2]).max() < 2**15


def linear_layers_error(matrix, tokens, channels, runtime, folder):
    """For each token, the int8 layer's error over its output's spread."""
    width, bias = len(matrix), np.ones(len(matrix), np.float16)
    stored = {f"weight{STORED_SUFFIX}": matrix, f"bias{STORED_SUFFIX}": bias}
    stored |= {} if channels is None else {f"weight{CHANNELS_SUFFIX}": channels.astype(np.float16)}
    nodes = [
        helper.make_node("Transpose", ["weight"], ["columns"], perm=[1, 0]),
        helper.make_node("MatMul", ["x", "columns"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["y"]),
    ]
    x, y = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 16, width])] for name in "xy")
    tensors = [onnx.numpy_helper.from_array(values, name) for name, values in stored.items()]
    graph = helper.make_graph(nodes, "linear", x, y, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    helper.set_model_props(model, {RANGES_KEY: "{}"})
    onnx.save(model, folder / "linear.onnx")
    assert len(derive_graph(folder / "linear.onnx", "int8")) < 1.1 * width**2

    step = Step("linear", *((Tensor(name, "FP32", (16, width)),) for name in "xy"))
    exact = tokens @ matrix.T.astype(np.float32) + bias
    error = load_graph(replace(BUNDLE, folder=folder), step, Settings(runtime=runtime))({"x": tokens})["y"] - exact
    return np.sqrt((error**2).mean(axis=2)) / exact.std(axis=2)


def test_a_matrix_as_a_convolution_gives_the_same_numbers(tmp_path, monkeypatch):
    matrix, tokens = random_layer()
    channels, errors = np.stack([tokens[0].min(axis=0), tokens[0].mean(axis=0), tokens[0].max(axis=0)]), []
    for has_only_avx2 in (False, True):
        monkeypatch.setattr("adsight.runtimes.openvino._has_only_avx2", lambda answer=has_only_avx2: answer)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / str(has_only_avx2)))
        errors.append(linear_layers_error(matrix, tokens, channels, "openvino", tmp_path))
    assert errors[1] == pytest.approx(errors[0], abs=1e-5)
    changed = onnx.load_from_string(products_as_convolutions(derive_graph(tmp_path / "linear.onnx", "int8")))
    assert {node.op_type for node in changed.graph.node} & {"Conv", "MatMul"} == {"Conv"}


def random_layer():
    rng = np.random.default_rng(0)
    return rng.normal(size=(768, 768)).astype(np.float16), rng.normal(size=(1, 16, 768)).astype(np.float32)


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_a_large_matrix_runs_in_int8_and_a_huge_token_spoils_no_other(runtime, tmp_path):
    matrix, tokens = random_layer()
    tokens[0, 0] *= 50
    assert linear_layers_error(matrix, tokens, None, runtime, tmp_path).max() < 0.02


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_with_fixed_scales_a_huge_neuron_and_an_offset_one_spoil_no_other(runtime, tmp_path):
    matrix, tokens = random_layer()
    tokens[0, 0, 5] = 1000
    tokens[..., 6] += 20
    channels = np.repeat([[-4.5], [0], [4.5]], len(matrix), axis=1)
    channels[2, 5] = 1200
    channels[:, 6] += 20
    assert linear_layers_error(matrix, tokens, channels, runtime, tmp_path).max() < 0.02
