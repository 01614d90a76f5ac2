"""`large` ships without its encoder, whose weights the user fetches from their makers.

The shipped *heads* are a bundle whose saliency graph has the encoder's tensors empty, and which
leaves out the detector that it shares with `compact`. Putting both back gives the very bundle that
was evaluated, as its hash proves.
"""

import filecmp
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from adsight.bundle import ENCODER, SHIPPED, Bundle, open_bundle
from adsight.errors import AdsightError
from adsight.runtimes.precision import STORED_SUFFIX

_WEIGHTS_FILE = "model.safetensors"
_PREFIX = "encoder."


def write_heads(bundle: Bundle, folder: Path) -> None:
    if not filecmp.cmp(bundle.graph_path("detector"), open_bundle().graph_path("detector"), shallow=False):
        raise AdsightError(f"{bundle.id} has a detector of its own; heads must share the shipped one")
    graph = onnx.load(bundle.graph_path("saliency"))
    for _, tensor in _encoder_tensors(graph):
        tensor.ClearField("raw_data")
    shutil.copytree(bundle.folder, folder, ignore=shutil.ignore_patterns("detector.onnx"), dirs_exist_ok=True)
    onnx.save(graph, folder / "saliency.onnx")


def add_encoder(preset: str, encoder_folder: Path | None, folder: Path) -> None:
    """Builds the whole bundle, with the encoder from `encoder_folder` or else from the model hub."""
    from safetensors import SafetensorError, safe_open

    weights = encoder_folder / _WEIGHTS_FILE if encoder_folder else _download()
    graph = onnx.load(SHIPPED / preset / "saliency.onnx")
    try:
        with safe_open(weights, "numpy") as encoder:
            for name, tensor in _encoder_tensors(graph):
                tensor.raw_data = encoder.get_tensor(f"vision_model.{name}").astype(np.float16).tobytes()
    except SafetensorError as error:
        raise AdsightError(f"{weights} is not {ENCODER} ({error})") from error
    for file in (*(SHIPPED / preset).iterdir(), open_bundle().graph_path("detector")):
        shutil.copyfile(file, folder / file.name)
    onnx.save(graph, folder / "saliency.onnx")
    try:
        open_bundle(folder)
    except AdsightError:
        raise AdsightError(f"{weights} differs from the {ENCODER} that {preset} was trained on") from None


def _download() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(ENCODER, _WEIGHTS_FILE))


def _encoder_tensors(graph: onnx.ModelProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    for tensor in graph.graph.initializer:
        if tensor.name.startswith(_PREFIX) and tensor.name.endswith(STORED_SUFFIX):
            yield tensor.name.removeprefix(_PREFIX).removesuffix(STORED_SUFFIX), tensor
