"""The sizes of each preset's networks."""

from dataclasses import dataclass, replace

from torch import nn

from adsight.bundle import TOWER
from adsight.ensemble import Shapes
from adsight.errors import AdsightError
from adsight.networks.detector import Detector
from adsight.networks.fusion import Fusion
from adsight.networks.saliency import PaperSaliency, ResNetSaliency, Saliency, TowerSaliency
from adsight.networks.ssat import PaperSsat, SharedSsat, Ssat


@dataclass(frozen=True)
class Preset:
    name: str
    shapes: Shapes
    yolo: str
    saliency_class: type[ResNetSaliency | TowerSaliency | PaperSaliency]
    encoder: str
    """The model hub's name for the pretrained encoder."""
    decoder_width: int
    encoder_layers: int

    @property
    def follows_the_paper(self) -> bool:
        return self.saliency_class is PaperSaliency

    def detector(self) -> Detector:
        return Detector(self.yolo, self.shapes.max_elements)

    def saliency(self, pretrained: bool = False) -> Saliency:
        return self.saliency_class(self.encoder, self.shapes.map_side, self.decoder_width, pretrained)

    def fusion(self) -> Fusion:
        return Fusion(self.shapes.map_side)

    def ssat(self, pretrained: bool = False) -> Ssat:
        if self.follows_the_paper:
            return PaperSsat(self.shapes, self.encoder, self.encoder_layers, pretrained)
        return SharedSsat(self.shapes, self.decoder_width // 4, self.encoder_layers)

    def networks(self) -> dict[str, nn.Module]:
        """Untrained modules, by the name of their step."""
        return {"detector": self.detector(), "saliency": self.saliency(), "fusion": self.fusion(), "ssat": self.ssat()}


COMPACT = Preset(
    "compact",
    Shapes(
        canvas_side=384,
        map_side=64,
        max_elements=64,
        feature_side=8,
        stage3_channels=256,
        stage4_channels=512,
        embedding_size=512,
    ),
    yolo="yolov8n",
    saliency_class=ResNetSaliency,
    encoder="resnet18.a1_in1k",
    decoder_width=64,
    encoder_layers=2,
)
LARGE = replace(
    COMPACT,
    name="large",
    shapes=replace(COMPACT.shapes, map_side=56, feature_side=7, stage3_channels=1536, stage4_channels=768),
    saliency_class=TowerSaliency,
    encoder=TOWER,
)
PAPER = Preset(
    "paper",
    Shapes(
        canvas_side=640,
        map_side=256,
        max_elements=64,
        feature_side=7,
        stage3_channels=0,
        stage4_channels=0,
        embedding_size=2048,
    ),
    yolo="yolov8n",
    saliency_class=PaperSaliency,
    encoder="resnet50.a1_in1k",
    decoder_width=256,
    encoder_layers=6,
)
PRESETS = {preset.name: preset for preset in (COMPACT, LARGE, PAPER)}


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise AdsightError(f"there is no preset {name!r}; the presets are {', '.join(PRESETS)}")
    return PRESETS[name]
