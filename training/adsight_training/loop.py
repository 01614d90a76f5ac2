"""The one training loop: seeded, resumable, and keeping the averaged weights that validate best."""

import copy
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm import tqdm

from adsight.errors import AdsightError
from adsight.system.files import atomic_write

type Provenance = dict[str, str]
"""What a network is made from, besides its schedule. A checkpoint resumes only a run with the same."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    validate_every: int
    seed: int = 0
    patience: int | None = None
    """Early stopping: the run ends after this many validations in a row without a new best."""
    annealed: bool = True
    """Warm up, lower the rate to nearly 0, and average the weights. Otherwise the rate is constant, as in the paper."""


@dataclass(frozen=True)
class Task[Network: nn.Module]:
    network: Network
    optimiser: torch.optim.Optimizer
    loss: Callable[[np.random.Generator, float], Tensor]
    """Draws a batch and returns its loss, given the share of the run that is done."""
    validate: Callable[[Network], float]
    """Higher is better."""
    weights: Callable[[dict[str, Tensor]], dict[str, Tensor]] = dict
    """Turns the network's state into the weights to save."""


def adamw(network: nn.Module, schedule: Schedule) -> torch.optim.AdamW:
    """AdamW that spares biases and norms from decay."""
    matrices, vectors = matrices_and_vectors(network)
    groups = [{"params": matrices, "weight_decay": schedule.weight_decay}, {"params": vectors, "weight_decay": 0}]
    return torch.optim.AdamW(groups, schedule.learning_rate, fused=True)


def matrices_and_vectors(network: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """Of the parameters that are not frozen."""
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return [each for each in trained if each.ndim > 1], [each for each in trained if each.ndim <= 1]


def train[Network: nn.Module](task: Task[Network], schedule: Schedule, weights: Path, provenance: Provenance) -> None:
    """Trains, or resumes from the checkpoint beside `weights`, and writes the best weights there."""
    checkpoint, provenance = weights.with_suffix(".checkpoint"), provenance | {"settings": repr(schedule)}
    averaged = copy.deepcopy(task.network).eval()
    parts: dict[str, Any] = {"network": task.network, "averaged": averaged, "optimiser": task.optimiser}
    done, best, best_step = 0, -math.inf, 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu")
        _check_provenance(checkpoint, saved.get("provenance", {}), provenance)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        done, best, best_step = saved["done"], saved["best"], saved["best_step"]

    progress = tqdm(range(done, schedule.steps), weights.stem, schedule.steps, initial=done, mininterval=5)
    for step in progress:
        if schedule.patience and step >= best_step + schedule.patience * schedule.validate_every:
            break
        loss = _take_step(task, schedule, step)
        _average(averaged, task.network, decay=min(0.998, (1 + step) / (10 + step)) if schedule.annealed else 0)
        progress.set_postfix(loss=f"{loss:.3f}", best=f"{best:.4f}", refresh=False)
        if (step + 1) % schedule.validate_every and step + 1 < schedule.steps:
            continue
        with torch.no_grad():
            quality = task.validate(averaged)
        progress.write(f"{weights.stem}: step {step + 1}, holdout {quality:.4f}", sys.stderr)
        if quality >= best:
            best, best_step = quality, step + 1
            save_weights(task.weights(averaged.state_dict()), weights)
        state = {name: part.state_dict() for name, part in parts.items()}
        progress_made = {"done": step + 1, "best": best, "best_step": best_step}
        with atomic_write(checkpoint) as partial:
            torch.save({**state, "provenance": provenance, **progress_made}, partial)


def save_weights(state: dict[str, Tensor], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as partial:
        save_file({name: value.contiguous() for name, value in state.items()}, partial)


def _check_provenance(checkpoint: Path, saved: Provenance, given: Provenance) -> None:
    for what, value in given.items():
        if saved.get(what) != value:
            raise AdsightError(
                f"{checkpoint} was made with other {what} ({saved.get(what, 'unknown')}, not {value}); "
                "use another --run, or delete the checkpoint to train anew"
            )


def _take_step[Network: nn.Module](task: Task[Network], schedule: Schedule, step: int) -> float:
    # Every step has its own seed, so a resumed run repeats an unbroken one exactly.
    rng = np.random.default_rng([schedule.seed, step])
    torch.manual_seed(rng.integers(2**63))
    share_done = step / schedule.steps
    warm_up = min(1.0, (step + 1) / (0.03 * schedule.steps))
    for group in task.optimiser.param_groups if schedule.annealed else ():
        group["lr"] = group.setdefault("peak_lr", group["lr"]) * warm_up * (1 - 0.98 * share_done)

    task.network.train()
    loss = task.loss(rng, share_done)
    task.optimiser.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(task.network.parameters(), 10.0, error_if_nonfinite=True)
    task.optimiser.step()
    return loss.item()


def _average(averaged: nn.Module, network: nn.Module, decay: float) -> None:
    """Of what training changes: buffers, and the parameters that are not frozen."""
    frozen = {name for name, parameter in network.named_parameters() if not parameter.requires_grad}
    old, new = (
        [value for name, value in each.state_dict().items() if value.is_floating_point() and name not in frozen]
        for each in (averaged, network)
    )
    get_ema_multi_avg_fn(decay)(old, new, None)
