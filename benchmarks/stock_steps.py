"""The steps of stock serving. They also run in Triton, whose Python has only the base install."""

from concurrent.futures import Executor

from adsight.bundle import Bundle
from adsight.ensemble import GRAPH_STEPS, Shapes, Step, Tensors
from adsight.images.decoding import decode
from adsight.pipeline import load_step
from adsight.runtimes.onnxruntime import open_session
from adsight.runtimes.precision import derive_graph
from adsight.settings import Settings
from adsight.steps.base import RunStep, each_ad
from adsight.steps.preprocess import Preprocessor


def full_size_decoding(shapes: Shapes) -> RunStep:
    preprocessor = Preprocessor(shapes)

    def run(inputs: Tensors) -> Tensors:
        image = decode(inputs["image"].item()).image
        return preprocessor.without_pixels(inputs, image.size) | preprocessor.canvases(image, image.size)

    return each_ad(run)


def stock_step(bundle: Bundle, step: Step, settings: Settings, pool: Executor | None = None) -> RunStep:
    """The FP32 graph in a session with ONNX Runtime's default options."""
    if step.name in GRAPH_STEPS:
        return each_ad(open_session(derive_graph(bundle.graph_path(step.name), "fp32"), step))
    return full_size_decoding(bundle.shapes) if step.name == "preprocess" else load_step(bundle, step, settings, pool)
