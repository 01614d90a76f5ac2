"""The U-Net that predicts where people look (the SSAT paper's S_init), on a ResNet or a SigLIP tower."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from adsight.networks.decoders import GazeDecoder, PlainDecoder
from adsight.networks.layers import as_in_imagenet, canvas_pixels, content_mask


class Saliency(nn.Module, ABC):
    frozen_encoder = False
    input_side: int

    def __init__(self, encoder: nn.Module, decoders: Iterable[nn.Module]) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoders = nn.ModuleList(decoders)

    def forward(self, canvas: Tensor, frame: Tensor, detections: Tensor) -> tuple[Tensor, ...]:
        """Returns the two maps of `decode`, and the stages that SSAT reads.

        `detections` is not read. Waiting for it keeps the ensemble a chain (see `adsight.ensemble`).
        """
        return self.from_stages(self.encode(canvas), frame)

    def from_stages(self, stages: list[Tensor], frame: Tensor) -> tuple[Tensor, ...]:
        gaze, cover = (maps.mean(dim=0) for maps in decode(self.decoders, stages, frame))
        return gaze, cover, *self.for_ssat(stages)

    def encode(self, canvas: Tensor) -> list[Tensor]:
        """The encoder's stages for uint8 canvases (B, S, S, 3), shallow to deep."""
        return self.encoder(self.encoder_input(canvas))

    def encoder_input(self, canvas: Tensor) -> Tensor:
        return as_in_imagenet(canvas_pixels(canvas, self.input_side))

    @abstractmethod
    def for_ssat(self, stages: list[Tensor]) -> tuple[Tensor, ...]: ...


def decode(decoders: Iterable[nn.Module], stages: list[Tensor], frame: Tensor) -> tuple[Tensor, Tensor]:
    """Two (decoders, B, M, M): gaze, which sums to 1 over the image, and the chance that a cell lies on an element."""
    logits = torch.stack([decoder(stages, frame).float() for decoder in decoders])
    gaze = logits[:, :, 0].flatten(2).softmax(dim=2).unflatten(2, logits.shape[3:]) * content_mask(
        frame, logits.shape[3]
    )
    return gaze / gaze.sum(dim=(2, 3), keepdim=True), logits[:, :, 1].sigmoid()


class ResNetSaliency(Saliency):
    def __init__(self, name: str, map_side: int, width: int, pretrained: bool) -> None:
        resnet: Any = timm.create_model(name, pretrained=pretrained, features_only=True, out_indices=(1, 2, 3, 4))
        super().__init__(resnet, [GazeDecoder(resnet.feature_info.channels(), map_side, width, dropout=0.05)])
        self.input_side = 4 * map_side

    def for_ssat(self, stages: list[Tensor]) -> tuple[Tensor, ...]:
        # SSAT pools stage 3 after adding the attention branch; pooling is linear, so the tensor can travel small.
        return functional.avg_pool2d(stages[2], 2), stages[3]


class PaperSaliency(Saliency):
    def __init__(self, name: str, map_side: int, width: int, pretrained: bool) -> None:
        resnet: Any = timm.create_model(name, pretrained=pretrained, features_only=True)
        super().__init__(resnet, [PlainDecoder(resnet.feature_info.channels(), map_side, width)])
        self.input_side = map_side

    def for_ssat(self, stages: list[Tensor]) -> tuple[Tensor, ...]:
        return ()


class TowerSaliency(Saliency):
    """Its stages are four layers' patches, then the tower's own summary of the image."""

    frozen_encoder = True
    TAPPED_LAYERS = (3, 6, 9, 12)
    # Decoders cost a hundredth of the tower each, and their mean is better than any one.
    DECODERS = 3

    def __init__(self, name: str, map_side: int, width: int, pretrained: bool) -> None:
        from transformers import SiglipVisionConfig, SiglipVisionModel, logging  # Seconds that `compact` need not pay.

        logging.set_verbosity_error()  # It would list each unused weight of the text tower.
        tower = SiglipVisionModel.from_pretrained(name) if pretrained else SiglipVisionModel(SiglipVisionConfig())
        channels = [tower.config.hidden_size] * len(self.TAPPED_LAYERS)
        super().__init__(tower, (GazeDecoder(channels, map_side, width, dropout=0.3) for _ in range(self.DECODERS)))
        self.input_side = 4 * map_side

    def encoder_input(self, canvas: Tensor) -> Tensor:
        return canvas_pixels(canvas, self.input_side) / 127.5 - 1

    def encode(self, canvas: Tensor) -> list[Tensor]:
        output = self.encoder(self.encoder_input(canvas), output_hidden_states=True)
        side = self.input_side // 16
        # From the sixth layer on, a few tokens are fifty times the size of the rest.
        tapped = (output.hidden_states[layer] for layer in self.TAPPED_LAYERS)
        normalised = (functional.layer_norm(tokens, [tokens.shape[2]]) for tokens in tapped)
        patches = [tokens.unflatten(1, (side, side)).permute(0, 3, 1, 2) for tokens in normalised]
        return [*patches, output.pooler_output[..., None, None].expand(-1, -1, side // 2, side // 2)]

    def for_ssat(self, stages: list[Tensor]) -> tuple[Tensor, ...]:
        # The sixth layer sees flaws of finish best, and the summary predicts liking better than any mean of patches.
        return functional.avg_pool2d(torch.cat([stages[1], stages[3]], dim=1), 2), stages[4]
