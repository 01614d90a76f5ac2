"""The U-Nets of format 1's `compact` and `large`, so that stored bundles run on the PyTorch runtimes too."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from adsight.networks.decoders import GazeDecoder
from adsight.networks.encoder import WIDTH, EncoderSize, build_encoder, encode
from adsight.networks.layers import as_in_imagenet, canvas_pixels
from adsight.networks.saliency import as_maps


class Format1Compact(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = timm.create_model("resnet18", features_only=True, out_indices=(1, 2, 3, 4))
        self.decoders = nn.ModuleList([GazeDecoder([64, 128, 256, 512], 64, 64)])

    def forward(self, canvas: Tensor, frame: Tensor, _: Tensor) -> tuple[Tensor, ...]:
        stages = self.encoder(as_in_imagenet(canvas_pixels(canvas, 256)))
        return *_mean_maps(self.decoders, stages, frame), functional.avg_pool2d(stages[2], 2), stages[3]


class Format1Large(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = build_encoder(EncoderSize())
        self.decoders = nn.ModuleList(GazeDecoder([WIDTH] * 4, 56, 64) for _ in range(3))

    def forward(self, canvas: Tensor, frame: Tensor, _: Tensor) -> tuple[Tensor, ...]:
        patches, pooled = encode(self.encoder, canvas)
        stages = [*patches.unbind(1)]
        stage3 = functional.avg_pool2d(torch.cat([stages[1], stages[3]], dim=1), 2)
        return *_mean_maps(self.decoders, stages, frame), stage3, pooled[..., None, None].expand(-1, -1, 7, 7)


def _mean_maps(decoders: nn.ModuleList, stages: list[Tensor], frame: Tensor) -> list[Tensor]:
    return [maps.mean(dim=0) for maps in as_maps((decoder(stages, frame) for decoder in decoders), frame)]
