"""The U-Net that predicts where people look (the SSAT paper's S_init), on the frozen encoder or the paper's ResNet."""

from collections.abc import Iterable
from typing import Any

import timm
import torch
from torch import Tensor, nn

from adsight.ensemble import Shapes
from adsight.networks.decoders import GazeDecoder, PlainDecoder
from adsight.networks.encoder import TAPPED_LAYERS, WIDTH, EncoderSize, build_encoder, encode
from adsight.networks.layers import as_in_imagenet, axis_cover, canvas_pixels, content_mask
from adsight.networks.rescoring import Rescorer, common_kinds
from adsight.networks.unfolding import unfold_grid, unfolding_weights
from adsight.vocabulary import COMMON_KINDS

# The sixth layer sees flaws of finish best, and people's liking lives in the last.
SSAT_LAYERS = (6, 12)


class Saliency(nn.Module):
    """Its coarse stages are four layers of the frozen encoder, and its fine detail is the detector's boxes."""

    # A decoder costs a hundredth of the encoder, and their mean is better than any one.
    DECODERS = 3

    def __init__(self, size: EncoderSize, shapes: Shapes, width: int) -> None:
        super().__init__()
        self.encoder, self.shapes = build_encoder(size), shapes
        self.rescorer = Rescorer()
        self.decoders = nn.ModuleList(
            GazeDecoder([WIDTH] * len(TAPPED_LAYERS), shapes.map_side, width, 0.3, len(COMMON_KINDS))
            for _ in range(self.DECODERS)
        )

    def forward(self, folded: Tensor, tiles: Tensor, frame: Tensor, detections: Tensor) -> tuple[Tensor, ...]:
        """Returns the two maps of `as_maps`, the two stages that SSAT reads, and the rescored detections."""
        return self.from_features(*encode(self.encoder, folded), tiles, frame, detections)

    def from_features(
        self, patches: Tensor, pooled: Tensor, tiles: Tensor, frame: Tensor, detections: Tensor
    ) -> tuple[Tensor, ...]:
        detections = self.rescorer(detections, patches, pooled, tiles)
        gaze, cover = (maps.mean(dim=0) for maps in decode(self.decoders, patches, tiles, frame, detections))
        side = self.shapes.feature_side
        read = torch.cat([patches[:, TAPPED_LAYERS.index(layer)] for layer in SSAT_LAYERS], dim=1)
        # The summary predicts liking better than any mean of patches.
        summary = pooled[..., None, None].expand(-1, -1, side, side)
        return gaze, cover, unfold_grid(read, unfolding_weights(tiles, read.shape[2], side)), summary, detections


class PaperSaliency(nn.Module):
    def __init__(self, resnet: str, map_side: int, width: int, pretrained: bool) -> None:
        super().__init__()
        encoder: Any = timm.create_model(resnet, pretrained=pretrained, features_only=True)
        self.encoder = encoder
        self.decoders = nn.ModuleList([PlainDecoder(encoder.feature_info.channels(), map_side, width)])
        self.input_side = map_side

    def forward(self, canvas: Tensor, frame: Tensor, detections: Tensor) -> tuple[Tensor, ...]:
        """`detections` is not read. Waiting for it keeps the ensemble a chain (see `adsight.ensemble`)."""
        return tuple(maps[0] for maps in self.decode(canvas, frame))

    def decode(self, canvas: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
        return as_maps([self.decoders[0](self.encoder(as_in_imagenet(canvas_pixels(canvas, self.input_side))))], frame)


def decode(decoders: Any, patches: Tensor, tiles: Tensor, frame: Tensor, detections: Tensor) -> tuple[Tensor, Tensor]:
    """Each decoder's maps, as `as_maps` gives them, from `Features.patches`."""
    unfolding = unfolding_weights(tiles, patches.shape[3], patches.shape[3])
    boxes = box_maps(detections, decoders[0].sides[0])
    return as_maps((decoder(patches.unbind(1), frame, unfolding, boxes) for decoder in decoders), frame)


def as_maps(each_decoders_logits: Iterable[Tensor], frame: Tensor) -> tuple[Tensor, Tensor]:
    """Two (decoders, B, M, M): gaze, which sums to 1 over the image, and the chance that a cell lies on an element."""
    logits = torch.stack([each.float() for each in each_decoders_logits])
    gaze = logits[:, :, 0].flatten(2).softmax(dim=2).unflatten(2, logits.shape[3:])
    gaze = gaze * content_mask(frame, logits.shape[3])
    return gaze / gaze.sum(dim=(2, 3), keepdim=True), logits[:, :, 1].sigmoid()


def box_maps(detections: Tensor, side: int) -> Tensor:
    """(B, common kinds, side, side): the confidence of each kind's boxes in each cell."""
    rows, columns = (axis_cover(detections[..., edge], detections[..., edge + 2], side) for edge in (1, 0))
    by_kind = (common_kinds(detections) * detections[..., 4:5]).transpose(1, 2)
    weighted = by_kind[:, :, None] * rows.transpose(1, 2)[:, None]
    return (weighted.flatten(1, 2) @ columns).unflatten(1, (-1, side)).clamp(max=1)
