"""Compiles a bundle's graphs to strongly typed TensorRT engines, and keeps those that agree with FP32."""

import importlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from adsight.bundle import Bundle
from adsight.ensemble import GPU_BATCHES, Step, Tensors, graph_steps
from adsight.errors import AdsightError, WriteError
from adsight.runtimes.cache import derivation_hash
from adsight.runtimes.precision import derive_graph
from adsight.settings import Settings
from adsight.steps.base import Forward
from adsight_export.parity import Gap, batched_gaps, runtime_gaps, within_tolerance
from adsight_export.probes import probe_tensors
from adsight_export.staging import staged

OLDEST_DRIVER = 580  # For any CUDA 13.


def cached_engines(bundle: Bundle, precision: str, ads: Sequence[str]) -> Path:
    """The folder of `STEP.plan` files for this bundle, GPU and TensorRT. `ads` are checked even on cached ones."""
    tensorrt = importlib.import_module("tensorrt")
    home = user_cache_path("adsight") / "engines" / re.sub(r"[^\w.]+", "-", f"{_gpu_name()} {tensorrt.__version__}")
    load_cuda_runtime()  # The check needs it, and comes after minutes of building.
    folder = home / f"{bundle.preset}-{bundle.content_hash[:16]}-{precision}-{derivation_hash()[:8]}"
    if not folder.exists():
        try:
            with staged(folder) as new:
                for step in graph_steps(bundle.shapes):
                    print(f"building {step.name}", file=sys.stderr, flush=True)
                    graph = derive_graph(bundle.graph_path(step.name), precision)
                    plan_path(new, step).write_bytes(compile_graph(graph, step, home / "timing.cache"))
                _check_engines(bundle, precision, new, ads)
        except WriteError:
            if not folder.exists():  # Otherwise another process has built them in the meantime.
                raise
    elif ads:
        _check_engines(bundle, precision, folder, ads)
    return folder


def plan_path(folder: Path, step: Step) -> Path:
    return folder / f"{step.name}.plan"


def check_compilation(bundle: Bundle, ads: Sequence[str]) -> Iterator[str | Gap]:
    """TensorRT for RTX builds without a GPU, but cannot run there, so ONNX Runtime checks the FP16 graphs' numbers."""
    tensorrt = use_tensorrt_rtx()
    for precision in ("fp32", "fp16"):
        for step in graph_steps(bundle.shapes):
            compile_graph(derive_graph(bundle.graph_path(step.name), precision), step)
            yield f"{step.name} compiles in {precision} with tensorrt-rtx {tensorrt.__version__}"
    gaps = runtime_gaps(bundle, Settings(str(bundle.folder), "onnxruntime", "fp16"), probe_tensors(bundle, ads))
    yield from within_tolerance(gaps, "the FP16 graphs disagree with FP32")


def use_tensorrt_rtx() -> Any:
    """Has Polygraphy drive TensorRT for RTX, which it decides on its first import."""
    tensorrt = importlib.import_module("tensorrt_rtx")
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
    return tensorrt


def compile_graph(graph: bytes, step: Step, timing_cache: Path | None = None) -> bytes:
    from polygraphy.backend import trt
    from polygraphy.exception import PolygraphyException
    from polygraphy.logger import G_LOGGER

    profile = trt.Profile()
    for tensor in step.inputs:
        smallest, largest = ((size, *tensor.shape) for size in (GPU_BATCHES[0], GPU_BATCHES[-1]))
        profile.add(tensor.name, smallest, largest, largest)
    cache = str(timing_cache) if timing_cache else None
    try:
        with G_LOGGER.verbosity(G_LOGGER.ERROR):
            _, network, _ = parsed = trt.network_from_onnx_bytes(graph, strongly_typed=True)
            # A graph with a fixed batch builds without complaint, and then serves only the first image of each.
            if any(network.get_output(index).shape[0] != -1 for index in range(network.num_outputs)):
                raise AdsightError(f"an output of {step.name} has a fixed batch size")
            # TF32 would round the sums and box coordinates that the graph keeps in FP32.
            config = trt.CreateConfig(tf32=False, profiles=[profile], load_timing_cache=cache)
            return bytes(trt.engine_bytes_from_network(parsed, config, save_timing_cache=cache))
    except PolygraphyException as error:
        raise AdsightError(f"TensorRT could not build {step.name}: {error}") from error


def load_cuda_runtime() -> None:
    """Polygraphy looks for libcudart where CUDA 12's wheel had it, and on LD_LIBRARY_PATH."""
    from cuda.pathfinder import load_nvidia_dynamic_lib
    from polygraphy import cuda

    folder = os.path.dirname(load_nvidia_dynamic_lib("cudart").abs_path or "")
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), folder]))
    cuda.wrapper()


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
        raise AdsightError(
            f"building engines needs an NVIDIA GPU with driver {OLDEST_DRIVER} or later, and CUDA says {status!r}; "
            "--check needs none"
        )
    return f"{device.name.decode().partition(chr(0))[0]} sm{device.major}{device.minor}"
