"""The U-Net's decoders. Each maps an encoder's stages to logits (B, 2, M, M): gaze, then element cover."""

from collections.abc import Sequence

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional

from adsight.networks.layers import attention_bias, cell_centres, content_mask, conv_block
from adsight.networks.unfolding import unfold_grid


class PlainDecoder(nn.Module):
    """The paper's: double the size, join the skip, convolve twice, up to the input's size. It predicts no cover."""

    def __init__(self, channels: list[int], map_side: int, width: int) -> None:
        super().__init__()
        self.side = map_side
        widths = [width // 2**level for level in range(len(channels))]
        self.levels = nn.ModuleList(
            nn.Sequential(conv_block(below + skip, output), conv_block(output, output))
            for below, skip, output in zip([channels[-1], *widths], [*channels[-2::-1], 0], widths, strict=False)
        )
        self.logits = nn.Conv2d(widths[-1], 1, 3, padding=1)

    def forward(self, stages: list[Tensor]) -> Tensor:
        grid = stages[-1]
        for level, skip in zip(self.levels, stages[-2::-1], strict=False):
            grid = level(_join(grid, skip))
        gaze = self.logits(self.levels[-1](_resized(grid, self.side)))
        return torch.cat([gaze, torch.zeros_like(gaze)], dim=1)


class GazeDecoder(nn.Module):
    def __init__(self, channels: list[int], map_side: int, width: int, dropout: float = 0, box_kinds: int = 0) -> None:
        super().__init__()
        self.sides = (map_side, map_side // 2, map_side // 4, map_side // 4)
        skip_widths = (width // 4, width // 2, width, width)
        self.skips = nn.ModuleList(conv_block(*pair, kernel=1) for pair in zip(channels, skip_widths, strict=True))
        self.at_stride16 = conv_block(2 * width + box_kinds, width)
        self.position = nn.Sequential(nn.Linear(4, width), nn.GELU(), nn.Linear(width, width))
        # Elements compete for gaze across the whole ad, which convolutions alone do not see.
        self.competition = Block(width, num_heads=2, mlp_ratio=2, drop_path=0.1)
        self.at_stride8 = conv_block(width + width // 2 + box_kinds, width // 2)
        self.at_stride4 = conv_block(width // 2 + width // 4 + box_kinds, width // 4)
        self.logits = nn.Conv2d(width // 4, 2, 5, padding=2)
        self.dropout = nn.Dropout2d(dropout)

    def forward(
        self, stages: Sequence[Tensor], frame: Tensor, unfolding: Tensor | None = None, boxes: Tensor | None = None
    ) -> Tensor:
        """`unfolding` brings folded stages to the letterbox. `boxes` are maps (B, box_kinds, M, M)."""
        skips = [skip(self.dropout(stage)) for skip, stage in zip(self.skips, stages, strict=True)]
        skips = skips if unfolding is None else [unfold_grid(skip, unfolding) for skip in skips]
        stride4, stride8, stride16, deepest = map(_resized, skips, self.sides)
        if boxes is not None:
            stride4, stride8, stride16 = (
                torch.cat([skip, functional.avg_pool2d(boxes, 2**level).to(skip.dtype)], dim=1)
                for level, skip in enumerate((stride4, stride8, stride16))
            )
        grid = self._compete(self.at_stride16(_join(deepest, stride16)), frame)
        return self.logits(self.at_stride4(_join(self.at_stride8(_join(grid, stride8)), stride4)))

    def _compete(self, grid: Tensor, frame: Tensor) -> Tensor:
        side = grid.shape[2]
        tokens = grid.flatten(2).transpose(1, 2) + self.position(_positions(frame, side))
        tokens = self.competition(tokens, attn_mask=attention_bias(content_mask(frame, side).flatten(1)))
        return tokens.transpose(1, 2).reshape_as(grid)


def _join(coarse: Tensor, skip: Tensor) -> Tensor:
    return torch.cat([_resized(coarse, skip.shape[2]), skip], dim=1)


def _resized(grid: Tensor, side: int) -> Tensor:
    return grid if grid.shape[2] == side else functional.interpolate(grid, (side, side), mode="bilinear")


def _positions(frame: Tensor, side: int) -> Tensor:
    """(B, side * side, 4): each cell's place in the image, not the canvas, from which the centre bias is learnt."""
    centres = cell_centres(side, frame)
    grid = torch.stack([centres.repeat(side), centres[:, None].expand(side, side).flatten()], dim=1)
    place = (2 * (grid - frame[:, None, :2]) / frame[:, None, 2:4] - 1).clamp(-1, 1)
    return torch.cat([place, place * place], dim=2)
