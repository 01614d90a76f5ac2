"""Teaches a small encoder to give the whole one's features, through low-rank changes to its matrices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from adsight.networks.encoder import Features, encode
from adsight_training.data.pools import Pools, draw_from_pools
from adsight_training.devices import batch_for, mixed_precision, with_fast_matrices
from adsight_training.encoder.features import batched_features
from adsight_training.loop import Schedule, Task, adamw

RANK = 32
CHUNK = 16


@dataclass(frozen=True)
class DistillationSample:
    pixels: Tensor
    """uint8 (side, side, 3): the folded canvas at the small encoder's size."""
    wanted: Features


class LowRankAdapter(nn.Module):
    """LoRA (Hu et al., 2022): a frozen linear layer plus the product of two thin matrices."""

    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, RANK, bias=False, device=frozen.weight.device)
        self.up = nn.Linear(RANK, frozen.out_features, device=frozen.weight.device)
        for parameter in self.up.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.frozen(inputs) + self.up(self.down(inputs))


def distillation_task(
    encoder: Any, pools: Pools[DistillationSample], holdout: Sequence[DistillationSample], schedule: Schedule
) -> Task[nn.Module]:
    """`encoder` gains adapters. The weights that the task saves are a plain encoder's, with them merged."""
    adapted = _add_adapters(encoder)
    with_fast_matrices(encoder)
    encoder.set_attn_implementation("eager")  # The fused kind takes a quarter of each step to go backwards on a CPU.
    # A held-out ad or two have no spread to speak of.
    typical = [*holdout, *draw_from_pools(pools, np.random.default_rng(0), max(0, CHUNK - len(holdout)))]
    spreads = [each.var(dim=0) + 0.1 * each.var(dim=0).mean() for each in _summaries(_wanted(encoder, typical))]

    def error(student: nn.Module, batch: Sequence[DistillationSample]) -> Tensor:
        with mixed_precision(student):
            given = Features(*(each.float() for each in encode(student, batch_for(student, [x.pixels for x in batch]))))
        wanted = _wanted(student, batch, side=given.patches.shape[3])
        # Scores read the summaries, which differ little between ads, so their errors count in units of that.
        pairs = zip(_summaries(given), _summaries(wanted), spreads, strict=True)
        total = sum(((ours - theirs).square() / spread).mean() for ours, theirs, spread in pairs)
        return total + (given.patches - wanted.patches).square().mean() / wanted.patches.var(dim=(0, 3, 4)).mean()

    def loss(rng: np.random.Generator, _: float) -> Tensor:
        return error(encoder, draw_from_pools(pools, rng, schedule.batch_size))

    def validate(candidate: nn.Module) -> float:
        chunks = range(0, len(holdout), CHUNK)
        return -float(np.mean([error(candidate, holdout[start : start + CHUNK]).item() for start in chunks]))

    def merged(state: dict[str, Tensor]) -> dict[str, Tensor]:
        state = dict(state)
        for name in adapted:
            change = state.pop(f"{name}.up.weight") @ state.pop(f"{name}.down.weight")
            state[f"{name}.weight"] = state.pop(f"{name}.frozen.weight") + change
            state[f"{name}.bias"] = state.pop(f"{name}.frozen.bias") + state.pop(f"{name}.up.bias")
        return {name.replace(".frozen.", "."): values.float() for name, values in state.items()}

    return Task(encoder, adamw(encoder, schedule), loss, validate, merged)


def _add_adapters(encoder: nn.Module) -> list[str]:
    """To every linear layer of the transformer. The embeddings and norms are small enough to train whole."""
    layers = {name: each for name, each in encoder.named_modules() if isinstance(each, nn.Linear)}
    adapted = [name for name in layers if not name.startswith("head.")]
    for name in adapted:
        encoder.set_submodule(name, LowRankAdapter(layers[name]))
    for part in encoder.modules():
        if isinstance(part, nn.LayerNorm | nn.Embedding):
            part.requires_grad_(True)
    return adapted


def _wanted(network: nn.Module, batch: Sequence[DistillationSample], side: int = 1) -> Features:
    """The whole encoder's features, with its patches averaged onto a grid of `side`."""
    patches, pooled = batched_features(network, [sample.wanted for sample in batch])
    return Features(
        functional.adaptive_avg_pool2d(patches.flatten(1, 2), side).unflatten(1, patches.shape[1:3]), pooled
    )


def _summaries(features: Features) -> tuple[Tensor, Tensor]:
    return features.patches.mean(dim=(3, 4)), features.pooled
