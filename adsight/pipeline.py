"""The pipeline, top to bottom: preprocess, detector, saliency, fusion, ssat and, if asked for, explain."""

from collections.abc import Iterable

from adsight.bundle import Bundle
from adsight.ensemble import GRAPH_STEPS, Step, Tensors
from adsight.explain.step import Explainer
from adsight.placements import load_placements
from adsight.runtimes import RunStep, load_graph
from adsight.settings import Settings
from adsight.steps.preprocess import Preprocessor


def load_step(bundle: Bundle, step: Step, settings: Settings) -> RunStep:
    """The same callable serves the in-process scorer and the step's Triton model."""
    if step.name in GRAPH_STEPS:
        return load_graph(bundle, step, settings)
    placements = load_placements(settings.placements)
    if step.name == "explain":
        return Explainer(bundle, placements)
    return Preprocessor(bundle.shapes, bundle.id, placements, bundle.fitted)


def run_steps(steps: Iterable[RunStep], inputs: Tensors) -> Tensors:
    """Runs one ad through `steps` in order, and returns every tensor made on the way."""
    tensors = dict(inputs)
    for run in steps:
        tensors |= run(tensors)
    return tensors
