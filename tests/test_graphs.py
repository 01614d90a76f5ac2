"""The shipped graphs: what they hold, and what accepts them."""

import functools

import numpy as np
import onnx
import onnxruntime
import pytest

from adsight import Ad, AdsightError
from adsight.bundle import SHIPPED, open_bundle
from adsight.ensemble import graph_steps
from adsight.networks.eager import run_module
from adsight.networks.presets import COMPACT
from adsight.networks.weights import load_weights
from adsight.pipeline import run_steps
from adsight.precision import derive_graph
from adsight.preprocess import preprocess
from adsight.settings import PRECISIONS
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
    eager = [functools.partial(run_module, networks[step.name], step) for step in STEPS]
    return [run_steps(eager, preprocess(Ad(path).to_tensors(), BUNDLE.shapes, BUNDLE.id, {})) for path in EXAMPLES]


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
        np.testing.assert_allclose(batched, np.concatenate(singles), atol=1e-3)


@pytest.mark.parametrize("step", ["detector", "saliency"])
def test_int8_covers_the_convolutions_and_cannot_overflow_avx2(step):
    graph = onnx.load_from_string(derive_graph(BUNDLE.graph_path(step), "int8")).graph
    tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    kernels = [values for name, values in tensors.items() if name.endswith(".int8")]
    assert sum(kernel.size for kernel in kernels) > 0.98 * sum(each.size for each in tensors.values() if each.ndim == 4)
    assert 2 * 255 * max(np.abs(kernel.astype(int)).max() for kernel in kernels) < 2**15


@each_step
def test_tensorrt_builds_an_engine_with_a_dynamic_batch(step):
    tensorrt = pytest.importorskip("tensorrt_rtx")
    logger = tensorrt.Logger(tensorrt.Logger.ERROR)
    builder = tensorrt.Builder(logger)
    network = builder.create_network(1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = tensorrt.OnnxParser(network, logger)
    assert parser.parse(derive_graph(BUNDLE.graph_path(step.name), "fp32")), parser.get_error(0)
    assert [network.get_output(index).shape[0] for index in range(network.num_outputs)] == [-1] * len(step.outputs)

    profile, config = builder.create_optimization_profile(), builder.create_builder_config()
    for tensor in step.inputs:
        profile.set_shape(tensor.name, *((batch, *tensor.shape) for batch in (1, 4, 8)))
    config.add_optimization_profile(profile)
    assert builder.build_serialized_network(network, config) is not None


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*/*")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_nothing_shipped_names_a_source_path_or_is_a_pickle(path):
    assert path.suffix in (".onnx", ".json")
    assert b"site-packages" not in path.read_bytes()
