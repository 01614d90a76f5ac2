"""Eager PyTorch in FP32, which the runtimes' rates are measured against."""

import itertools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from adsight import Ad
from adsight.bundle import open_bundle
from adsight.ensemble import join_ads
from adsight.pipeline import run_one
from adsight.settings import Settings
from adsight.vocabulary import SCORE_RANGES
from baselines import eager_steps
from gpu_parts.trial import Trial, print_rate


def time_baselines(trial: Trial) -> None:
    bundle = open_bundle(trial.model)
    _time(trial, bundle.preset, bundle.folder, trial.largest_batch)
    _time(trial, "paper", None, 1)


def _time(trial: Trial, preset: str, weights: Path | None, batch_size: int) -> None:
    """Decodes on every core, one batch ahead of the networks."""
    decode, *networks = eager_steps(preset, weights, trial.device).values()

    def score(batches: Iterable[list[bytes]]) -> int:
        decoding = (pool.map(lambda file: run_one([decode], Ad(file).to_tensors()), batch) for batch in batches)
        count = 0
        for decoded, _ in itertools.pairwise(itertools.chain(decoding, [iter(())])):
            outputs: dict[str, Any] = run_one(networks, join_ads([*decoded]))
            count += len(torch.cat([outputs[name] for name in SCORE_RANGES], dim=1).cpu())
        return count

    files, name = trial.files, f"`{preset}` in eager PyTorch, FP32, batches of {batch_size}"
    with ThreadPoolExecutor(Settings().thread_count) as pool:
        score([next(trial.batches(files, batch_size))])
        print_rate(name, lambda: score(trial.batches(files, batch_size)))
