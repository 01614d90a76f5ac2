"""The one training loop: seeded, resumable, and keeping the averaged weights that validate best."""

import copy
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm import tqdm

from adsight.errors import AdsightError

Network = TypeVar("Network", bound=nn.Module)
Item = TypeVar("Item")


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    validate_every: int
    seed: int = 0
    head_rate: float = 1
    """New layers on top of a pretrained encoder learn at this multiple of the rate."""
    patience: int | None = None
    """Early stopping: the run ends after this many validations in a row without a new best."""
    annealed: bool = True
    """Warm up, lower the rate to nearly 0, and average the weights. Otherwise the rate is constant, as in the paper."""


@dataclass(frozen=True)
class Task(Generic[Network]):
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
    groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            rate = schedule.learning_rate * (1 if name.startswith("encoder.") else schedule.head_rate)
            groups[rate, schedule.weight_decay * (parameter.ndim > 1)].append(parameter)
    return torch.optim.AdamW(
        [{"params": parameters, "lr": rate, "weight_decay": decay} for (rate, decay), parameters in groups.items()],
        fused=True,
    )


def draw_from_pools(pools: Sequence[tuple[Sequence[Item], float]], rng: np.random.Generator, count: int) -> list[Item]:
    """Random items, with each pool's number as near its share as can be. Empty pools are passed over."""
    filled = [(items, share) for items, share in pools if len(items)]
    bounds = np.cumsum([share for _, share in filled])
    places = np.searchsorted(bounds / bounds[-1], (np.arange(count) + rng.random()) / count)
    return [filled[place][0][rng.integers(len(filled[place][0]))] for place in places]


def train(task: Task[Network], schedule: Schedule, weights: Path) -> None:
    """Trains, or resumes from the checkpoint beside `weights`, and writes the best weights there."""
    checkpoint = weights.with_suffix(".checkpoint")
    averaged = copy.deepcopy(task.network).eval()
    parts: dict[str, Any] = {"network": task.network, "averaged": averaged, "optimiser": task.optimiser}
    done, best, best_step = 0, -math.inf, 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu")
        if saved["schedule"] != asdict(schedule):
            raise AdsightError(f"{checkpoint} was made with {saved['schedule']}; repeat those or use another --run")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        done, best, best_step = saved["done"], saved["best"], saved["best_step"]

    weights.parent.mkdir(parents=True, exist_ok=True)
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
        partial = weights.with_suffix(".partial")
        if quality >= best:
            best, best_step = quality, step + 1
            save_weights(task.weights(averaged.state_dict()), weights)
        state = {name: part.state_dict() for name, part in parts.items()}
        progress_made = {"done": step + 1, "best": best, "best_step": best_step}
        torch.save({**state, "schedule": asdict(schedule), **progress_made}, partial)
        partial.replace(checkpoint)


def save_weights(state: dict[str, Tensor], path: Path) -> None:
    save_file({name: value.contiguous() for name, value in state.items()}, partial := path.with_suffix(".partial"))
    partial.replace(path)


def _take_step(task: Task[Network], schedule: Schedule, step: int) -> float:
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
    old, new = (
        [value for value in each.state_dict().values() if value.is_floating_point()] for each in (averaged, network)
    )
    get_ema_multi_avg_fn(decay)(old, new, None)
