"""Checks and times adsight on this machine's NVIDIA GPU: `make gpu-check`, or `python benchmarks/gpu.py ADS...`.

engines         builds the TensorRT engines, and compares them with FP32 at batch 1 and at the largest batch
torch           the same comparison for the PyTorch runtime, and its speed beside eager PyTorch
torch-tensorrt  the same for Torch-TensorRT
serve           starts the GPU ensemble with Docker Compose on loopback, and runs Locust against it
"""

import argparse
import functools
import itertools
import os
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from adsight import Ad, AdsightError, Scorer
from adsight.bundle import Bundle, open_bundle, shipped_presets, ships_whole
from adsight.ensemble import GPU_BATCHES, join_ads
from adsight.pipeline import run_one
from adsight.results import expect_result
from adsight.runtimes import require_runtime
from adsight.settings import Settings
from adsight.system.command_line import run_command
from adsight.vocabulary import SCORE_RANGES
from adsight_client.client import DEFAULT_SERVER
from adsight_export.engines import cached_engines
from adsight_export.parity import TOLERANCES, runtime_gaps, within_tolerance
from adsight_export.probes import probe_tensors
from baselines import eager_steps
from harness import ads_parser, chosen_ads, print_table, score_all, seconds, write_copies
from load import Locust, print_profiles

PARTS = ("engines", "torch", "torch-tensorrt", "serve")
# Tries the PyTorch parts without a GPU.
REHEARSAL = "torch-cpu"
CHECKED_ADS = 32
COMPOSE_FILE = Path(__file__).parents[1] / "deploy/compose.yaml"


def rate(score: Callable[[list[bytes]], object], files: list[bytes], count: int) -> float:
    ads = [*itertools.islice(itertools.cycle(files), count)]
    score(ads[: GPU_BATCHES[-1]])
    return count / seconds(lambda: score(ads))


def eager(preset: str, weights: Path | None, device: str, batch_size: int) -> Callable[[list[bytes]], None]:
    """Decodes on every core, one batch ahead of the networks."""
    decode, *networks = eager_steps(preset, weights, device).values()
    pool = ThreadPoolExecutor(Settings().thread_count)

    def score(files: list[bytes]) -> None:
        batches = (
            pool.map(lambda file: run_one([decode], Ad(file).to_tensors()), files[start : start + batch_size])
            for start in range(0, len(files), batch_size)
        )
        for decoded, _ in itertools.pairwise(itertools.chain(batches, [iter(())])):
            outputs: dict[str, Any] = run_one(networks, join_ads([*decoded]))
            torch.cat([outputs[name] for name in SCORE_RANGES]).cpu()

    return score


def widest_mean_gap(scorer: Scorer, ads: list[Path]) -> float:
    """From the encoded files, so that it counts the other decoder too."""
    with Scorer(scorer.bundle.folder, runtime="onnxruntime", precision="fp32") as reference:
        first, second = ([expect_result(each).all_scores for each in way.stream(ads)] for way in (scorer, reference))
    return max(
        sum(abs(one[name] - other[name]) for one, other in zip(first, second, strict=True)) / len(ads) / (high - low)
        for name, (low, high) in SCORE_RANGES.items()
    )


def compare_runtimes(bundle: Bundle, runtimes: list[str], ads: list[Path], count: int) -> None:
    chosen = [Settings(str(bundle.folder), runtime) for runtime in runtimes]
    for settings in chosen:
        require_runtime(settings)
    device = "cuda" if chosen[0].on_gpu else "cpu"
    files, largest = [ad.read_bytes() for ad in ads], min(count, GPU_BATCHES[-1])
    batched = f"`{bundle.preset}` in eager PyTorch, FP32, batches of {largest}"
    rates = {
        "`paper` in eager PyTorch, FP32, one ad at a time": rate(
            eager("paper", None, device, 1), files, max(1, count // 20)
        ),
        batched: rate(eager(bundle.preset, bundle.folder, device, largest), files, max(largest, count // 4)),
    }
    gaps = {}
    for settings in chosen:
        checked = runtime_gaps(bundle, settings, probe_tensors(bundle, [*map(str, ads[:CHECKED_ADS])]), [1, largest])
        print(*within_tolerance(checked, f"{settings.runtime} disagrees with the FP32 graphs"), sep="\n")
        with Scorer(**vars(settings)) as scorer:
            name = f"`{bundle.preset}` on `{settings.runtime}`, {settings.precision}"
            rates[name] = rate(functools.partial(score_all, scorer), files, count)
            gaps[name] = widest_mean_gap(scorer, ads[:CHECKED_ADS])
    print_table(
        [
            f"On {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}",
            "Ads a second",
            "Over eager batches",
            "Mean gap from FP32",
        ],
        (
            [name, f"{each:.1f}", f"{each / rates[batched]:.1f}x", f"{gaps[name]:.2%}" if name in gaps else ""]
            for name, each in rates.items()
        ),
    )
    if not max(gaps.values()) <= TOLERANCES["fp16"]:
        raise AdsightError("from encoded files, a score is more than 1% of its range from FP32")


def load_the_container(model: str, ads: Path) -> None:
    if model not in shipped_presets():
        raise AdsightError("serve takes a preset; start your own bundle's container, and give it to benchmarks/load.py")
    # A project of its own, so that stopping it leaves the user's containers alone.
    compose = ["docker", "compose", "--project-name=adsight-check", "--file", str(COMPOSE_FILE)]
    run = functools.partial(subprocess.run, check=True, env=os.environ | {"ADSIGHT_MODEL": model})
    try:
        run([*compose, "build", "gpu"])
        if not ships_whole(model):
            run([*compose, "run", "--rm", "gpu", "adsight-export", "bundle", model])
        run([*compose, "up", "--wait", "gpu"])
        print("TensorRT engines, fp16, on Triton")
        processes = max(1, Settings().thread_count // 4)
        print_profiles(Locust(DEFAULT_SERVER, ads, Path("runs/gpu-load"), 60, processes), users=4 * GPU_BATCHES[-1])
    finally:
        run([*compose, "down", "gpu"])


def check(arguments: argparse.Namespace) -> None:
    bundle, parts = open_bundle(arguments.model), arguments.parts
    with tempfile.TemporaryDirectory() as folder:
        ads = write_copies(chosen_ads(arguments), Path(folder, "ads"), (1080, 1080))
        if "engines" in parts:
            arguments.extra = "tensorrt"
            print(f"The engines are in {cached_engines(bundle, 'fp16', [*map(str, ads[:CHECKED_ADS])])}")
        if runtimes := [part for part in parts if part.startswith("torch")]:
            compare_runtimes(bundle, runtimes, ads, arguments.scored)
        if "serve" in parts:
            load_the_container(arguments.model, ads[0].parent)


def main(argv: list[str] | None = None) -> int:
    parser = ads_parser(__doc__, count=1000)
    parser.add_argument("--model", default=Settings.model)
    parser.add_argument("--parts", nargs="+", choices=[*PARTS, REHEARSAL], default=PARTS)
    parser.add_argument("--scored", type=int, default=20_000, help="ads that each runtime is timed on, with repeats")
    parser.set_defaults(run=check)
    return run_command(parser, argv)


if __name__ == "__main__":
    raise SystemExit(main())
