"""The sizes of each preset's networks."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import nn

from adsight.bundle import Bundle
from adsight.ensemble import GRAPH_STEPS, Shapes
from adsight.errors import AdsightError
from adsight.images.folding import MAX_TILES
from adsight.networks.detector import Detector
from adsight.networks.encoder import WIDTH, EncoderSize
from adsight.networks.format1 import Format1Compact, Format1Large
from adsight.networks.fusion import Fusion
from adsight.networks.saliency import SSAT_LAYERS, PaperSaliency, Saliency
from adsight.networks.ssat import PaperSsat, SharedSsat, Ssat


@dataclass(frozen=True)
class Preset:
    name: str
    shapes: Shapes
    encoder: EncoderSize | str
    """SigLIP 2's size, or the model hub's name for the paper's ResNet."""
    decoder_width: int
    ssat_layers: int
    stored_saliency: Callable[[], nn.Module] | None = None
    """For bundles whose U-Net is no longer trained."""

    @property
    def follows_the_paper(self) -> bool:
        return isinstance(self.encoder, str)

    def detector(self) -> Detector:
        return Detector("yolov8n", self.shapes.max_elements)

    def saliency(self, pretrained: bool = False) -> nn.Module:
        if isinstance(self.encoder, str):
            return PaperSaliency(self.encoder, self.shapes.map_side, self.decoder_width, pretrained)
        if self.stored_saliency:
            return self.stored_saliency()
        return Saliency(self.encoder, self.shapes, self.decoder_width)

    def fusion(self) -> Fusion:
        return Fusion(self.shapes.map_side, self.shapes.heatmap_side)

    def ssat(self, pretrained: bool = False) -> Ssat:
        if isinstance(self.encoder, str):
            return PaperSsat(self.shapes, self.encoder, self.ssat_layers, pretrained)
        return SharedSsat(self.shapes, self.decoder_width // 4, self.ssat_layers)

    def networks(self) -> dict[str, nn.Module]:
        """Untrained modules, by the name of their step."""
        return {step: getattr(self, step)() for step in GRAPH_STEPS}


LARGE = Preset(
    "large",
    Shapes(
        canvas_side=384,
        map_side=56,
        max_elements=64,
        feature_side=7,
        stage3_channels=len(SSAT_LAYERS) * WIDTH,
        stage4_channels=WIDTH,
        embedding_size=512,
        max_tiles=MAX_TILES,
    ),
    encoder=EncoderSize(),
    decoder_width=64,
    ssat_layers=2,
)
COMPACT = replace(
    LARGE,
    name="compact",
    shapes=replace(LARGE.shapes, heatmap_side=64),
    encoder=EncoderSize(input_side=160, mlp_width=2048),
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
    encoder="resnet50.a1_in1k",
    decoder_width=256,
    ssat_layers=6,
)
PRESETS = {preset.name: preset for preset in (COMPACT, LARGE, PAPER)}
_FORMAT_1 = (
    replace(COMPACT, shapes=Shapes(384, 64, 64, 8, 256, 512, 512), stored_saliency=Format1Compact),
    replace(LARGE, shapes=Shapes(384, 56, 64, 7, 1536, 768, 512), stored_saliency=Format1Large),
)


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise AdsightError(f"there is no preset {name!r}; the presets are {', '.join(PRESETS)}")
    return PRESETS[name]


def preset_of(bundle: Bundle) -> Preset:
    """The one whose networks hold the bundle's weights."""
    for preset in (*PRESETS.values(), *_FORMAT_1):
        if (preset.name, preset.shapes) == (bundle.preset, bundle.shapes):
            return preset
    raise AdsightError(f"{bundle.id} has other sizes than the {bundle.preset} preset, so PyTorch cannot run it")
