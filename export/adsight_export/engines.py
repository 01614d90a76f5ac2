"""Compiles a bundle's graphs to strongly typed TensorRT engines, and keeps those that agree with FP32."""

import importlib
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from adsight.bundle import Bundle
from adsight.ensemble import GPU_BATCHES, Step, Tensors, graph_steps
from adsight.errors import AdsightError
from adsight.runtimes import load_graph
from adsight.runtimes.derivation import derivation_hash
from adsight.runtimes.precision import derive_graph
from adsight.settings import Settings
from adsight.steps.base import Forward
from adsight_export.parity import Gap, batched_gaps, within_tolerance
from adsight_export.probes import probe_tensors
from adsight_export.staging import staged


def cached_engines(bundle: Bundle, precision: str, ads: Sequence[str]) -> Path:
    """The folder of `STEP.plan` files for this bundle, GPU and TensorRT. `ads` are checked even on cached ones."""
    tensorrt = importlib.import_module("tensorrt")
    home = user_cache_path("adsight") / "engines" / re.sub(r"[^\w.]+", "-", f"{_gpu_name()} {tensorrt.__version__}")
    folder = home / f"{bundle.preset}-{bundle.content_hash[:16]}-{precision}-{derivation_hash()[:8]}"
    if not folder.exists():
        with staged(folder, keep_rival=True) as new:
            for step in graph_steps(bundle.shapes):
                print(f"building {step.name}", file=sys.stderr, flush=True)
                graph = derive_graph(bundle.graph_path(step.name), precision)
                plan_path(new, step).write_bytes(compile_graph(tensorrt, graph, step, home / "timing.cache"))
            _check_engines(bundle, precision, new, ads)
    elif ads:
        _check_engines(bundle, precision, folder, ads)
    return folder


def plan_path(folder: Path, step: Step) -> Path:
    return folder / f"{step.name}.plan"


def check_compilation(bundle: Bundle, ads: Sequence[str]) -> Iterator[str | Gap]:
    """TensorRT for RTX builds without a GPU, but cannot run there, so ONNX Runtime checks the FP16 graphs' numbers."""
    tensorrt, steps = importlib.import_module("tensorrt_rtx"), graph_steps(bundle.shapes)
    for precision in ("fp32", "fp16"):
        for step in steps:
            compile_graph(tensorrt, derive_graph(bundle.graph_path(step.name), precision), step)
            yield f"{step.name} compiles in {precision} with tensorrt-rtx {tensorrt.__version__}"
    graphs = [load_graph(bundle, step, Settings(str(bundle.folder), "onnxruntime", "fp16")) for step in steps]
    gaps = batched_gaps("onnxruntime", "fp16", graphs, probe_tensors(bundle, ads), batch_sizes=[1])
    yield from within_tolerance(gaps, "the FP16 graphs disagree with FP32")


def compile_graph(tensorrt: Any, graph: bytes, step: Step, timing_cache: Path | None = None) -> bytes:
    logger = tensorrt.Logger(tensorrt.Logger.ERROR)
    builder = tensorrt.Builder(logger)
    network = builder.create_network(1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = tensorrt.OnnxParser(network, logger)
    if not parser.parse(graph):
        raise AdsightError(f"TensorRT cannot read {step.name}: {parser.get_error(0)}")
    # A graph with a fixed batch builds without complaint, and then serves only the first image of each.
    if any(network.get_output(index).shape[0] != -1 for index in range(network.num_outputs)):
        raise AdsightError(f"an output of {step.name} has a fixed batch size")

    profile, config = builder.create_optimization_profile(), builder.create_builder_config()
    for tensor in step.inputs:
        smallest, largest = ((size, *tensor.shape) for size in (GPU_BATCHES[0], GPU_BATCHES[-1]))
        profile.set_shape(tensor.name, smallest, largest, largest)
    config.add_optimization_profile(profile)
    if timing_cache:
        # TF32 would round the sums and box coordinates that the graph keeps in FP32.
        config.clear_flag(tensorrt.BuilderFlag.TF32)
        timings = config.create_timing_cache(timing_cache.read_bytes() if timing_cache.exists() else b"")
        config.set_timing_cache(timings or config.create_timing_cache(b""), ignore_mismatch=False)
    if (engine := builder.build_serialized_network(network, config)) is None:
        raise AdsightError(f"TensorRT could not build {step.name}; its reasons are above")
    if timing_cache:
        timing_cache.write_bytes(config.get_timing_cache().serialize())
    return bytes(engine)


def _check_engines(bundle: Bundle, precision: str, folder: Path, ads: Sequence[str]) -> None:
    from polygraphy.backend.trt import EngineFromBytes, TrtRunner

    def as_step(runner: Any, step: Step) -> Forward:
        def run(tensors: Tensors) -> Tensors:
            outputs = runner.infer({tensor.name: tensors[tensor.name] for tensor in step.inputs})
            return {name: values.copy() for name, values in outputs.items()}  # The runner reuses its buffers.

        return run

    with ExitStack() as stack:
        engines = [
            as_step(stack.enter_context(TrtRunner(EngineFromBytes(plan_path(folder, step).read_bytes()))), step)
            for step in graph_steps(bundle.shapes)
        ]
        gaps = batched_gaps("tensorrt", precision, engines, probe_tensors(bundle, ads), [1, GPU_BATCHES[-1]])
    print(*within_tolerance(gaps, "the engines disagree with the FP32 graphs"), sep="\n", file=sys.stderr)


def _gpu_name() -> str:
    from cuda.bindings import runtime

    try:
        status, device = runtime.cudaGetDeviceProperties(0)
    except RuntimeError as error:
        status, device = error, None
    if not device:
        raise AdsightError(f"building engines needs an NVIDIA GPU, and CUDA says {status!r}; --check needs none")
    return f"{device.name.decode().partition(chr(0))[0]} sm{device.major}{device.minor}"
