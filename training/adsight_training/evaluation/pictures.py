"""Where SSAT looks, for model builders: Grad-CAM and attention rollout beside the predicted gaze."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from adsight.bundle import Bundle
from adsight.ensemble import graph_steps
from adsight.networks.eager import module_step
from adsight.networks.fusion import over_image
from adsight.networks.heads import HEAD_OUTPUTS
from adsight.networks.layers import content_mask
from adsight.networks.presets import preset_of
from adsight.networks.ssat import Ssat
from adsight.networks.weights import load_weights
from adsight.pipeline import run_one
from adsight_export.probes import preprocessed
from adsight_training.data.examples import Example

PICTURED_ADS = 12
PICTURED_SCORES = ("conversion_intent", "aesthetic")


def write_pictures(bundle: Bundle, ads: list[Example], folder: Path) -> None:
    networks = preset_of(bundle).networks()
    for name, network in networks.items():
        load_weights(network.eval(), name, bundle.folder)
    *earlier, last = graph_steps(bundle.shapes)
    steps, ssat = [module_step(networks[step.name], step) for step in earlier], networks[last.name]
    assert isinstance(ssat, Ssat)
    folder.mkdir(parents=True, exist_ok=True)
    for number, ad in enumerate(ads[:: max(1, len(ads) // PICTURED_ADS)][:PICTURED_ADS]):
        tensors, image = run_one(steps, preprocessed(ad.path, bundle.shapes)), ad.image(bundle.shapes.canvas_side)
        inputs = {tensor.name: torch.from_numpy(tensors[tensor.name]) for tensor in last.inputs}
        maps, frame = ssat_maps(ssat, inputs), inputs["frame"]
        stretched = {name: over_image(each * content_mask(frame, each.shape[1]), frame) for name, each in maps.items()}
        _sheet(image, {"predicted gaze": torch.from_numpy(tensors["heatmap"]), **stretched}).save(
            folder / f"{number:02}-{ad.path.stem}.png"
        )


def ssat_maps(ssat: Ssat, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Maps (1, side, side) on the canvas, for one ad's inputs."""
    stages = [each.requires_grad_() for name, each in inputs.items() if name.startswith("stage")]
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
    logits = ssat.judge(**inputs)[0]
    for hook in hooks:
        hook.remove()

    maps = {}
    for name in PICTURED_SCORES:
        gradients = torch.autograd.grad(logits[0, HEAD_OUTPUTS.index(name)], stages, retain_graph=True)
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
