"""The SigLIP 2 image encoder, whole or made small, and the features that the U-Net and SSAT read from it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from adsight.bundle import ENCODER
from adsight.runtimes.precision import STEP_SUFFIX

WIDTH = 768
TAPPED_LAYERS = (3, 6, 9, 12)
WEIGHTS_PER_STEP = 64


class Features(NamedTuple):
    patches: Tensor
    """(B, tapped layers, WIDTH, side, side), on the canvas that the encoder saw."""
    pooled: Tensor
    """(B, WIDTH): the encoder's own summary of the image."""


@dataclass(frozen=True)
class EncoderSize:
    input_side: int = 224
    mlp_width: int = 3072

    @property
    def is_whole(self) -> bool:
        return self == EncoderSize()


def build_encoder(size: EncoderSize) -> Any:
    """With weights of 0. A small one also holds the steps of the 4-bit grids on which its matrices lie."""
    siglip = _siglip()
    with torch.device("meta"):  # Drawing 90 million random numbers takes seconds.
        encoder = siglip.SiglipVisionModel(
            siglip.SiglipVisionConfig(image_size=size.input_side, intermediate_size=size.mlp_width)
        )
        encoder.head.mlp = siglip.SiglipMLP(siglip.SiglipVisionConfig())
    for parameter in encoder.to_empty(device="cpu").eval().requires_grad_(False).parameters():
        parameter.zero_()
    encoder.embeddings.position_ids = torch.arange(encoder.embeddings.num_positions)[None]
    for name, matrix in {} if size.is_whole else matrices(encoder).items():
        owner, _, own_name = name.rpartition(".")
        steps = torch.ones(len(matrix), matrix.shape[1] // WEIGHTS_PER_STEP)
        encoder.get_submodule(owner).register_buffer(own_name + STEP_SUFFIX, steps)
    return encoder


def pretrained_encoder() -> Any:
    """The whole encoder, from the model hub."""
    return _siglip().SiglipVisionModel.from_pretrained(ENCODER).eval().requires_grad_(False)


def matrices(encoder: nn.Module) -> dict[str, Tensor]:
    """The weights of its linear layers, which are 99% of it."""
    return {name: each for name, each in encoder.named_parameters() if each.ndim == 2 and "embedding" not in name}


def encode(encoder: Any, canvas: Tensor) -> Features:
    """For uint8 canvases (B, S, S, 3)."""
    patches = encoder.embeddings.patch_embedding(_shrunk(canvas, encoder.config.image_size) / 127.5 - 1)
    tokens, tapped = patches.flatten(2).transpose(1, 2) + encoder.embeddings.position_embedding.weight, []
    for depth, layer in enumerate(encoder.encoder.layers, 1):
        tokens = layer(tokens, None)
        if depth in TAPPED_LAYERS:
            # From the sixth layer on, a few tokens are fifty times the size of the rest.
            tapped.append(functional.layer_norm(tokens, [WIDTH]).transpose(1, 2))
    pooled = _attention_pool(encoder.head, encoder.post_layernorm(tokens))
    return Features(torch.stack(tapped, dim=1).unflatten(3, patches.shape[2:]), pooled)


def _shrunk(canvas: Tensor, side: int) -> Tensor:
    """What `canvas_pixels` gives, without reordering the large image. Bilinear weights repeat every few pixels."""
    repeats = math.gcd(canvas.shape[1], side)
    before, after = (torch.arange(length // repeats, device=canvas.device) + 0.5 for length in (canvas.shape[1], side))
    weights = (1 - (after[:, None] * canvas.shape[1] / side - before).abs()).relu()

    def shorten(pixels: Tensor) -> Tensor:
        """(B, H, W, 3) becomes (B, W, side, 3)."""
        rows = weights @ pixels.flatten(2).unflatten(1, (repeats, -1))
        return rows.flatten(1, 2).unflatten(2, (-1, 3)).transpose(1, 2)

    with torch.autocast(canvas.device.type, enabled=False):
        return shorten(shorten(canvas.float())).permute(0, 3, 1, 2)


def _attention_pool(head: Any, tokens: Tensor) -> Tensor:
    """What `head` computes. With one query, no token needs a key or a value of its own."""
    attention = head.attention
    to_query, to_key, to_value = attention.in_proj_weight.unflatten(0, (3, attention.num_heads, -1))
    query_bias, _, value_bias = attention.in_proj_bias.unflatten(0, (3, attention.num_heads, -1))
    query = (to_query * head.probe).sum(dim=2) + query_bias
    probes = (query[..., None] * to_key).sum(dim=1) / attention.head_dim**0.5
    mixed = (tokens @ probes.T).softmax(dim=1).transpose(1, 2) @ tokens
    values = (mixed[:, :, None] @ to_value.transpose(1, 2))[:, :, 0] + value_bias
    pooled = attention.out_proj(values.flatten(1)[:, None])  # As a token, its layers export as those that run in int8.
    return (pooled + head.mlp(head.layernorm(pooled)))[:, 0]


def _siglip() -> Any:
    from transformers import logging  # Seconds that `paper` and the detector need not pay.
    from transformers.models.siglip import modeling_siglip

    logging.set_verbosity_error()  # It would list each unused weight of the text encoder.
    logging.disable_progress_bar()
    return modeling_siglip
