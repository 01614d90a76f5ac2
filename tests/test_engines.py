"""What of TensorRT and the GPU's model repository can be checked without a GPU."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf import text_format
from google.protobuf.json_format import MessageToDict
from onnx import TensorProto, helper
from tritonclient.grpc.model_config_pb2 import ModelConfig, ModelInstanceGroup

from adsight import AdsightError
from adsight.bundle import open_bundle
from adsight.ensemble import GPU_BATCHES, GRAPH_STEPS, Step, Tensor, graph_steps
from adsight.runtimes import load_graph
from adsight.runtimes.precision import derive_graph
from adsight.settings import Settings
from adsight.triton.listener import Listener
from adsight.triton.repository import write_python_model
from adsight.triton.server import Server
from adsight_client import Client
from adsight_export.cli import main as export
from adsight_export.engines import compile_graph, load_cuda_runtime, plan_path, use_tensorrt_rtx
from adsight_export.gpu_repository import write_gpu_repository
from adsight_export.parity import batched_gaps, within_tolerance
from adsight_export.probes import probe_tensors
from helpers import EXAMPLES, ROOT, score_gap

BUNDLE = open_bundle()
STEPS = graph_steps(BUNDLE.shapes)
pytest.importorskip("tensorrt_rtx")
use_tensorrt_rtx()


def config_in(folder):
    return text_format.Parse((folder / "config.pbtxt").read_text(), ModelConfig())


@pytest.mark.full
def test_compact_compiles_in_both_precisions_and_its_fp16_numbers_hold(capsys):
    assert export(["engines", "--check"]) == 0
    assert capsys.readouterr().out.count(" compiles in ") == 8


@pytest.mark.parametrize("step", GRAPH_STEPS)
def test_fp16_covers_the_convolutions_and_no_reduction(step):
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(derive_graph(BUNDLE.graph_path(step), "fp16")))
    halves = {each.name for each in model.graph.value_info if each.type.tensor_type.elem_type == TensorProto.FLOAT16}
    in_half = {node.op_type for node in model.graph.node if node.output[0] in halves}
    assert not any(name.startswith(("Reduce", "Softmax", "LayerNorm", "TopK", "Pow", "Div")) for name in in_half)
    full_kernels = (
        each for each in model.graph.initializer if len(each.dims) == 4 and each.data_type == TensorProto.FLOAT
    )
    assert sum(np.prod(each.dims) for each in full_kernels) < 1000
    assert ("Conv" in in_half) == (step != "fusion")


RELU = Step("step", (Tensor("x", "FP32", (4,)),), ())


def relu_graph(batch):
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, 4]) for name in "xy"]
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", ends[:1], ends[1:])
    return helper.make_model(graph).SerializeToString()


def test_a_graph_with_a_fixed_batch_is_refused():
    with pytest.raises(AdsightError, match="fixed batch size"):
        compile_graph(relu_graph(1), RELU)


def test_a_timing_cache_is_written_and_read_again(tmp_path):
    graph = derive_graph(BUNDLE.graph_path("fusion"), "fp32")
    for _ in range(2):
        assert compile_graph(graph, STEPS[2], tmp_path / "timing.cache")
        assert (tmp_path / "timing.cache").stat().st_size


@pytest.mark.parametrize("timing_cache", [None, Path("timing.cache")])
def test_tf32_is_off_with_or_without_a_timing_cache(timing_cache, monkeypatch):
    from polygraphy.backend import trt

    flag, build, in_tf32 = use_tensorrt_rtx().BuilderFlag.TF32, trt.engine_bytes_from_network, []

    def watched(parsed, config, **options):
        in_tf32.append(config(*parsed[:2]).get_flag(flag))
        return build(parsed, config, **options)

    monkeypatch.setattr(trt, "engine_bytes_from_network", watched)
    compile_graph(relu_graph("batch"), RELU, timing_cache)
    assert in_tf32 == [False]


def test_polygraphy_finds_the_cuda_runtime_in_its_wheel(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "")
    load_cuda_runtime()
    from polygraphy import cuda

    assert cuda.wrapper().handle.cudaMemcpyAsync
    assert any(Path(os.environ["LD_LIBRARY_PATH"]).glob("libcudart.so*"))


@pytest.mark.parametrize(
    "spoil", [lambda scores: scores * np.nan, lambda scores: scores[:1].repeat(len(scores), axis=0)]
)
def test_nan_or_serving_only_a_batchs_first_image_is_refused(spoil):
    fusion, ssat = (load_graph(BUNDLE, step, Settings(runtime="onnxruntime", precision="fp32")) for step in STEPS[2:])
    probes = probe_tensors(BUNDLE)
    assert within_tolerance(batched_gaps("sound", "fp16", [fusion, ssat], probes, [1, 5]), "refused")
    faulty = [ssat, lambda tensors: {"aesthetic": spoil(tensors["aesthetic"])}]
    with pytest.raises(AdsightError, match=r"faulty x5 +fp16 +aesthetic"):
        within_tolerance(batched_gaps("faulty", "fp16", faulty, probes, [5]), "refused")


@pytest.mark.parametrize("command", [["engines"], ["repository", "--gpu", "--out", "models"]])
def test_building_without_tensorrt_says_what_to_install_and_writes_nothing(command, capsys, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert export(command) == 2
    assert 'pip install ".[tensorrt]"' in capsys.readouterr().err
    assert not [*tmp_path.iterdir()]


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    for step in STEPS:
        plan_path(folder, step).write_bytes(compile_graph(derive_graph(BUNDLE.graph_path(step.name), "fp16"), step))
    return folder


@pytest.mark.full
def test_the_gpu_repository_has_the_same_ensemble_and_no_python_between_engines(engines, tmp_path):
    write_gpu_repository(tmp_path, Settings(threads=6), engines)
    on_gpu, on_cpu = (config_in(folder / "adsight") for folder in (tmp_path, ROOT / "model_repository"))
    on_gpu.max_batch_size = on_cpu.max_batch_size
    assert on_gpu == on_cpu
    assert config_in(tmp_path / "preprocess").instance_group[0].count == 6
    for step in STEPS:
        config = config_in(tmp_path / step.name)
        assert (config.platform, config.instance_group[0].kind) == ("tensorrt_plan", ModelInstanceGroup.KIND_GPU)
        assert (tmp_path / step.name / "1/model.plan").read_bytes() == plan_path(engines, step).read_bytes()
        assert config.HasField("dynamic_batching")
        assert not config.dynamic_batching.default_queue_policy.max_queue_size
        assert not config.optimization.cuda.graphs
        assert config.max_batch_size == GPU_BATCHES[-1]


@pytest.mark.full
def test_triton_loads_that_repository_with_the_fp16_graphs_standing_in_for_engines(engines, expected):
    """This Triton has no TensorRT backend. The wiring, warm-up, queues and parallel decoding are the real ones."""

    class StandIn(Server):
        def write_models(self, folder, settings):
            write_gpu_repository(folder, settings, engines)
            for name in GRAPH_STEPS:
                config = MessageToDict(config_in(folder / name), preserving_proto_field_name=True)
                del config["platform"]
                config["model_warmup"][-1]["batch_size"] = 3
                write_python_model(folder, config, replace(settings, runtime="onnxruntime", precision="fp16"))

    with StandIn(Settings(threads=2), Listener(port=0)) as server, Client(server.address) as client:
        results = client.score_many(EXAMPLES * 3, explain=True)
    assert max(score_gap(result, expected[path]) for result, path in zip(results, EXAMPLES * 3, strict=True)) < 0.04
