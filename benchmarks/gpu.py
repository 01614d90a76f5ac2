"""Checks and times adsight on this machine's NVIDIA GPU: `make gpu-check`, or `python benchmarks/gpu.py ADS...`.

nvjpeg          compares nvJPEG with our decoder, alone and from three workers on a busy GPU, and times both
graphs          compares CUDA graphs that three workers share with eager PyTorch
torch           compares the PyTorch runtime with FP32, and times it
eager           times eager PyTorch, the baseline
engines         builds the TensorRT engines, and compares them with FP32 at batch 1 and at the largest batch
serve           starts the container on loopback, compares alternating and concurrent ads with FP32, and runs Locust
torch-tensorrt  as torch, for Torch-TensorRT

Each part runs in a process of its own, or says what it lacks. The first two need only PyTorch and torchvision.
"""

from gpu_parts.imports import make_adsight_importable

make_adsight_importable()

import argparse
import importlib.util
import multiprocessing
import pkgutil
import shutil
import signal
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from adsight import AdsightError
from adsight.settings import Settings
from gpu_parts.trial import Trial
from harness import ads_parser, chosen_ads, print_table, write_copies


@dataclass(frozen=True)
class Part:
    function: str
    modules: tuple[str, ...]
    rehearses: bool = True


TORCH = ("torch", "torchvision")
NETWORKS = (*TORCH, "onnx", "safetensors", "timm", "transformers", "ultralytics", "cv2", "loky")
FP32 = ("onnx", "onnxruntime", "loky")
# The quick and the most telling come first.
PARTS = {
    "nvjpeg": Part("gpu_parts.nvjpeg:check", TORCH),
    "graphs": Part("gpu_parts.graphs:check", TORCH),
    "torch": Part("gpu_parts.runtimes:check_torch", (*NETWORKS, *FP32)),
    "eager": Part("gpu_parts.eager:time_baselines", (*NETWORKS, *FP32, "tritonclient", "h2", "psutil")),
    "engines": Part("gpu_parts.runtimes:check_engines", (*FP32, "tensorrt", "polygraphy", "cuda"), rehearses=False),
    "serve": Part("gpu_parts.serve:check", (*FP32, "tritonclient", "locust")),
    "torch-tensorrt": Part("gpu_parts.runtimes:check_torch_tensorrt", (*NETWORKS, *FP32, "torch_tensorrt"), False),
}
PASSED, NOT_RUN = "passed", "not run"
GRACE_S = 15


def gpu_name() -> str | None:
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    print(f"Python {sys.version.split()[0]}, PyTorch {torch.__version__}", flush=True)
    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def obstacles(name: str, trial: Trial, has_gpu: bool) -> list[str]:
    part = PARTS[name]
    lacking = [module for module in dict.fromkeys(part.modules) if not importlib.util.find_spec(module)]
    if name == "serve" and trial.server:
        return lacking
    if name == "serve" and not trial.rehearsal and not shutil.which("docker"):
        lacking.append("Docker or --server")
    if not (part.rehearses if trial.rehearsal else has_gpu):
        lacking.append("a GPU")
    return lacking


def run_here(function: str, trial: Trial) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that a part stops what it has started.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        pkgutil.resolve_name(function)(trial)
    except (AdsightError, ModuleNotFoundError) as error:
        sys.exit(str(error))


def run_apart(function: str, trial: Trial, limit_s: float) -> str:
    """A fault in CUDA spoils its whole process, and a hang there cannot be interrupted."""
    process = multiprocessing.get_context("spawn").Process(target=run_here, args=(function, trial))
    process.start()
    try:
        process.join(limit_s)
        if process.is_alive():
            return "out of time; run it alone, or raise --minutes"
        return f"failed with status {process.exitcode}" if process.exitcode else PASSED
    finally:
        process.terminate()
        process.join(GRACE_S)
        process.kill()


def check(arguments: argparse.Namespace, folder: Path) -> dict[str, str]:
    """Each part's outcome."""
    deadline = time.monotonic() + 60 * arguments.minutes - GRACE_S
    gpu = gpu_name()
    print("A rehearsal on the CPU, which says nothing of a GPU" if arguments.rehearse else f"GPU: {gpu}", flush=True)
    if not (ads := write_copies(chosen_ads(arguments), folder / "ads", (1080, 1080))):
        raise AdsightError("there is no image among the ads")
    trial = Trial(ads, arguments.model, arguments.seconds, arguments.server, arguments.rehearse)
    lacking = {name: obstacles(name, trial, bool(gpu)) for name in arguments.parts}
    outcomes = {name: f"{NOT_RUN}: it needs {', '.join(needs)}" for name, needs in lacking.items() if needs}
    for name, outcome in outcomes.items():
        print(f"{name}: {outcome}", flush=True)
    runnable = [name for name in lacking if name not in outcomes]
    for name in runnable:
        started = time.monotonic()
        # One that hangs must leave time for the rest.
        limit_s = max(0, deadline - started) / (1 if name == runnable[-1] else 2)
        print(f"\n## {name}, within {limit_s:.0f} s\n", flush=True)
        outcomes[name] = run_apart(PARTS[name].function, trial, limit_s)
        print(f"{name}: {outcomes[name]} ({time.monotonic() - started:.0f} s)", flush=True)
    return {name: outcomes[name] for name in lacking}


def main(argv: list[str] | None = None) -> int:
    """0 if some part ran, and all that ran passed."""
    parser = ads_parser(__doc__, count=32)
    parser.add_argument("--model", default=Settings.model)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--minutes", type=float, default=8, help="for the whole run (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=5, help="for each timing (default: %(default)s)")
    parser.add_argument("--server", metavar="HOST:PORT", help="for serve: one that is yours to load")
    parser.add_argument("--rehearse", action="store_true", help="try the checks themselves on the CPU")
    try:
        with tempfile.TemporaryDirectory() as folder:
            outcomes = check(parser.parse_args(argv), Path(folder))
    except (AdsightError, OSError) as error:
        parser.error(str(error))
    print()
    print_table(["Part", "Outcome"], outcomes.items())
    return int({each for each in outcomes.values() if not each.startswith(NOT_RUN)} != {PASSED})


if __name__ == "__main__":
    raise SystemExit(main())
