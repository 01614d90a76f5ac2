"""Where SSAT looks, for model builders: Grad-CAM and attention rollout beside the predicted gaze."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from adsight.bundle import Bundle
from adsight.networks.fusion import over_image
from adsight.networks.layers import content_mask
from adsight.networks.presets import find_preset
from adsight.networks.ssat import Ssat
from adsight.networks.verdict import VERDICT_FIELDS
from adsight.networks.weights import load_weights
from adsight_training.data.examples import Example
from adsight_training.data.views import View

PICTURED_ADS = 12
PICTURED_SCORES = ("conversion_intent", "aesthetic")


def write_pictures(bundle: Bundle, ads: list[Example], folder: Path) -> None:
    networks = find_preset(bundle.preset).networks()
    for step, network in networks.items():
        load_weights(network.eval(), step, bundle.folder)
    folder.mkdir(parents=True, exist_ok=True)
    for number, ad in enumerate(ads[:: max(1, len(ads) // PICTURED_ADS)][:PICTURED_ADS]):
        view = View.of(image := ad.image(bundle.shapes.canvas_side), bundle.shapes.canvas_side)
        canvas, frame = torch.from_numpy(view.canvas[None]), torch.from_numpy(view.frame[None])
        with torch.no_grad():
            detections = networks["detector"](canvas)
            gaze, cover, *features = networks["saliency"](canvas, frame, detections)
            fused = networks["fusion"](gaze, cover, detections, torch.zeros_like(detections), frame)
        assert isinstance(networks["ssat"], Ssat)
        maps = ssat_maps(networks["ssat"], [*(features or [canvas]), fused.attention_maps, fused.measures, frame])
        stretched = {name: over_image(each * content_mask(frame, each.shape[1]), frame) for name, each in maps.items()}
        _sheet(image, {"predicted gaze": fused.heatmap, **stretched}).save(folder / f"{number:02}-{ad.path.stem}.png")


def ssat_maps(ssat: Ssat, inputs: list[Tensor]) -> dict[str, Tensor]:
    """Maps (1, side, side) on the canvas, for one ad's inputs."""
    stages = [each.requires_grad_() for each in inputs[:-3] if each.is_floating_point()]
    attention: list[Tensor] = []
    # The paper's image branch is inside SSAT, so its stages are caught on their way into the transformer.
    hooks = (
        []
        if stages
        else [each.register_forward_pre_hook(lambda _, given: stages.append(given[0])) for each in ssat.projections]
    )
    for layer in ssat.encoder.get_submodule("layers").children():
        layer.get_submodule("attn").fused_attn = False  # type: ignore[assignment]
        hooks.append(
            layer.get_submodule("attn.attn_drop").register_forward_pre_hook(lambda _, given: attention.append(given[0]))
        )
    logits = ssat.judge(*inputs)[0]
    for hook in hooks:
        hook.remove()

    maps = {}
    for name in PICTURED_SCORES:
        gradients = torch.autograd.grad(logits[0, VERDICT_FIELDS.index(name)], stages, retain_graph=True)
        weighted = sum(
            (slope.mean(dim=(2, 3), keepdim=True) * stage).sum(dim=1)
            for slope, stage in zip(gradients, stages, strict=True)
        )
        assert isinstance(weighted, Tensor)
        # Every place adds the same offset, which would otherwise decide the sign.
        maps[f"Grad-CAM: {name}"] = (weighted - weighted.mean()).relu().detach()
    per_scale = len(attention) // 2
    rolled = _rollout(attention[:per_scale]) + _rollout(attention[per_scale:])
    return maps | {"attention rollout": rolled.view(1, *stages[0].shape[2:]).detach()}


def _rollout(layers: list[Tensor]) -> Tensor:
    """Abnar and Zuidema's: how much of each token reaches the global one, counting the residual path."""
    identity = flow = torch.eye(layers[0].shape[2])
    for weights in layers:
        flow = (weights[0].mean(dim=0) + identity) / 2 @ flow
    return flow[0, 1:]


def _sheet(image: Image.Image, maps: dict[str, Tensor]) -> Image.Image:
    panels = []
    for title, values in maps.items():
        grey = Image.fromarray((255 * values[0] / values.max().clamp(min=1e-12)).byte().numpy()).resize(image.size)
        panel = ImageOps.expand(
            Image.blend(image, ImageOps.colorize(grey, "navy", "red", "yellow"), 0.5), (2, 18, 2, 2), "white"
        )
        ImageDraw.Draw(panel).text((2, 3), title, "black")
        panels.append(np.asarray(panel))
    return Image.fromarray(np.concatenate(panels, axis=0 if image.width > 2 * image.height else 1))
