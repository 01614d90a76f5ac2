"""Makes the encoder's matrices narrower and coarser in closed form, so that each layer's output changes least."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from adsight.networks.encoder import WEIGHTS_PER_STEP, EncoderSize, build_encoder, encode, matrices
from adsight.runtimes.precision import INT4_RANGE, STEP_SUFFIX
from adsight_training.devices import mixed_precision

# As a share of the inputs' mean square. It keeps weights as they were where the sample says little.
DAMPING = 0.01
PRUNING_ROUNDS = 4
_POSITIONS = "embeddings.position_embedding.weight"


@torch.no_grad()
def resampled(whole: Any, input_side: int) -> Any:
    """The encoder for a smaller picture: its positions are interpolated, and nothing else changes."""
    encoder, state = build_encoder(EncoderSize(input_side, whole.config.intermediate_size)), whole.state_dict()
    grid = whole.embeddings.position_embedding.weight.T.unflatten(
        1, (whole.config.image_size // whole.config.patch_size, -1)
    )
    grid = functional.interpolate(grid[None], (input_side // whole.config.patch_size,) * 2, mode="bicubic")
    encoder.load_state_dict(encoder.state_dict() | state | {_POSITIONS: grid[0].flatten(1).T})
    return encoder.to(grid.device)


@torch.no_grad()
def pruned(wide: Any, size: EncoderSize, batches: Iterable[Tensor]) -> Any:
    """Drops the MLPs' units that the others predict best, and lets the others stand in for them."""
    names = [f"encoder.layers.{index}.mlp" for index in range(len(wide.encoder.layers))]
    moments = _input_moments(wide, [f"{name}.fc2" for name in names], batches)
    encoder, state = build_encoder(size), wide.state_dict()
    for name in names:
        kept, state[f"{name}.fc2.weight"] = fewer_inputs(
            state[f"{name}.fc2.weight"], moments[f"{name}.fc2"], size.mlp_width
        )
        state |= {key: state[key][kept] for key in (f"{name}.fc1.weight", f"{name}.fc1.bias")}
    encoder.load_state_dict(encoder.state_dict() | {key: each for key, each in state.items() if STEP_SUFFIX not in key})
    return encoder.to(state[_POSITIONS].device)


@torch.no_grad()
def round_to_4_bits(encoder: nn.Module, batches: Iterable[Tensor]) -> None:
    """Puts every matrix on its grid, in place."""
    layers = [name for name, layer in encoder.named_modules() if isinstance(layer, nn.Linear)]
    moments = _input_moments(encoder, layers, batches)
    for name, matrix in matrices(encoder).items():
        # The pooling head's packed projection is no layer of its own.
        moment = moments.get(name.removesuffix(".weight"), torch.eye(matrix.shape[1], device=matrix.device))
        rounded, steps = gptq(matrix, moment)
        matrix.copy_(rounded)
        encoder.get_buffer(name + STEP_SUFFIX).copy_(steps)


def gptq(matrix: Tensor, moment: Tensor) -> tuple[Tensor, Tensor]:
    """The rounded matrix and its steps. Later columns make up for each one's error (Frantar et al., 2023)."""
    columns, steps = matrix.T.clone(memory_format=torch.contiguous_format), []
    spread = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(moment.double())), upper=True).float()
    for start in range(0, len(columns), WEIGHTS_PER_STEP):
        end = start + WEIGHTS_PER_STEP
        step, errors = _best_step(columns[start:end]), []
        for index in range(start, end):
            rounded = _rounded(columns[index], step)
            errors.append((columns[index] - rounded) / spread[index, index])
            columns[index] = rounded
            columns[index + 1 : end] -= spread[index, index + 1 : end, None] * errors[-1]
        columns[end:] -= spread[start:end, end:].T @ torch.stack(errors)
        steps.append(step)
    return columns.T, torch.stack(steps, dim=1)


def _best_step(group: Tensor) -> Tensor:
    """For each output, the step with least error. Its sign gives the largest weight the grid's longer end."""
    largest = group.gather(0, group.abs().argmax(dim=0)[None])
    steps = (largest / INT4_RANGE[0] * torch.linspace(0.8, 1.05, 6, device=group.device)[:, None]).half().float()
    steps = steps.where(steps.abs() > 1e-4, 1e-4).half().float()
    errors = (_rounded(group, steps[:, None]) - group).square().sum(dim=1)
    return steps.gather(0, errors.argmin(dim=0)[None])[0]


def _rounded(weights: Tensor, step: Tensor) -> Tensor:
    return (weights / step).round().clamp(*INT4_RANGE) * step


def fewer_inputs(matrix: Tensor, moment: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The inputs to keep, and the matrix for them, by Hassibi and Stork's Optimal Brain Surgeon."""
    kept, inverse = (
        torch.arange(len(moment), device=matrix.device),
        torch.cholesky_inverse(torch.linalg.cholesky(moment)),
    )
    for left in torch.linspace(len(moment), count, PRUNING_ROUNDS + 1)[1:].round().int().tolist():
        order = (matrix.square().sum(dim=0) / inverse.diagonal()).argsort(descending=True)
        stay, go = order[:left].sort().values, order[left:]
        stand_in = torch.linalg.solve(inverse[go][:, go], inverse[go][:, stay])
        matrix = matrix[:, stay] - matrix[:, go] @ stand_in
        kept, inverse = kept[stay], inverse[stay][:, stay] - inverse[stay][:, go] @ stand_in
    return kept, matrix


def _input_moments(encoder: nn.Module, layers: list[str], batches: Iterable[Tensor]) -> dict[str, Tensor]:
    """The damped second moment of what each linear layer reads."""
    sums: dict[str, Tensor] = {}

    def add(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        rows = inputs[0].flatten(0, -2).float()
        with torch.autocast(rows.device.type, enabled=False):  # In bfloat16 it would not stay positive definite.
            sums[name] = rows.T @ rows + sums.get(name, 0)

    hooks = [encoder.get_submodule(name).register_forward_pre_hook(functools.partial(add, name)) for name in layers]
    with mixed_precision(encoder):
        for canvases in batches:
            encode(encoder, canvases)
    for hook in hooks:
        hook.remove()
    for moment in sums.values():
        moment /= moment.diagonal().mean()
        moment.diagonal().add_(DAMPING)
    return sums
