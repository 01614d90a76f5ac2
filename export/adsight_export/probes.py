"""Images on which lower precision is checked: the examples, and extremes that make FP16 overflow or divide by zero."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from adsight.ads import Ad, ImageFile
from adsight.bundle import Bundle
from adsight.ensemble import Shapes, Tensors, graph_steps
from adsight.errors import AdsightError, ScoringError
from adsight.pipeline import load_step, run_one
from adsight.settings import Settings
from adsight.steps.preprocess import Preprocessor

# Present in a clone and in the images of deploy/, but not in a wheel.
EXAMPLE_ADS = Path(__file__).parents[2] / "examples/ads"


def preprocessed(ad: ImageFile, shapes: Shapes) -> Tensors:
    try:
        return Preprocessor(shapes)(Ad(ad).to_tensors())
    except ScoringError as error:
        raise AdsightError(f"{ad!s}: {error.message}") from error


def probe_tensors(bundle: Bundle, ads: Sequence[str] = ()) -> list[Tensors]:
    """Every tensor of each probe's run through the FP32 graphs."""
    settings = Settings(str(bundle.folder), "onnxruntime", "fp32")
    graphs = [load_step(bundle, step, settings) for step in graph_steps(bundle.shapes)]
    files: list[ImageFile] = [*sorted(EXAMPLE_ADS.glob("*")), *ads, *extreme_images()]
    return [run_one(graphs, preprocessed(file, bundle.shapes)) for file in files]


def extreme_images() -> list[bytes]:
    noise = np.random.default_rng(0).integers(256, size=(400, 400, 3), dtype=np.uint8)
    chequers = np.indices((384, 384)).sum(axis=0) % 2 * 255
    flat = (Image.new("RGB", (300, 250), colour) for colour in ("black", "white", "red"))
    files = []
    for image in (
        *flat,
        *map(Image.fromarray, (noise, noise[:1], noise[:, :1], noise[:1, :1], chequers.astype(np.uint8))),
    ):
        image.save(saved := io.BytesIO(), "PNG")
        files.append(saved.getvalue())
    return files
