"""The ways to serve that adsight is measured against: eager PyTorch, and the same ensemble on stock ONNX Runtime."""

import functools
from collections.abc import Callable
from pathlib import Path

from adsight.bundle import Bundle
from adsight.ensemble import Step, describe_steps, graph_steps
from adsight.pipeline import load_step
from adsight.settings import Settings
from adsight.steps.base import RunStep, each_ad
from adsight.triton.server import Server
from stock_steps import full_size_decoding

_STOCK_MODEL = """\
import sys

sys.path.insert(0, {benchmarks!r})
from adsight.settings import Settings
from adsight.triton.backend import StepModel
from stock_steps import stock_step


class TritonPythonModel(StepModel):
    settings = {settings!r}
    load_step = staticmethod(stock_step)
"""


class StockServer(Server):
    def write_models(self, folder: Path, settings: Settings) -> None:
        super().write_models(folder, settings)
        # One thread calls each session, which spreads an ad over the cores itself.
        source = _STOCK_MODEL.format(
            benchmarks=str(Path(__file__).parent), settings=Settings(settings.model, threads=1)
        )
        for model in folder.glob("*/1/model.py"):
            model.write_text(source)


def eager_steps(preset_name: str, weights: Path | None = None, device: str = "cpu") -> dict[str, RunStep]:
    """Decoding and the four networks, in FP32 on batches of any size. Without `weights` they are untrained."""
    from adsight.networks.eager import call_module
    from adsight.networks.presets import find_preset
    from adsight.networks.weights import load_weights

    preset = find_preset(preset_name)

    def eager(step: Step) -> RunStep:
        network = getattr(preset, step.name)().eval()
        if weights:
            load_weights(network, step.name, weights)
        return each_ad(functools.partial(call_module, network.to(device), step, device=device))

    return {
        "preprocess": full_size_decoding(preset.shapes),
        **{step.name: eager(step) for step in graph_steps(preset.shapes)},
    }


def steps_of(bundle: Bundle, settings: Settings, load: Callable[..., RunStep] = load_step) -> dict[str, RunStep]:
    return {step.name: load(bundle, step, settings) for step in describe_steps(bundle.shapes)[:-1]}
