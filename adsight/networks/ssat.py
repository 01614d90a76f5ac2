"""The Saliency-Social Attention Transformer (Zhang, 2025), sections 2.3 to 2.5."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

import timm
import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional

from adsight.ensemble import Shapes
from adsight.networks.fitted import FittedScores
from adsight.networks.heads import HEAD_OUTPUTS, split_heads
from adsight.networks.layers import as_in_imagenet, attention_bias, canvas_pixels, content_mask, conv_block
from adsight.vocabulary import LEARNT_SCORES, MEASURES, SCORE_RANGES

DROPOUT = 0.2
PERCENTILE_STEP = 5


class Ssat(nn.Module, ABC):
    quantiles: Tensor
    """Each of `SCORE_RANGES` over real ads, at every fifth percentile."""
    unlearnt: Tensor
    """NaN for each of `HEAD_OUTPUTS` that training had no labels for, and 0 for the rest."""

    def __init__(self, channels: tuple[int, int], encoder: "SocialEncoder", embedding_size: int) -> None:
        super().__init__()
        width = encoder.width
        self.projections = nn.ModuleList(nn.Conv2d(count, width, 1) for count in channels)
        self.encoder: nn.Module = encoder
        self.regression = _perceptron(2 * width, width, width, len(LEARNT_SCORES))
        self.classification = _perceptron(2 * width, width, len(HEAD_OUTPUTS) - len(LEARNT_SCORES))
        self.fitted = FittedScores(embedding_size)
        levels = torch.linspace(0, 1, 100 // PERCENTILE_STEP + 1)
        self.register_buffer(
            "quantiles", torch.stack([low + (high - low) * levels for low, high in SCORE_RANGES.values()])
        )
        self.register_buffer("unlearnt", torch.zeros(len(HEAD_OUTPUTS)))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Maps the step's inputs to its outputs, as `adsight.ensemble` lists them."""
        logits, embedding = self.judge(*inputs)
        score_logits, attributes, rules = split_heads(logits)
        unlearnt_scores, _, unlearnt_rules = split_heads(self.unlearnt)
        shares = self.shares(score_logits).clamp(max=1) + unlearnt_scores
        *_, measures, _frame = inputs
        scores = {"brand_attention": measured(measures, "on_brand")}
        for index, name in enumerate(LEARNT_SCORES):
            low, high = SCORE_RANGES[name]
            scores[name] = low + (high - low) * shares[:, index : index + 1]
        return (
            *(scores[name] for name in LEARNT_SCORES),
            *(each.softmax(dim=1) for each in attributes),
            self._percentiles(torch.cat([scores[name] for name in SCORE_RANGES], dim=1)),
            self.fitted(embedding),
            embedding,
            rules.sigmoid() + unlearnt_rules,
        )

    @abstractmethod
    def judge(self, *inputs: Any, **named: Any) -> tuple[Tensor, Tensor]:
        """From the step's inputs: the logits of `HEAD_OUTPUTS`, and the embedding."""

    def shares(self, score_logits: Tensor) -> Tensor:
        """Eq. 4, with each score as a share of its range."""
        return score_logits.sigmoid()

    def _attend(self, fused: list[Tensor], attention_maps: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
        """From I3 and I4 on one grid: the heads' logits, and G = [G3, G4]."""
        side = fused[0].shape[2]
        social = functional.avg_pool2d(attention_maps[:, 1:], attention_maps.shape[2] // side).flatten(1)
        mask = content_mask(frame, side).flatten(1)
        tokens = (
            project(each).flatten(2).transpose(1, 2) for project, each in zip(self.projections, fused, strict=True)
        )
        summary = torch.cat([self.encoder(each, social, mask).float() for each in tokens], dim=1)
        return torch.cat([self.regression(summary).float(), self.classification(summary).float()], dim=1), summary

    def _percentiles(self, scores: Tensor) -> Tensor:
        below, above = self.quantiles[:, :-1], self.quantiles[:, 1:]
        passed = ((scores[..., None] - below) / (above - below).clamp(min=1e-4)).clamp(0, 1)
        return PERCENTILE_STEP * passed.sum(dim=2)


class PaperSsat(Ssat):
    """As the paper has it: one ResNet reads the ad, and another its attention maps."""

    RECTIFIED = ("memory", "conversion_intent")

    def __init__(self, shapes: Shapes, resnet: str, layers: int, pretrained: bool) -> None:
        branches: list[Any] = [
            timm.create_model(resnet, pretrained=pretrained, features_only=True, out_indices=(3, 4)) for _ in range(2)
        ]
        encoder = SocialEncoder(shapes.embedding_size // 2, shapes.feature_side, layers, few_labels=False)
        super().__init__(tuple(branches[0].feature_info.channels()), encoder, shapes.embedding_size)
        self.image_branch, self.attention_branch = branches
        self.input_side = 32 * shapes.feature_side
        for name in self.RECTIFIED:  # A ReLU that starts below 0 never learns.
            self.regression[-1].get_parameter("bias").data[LEARNT_SCORES.index(name)] = SCORE_RANGES[name][1] / 2

    def judge(self, canvas: Tensor, attention_maps: Tensor, measures: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
        attention_maps = functional.interpolate(attention_maps, (self.input_side,) * 2, mode="bilinear")
        image = self.image_branch(as_in_imagenet(canvas_pixels(canvas, self.input_side)))
        attention = self.attention_branch(attention_maps.sum(dim=1, keepdim=True).expand(-1, 3, -1, -1))
        fused = [functional.avg_pool2d(image[0] + attention[0], 2), image[1] + attention[1]]
        return self._attend(fused, attention_maps, frame)

    def shares(self, score_logits: Tensor) -> Tensor:
        columns = zip(LEARNT_SCORES, score_logits.split(1, dim=1), strict=True)
        return torch.cat(
            [
                each.relu() / SCORE_RANGES[name][1] if name in self.RECTIFIED else each.sigmoid()
                for name, each in columns
            ],
            dim=1,
        )


class SharedSsat(Ssat):
    """The saliency encoder is the image branch, and the transformer corrects a linear reading of its mean features.

    With hundreds or a few thousand labels for each score, that reading is more accurate than a transformer alone.
    """

    feature_mean: Tensor
    feature_spread: Tensor

    def __init__(self, shapes: Shapes, attention_width: int, layers: int) -> None:
        channels = (shapes.stage3_channels, shapes.stage4_channels)
        encoder = SocialEncoder(shapes.embedding_size // 4, shapes.feature_side, layers, few_labels=True)
        super().__init__(channels, encoder, shapes.embedding_size)
        self.attention_branch = AttentionBranch(attention_width, channels)
        self.feature_dropout = nn.Dropout2d(DROPOUT)
        self.register_buffer("feature_mean", torch.zeros(sum(channels)))
        self.register_buffer("feature_spread", torch.ones(sum(channels)))
        self.shortcut = nn.Linear(sum(channels) + len(MEASURES), len(HEAD_OUTPUTS))
        # G keeps what the heads need. The features' main components keep the rest, for users' own models.
        self.components = nn.Linear(sum(channels), shapes.embedding_size // 2, bias=False).requires_grad_(False)

    def judge(
        self, stage3: Tensor, stage4: Tensor, attention_maps: Tensor, measures: Tensor, frame: Tensor
    ) -> tuple[Tensor, Tensor]:
        channels = [stage3.shape[1], stage4.shape[1]]
        means, spreads = (each[:, None, None].split(channels) for each in (self.feature_mean, self.feature_spread))
        attention = self.attention_branch(attention_maps.sum(dim=1, keepdim=True))
        fused = [
            self.feature_dropout((image - mean) / spread) + attended
            for image, mean, spread, attended in zip((stage3, stage4), means, spreads, attention, strict=True)
        ]
        correction, summary = self._attend(fused, attention_maps, frame)
        with torch.autocast(frame.device.type, enabled=False):
            pooled = (mean_features(stage3, stage4, frame) - self.feature_mean) / self.feature_spread
            reading = self.shortcut(torch.cat([pooled, measures], dim=1))
            return reading + correction, torch.cat([summary, self.components(pooled)], dim=1)


def measured(measures: Tensor, name: str) -> Tensor:
    """(B, 1): one of fusion's `MEASURES`."""
    return measures.narrow(1, MEASURES.index(name), 1)


def mean_features(stage3: Tensor, stage4: Tensor, frame: Tensor) -> Tensor:
    """Each channel's mean over the image, without its padding."""
    mask = content_mask(frame, stage4.shape[2])[:, None]
    return torch.cat([(each * mask).sum(dim=(2, 3)) for each in (stage3, stage4)], dim=1) / mask.sum(dim=(2, 3))


class AttentionBranch(nn.Module):
    """Reads I_attn and gives F_attn3, already pooled, and F_attn4."""

    def __init__(self, width: int, channels: tuple[int, int]) -> None:
        super().__init__()
        self.to_stage3 = nn.Sequential(conv_block(1, width // 2, stride=2), conv_block(width // 2, width, stride=2))
        self.to_stage4 = conv_block(width, 2 * width, stride=2)
        self.widen3 = nn.Conv2d(width, channels[0], 1)
        self.widen4 = nn.Conv2d(2 * width, channels[1], 1)

    def forward(self, joint_map: Tensor) -> tuple[Tensor, Tensor]:
        stage3 = self.to_stage3(joint_map)
        return self.widen3(functional.avg_pool2d(stage3, 2)), self.widen4(self.to_stage4(stage3))


class SocialEncoder(nn.Module):
    """Section 2.4: tokens weighted by the sigmoid of the social map, read through a global token."""

    def __init__(self, width: int, side: int, layers: int, few_labels: bool) -> None:
        super().__init__()
        self.width, self.few_labels = width, few_labels
        self.global_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, side * side, width))
        restraint: dict[str, Any] = {"mlp_ratio": 2, "init_values": 0.1, "drop_path": DROPOUT} if few_labels else {}
        heads = max(1, width // (32 if few_labels else 64))
        self.layers = nn.ModuleList(Block(width, heads, **restraint) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, social: Tensor, mask: Tensor) -> Tensor:
        tokens = tokens * social.sigmoid()[..., None]
        # Starting the global token at the image's mean lets a few hundred labels train it.
        start = mean_token(tokens, mask)[:, None] if self.few_labels else torch.zeros_like(tokens[:, :1])
        tokens = torch.cat([self.global_token + start, tokens + self.positions], dim=1)
        bias = attention_bias(functional.pad(mask, (1, 0), value=1.0))
        for layer in self.layers:
            tokens = layer(tokens, attn_mask=bias)
        return self.norm(tokens[:, 0])


def mean_token(tokens: Tensor, mask: Tensor) -> Tensor:
    return (tokens * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def _perceptron(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Dropout(DROPOUT), nn.Linear(inputs, outputs), nn.GELU()]
    return nn.Sequential(*layers[:-1])
