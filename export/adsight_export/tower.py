"""`large` ships without its tower, whose weights the user fetches from their makers.

The shipped *heads* are a bundle whose saliency graph has the tower's tensors empty, and which
leaves out the detector that it shares with `compact`. Putting both back gives the very bundle that
was evaluated, as its hash proves.
"""

import filecmp
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from adsight.bundle import SHIPPED, TOWER, Bundle, open_bundle
from adsight.errors import AdsightError
from adsight.runtimes.precision import STORED_SUFFIX

_WEIGHTS_FILE = "model.safetensors"
_PREFIX = "encoder."


def write_heads(bundle: Bundle, folder: Path) -> None:
    if not filecmp.cmp(bundle.graph_path("detector"), open_bundle().graph_path("detector"), shallow=False):
        raise AdsightError(f"{bundle.id} has a detector of its own; heads must share the shipped one")
    graph = onnx.load(bundle.graph_path("saliency"))
    for _, tensor in _tower_tensors(graph):
        tensor.ClearField("raw_data")
    shutil.copytree(bundle.folder, folder, ignore=shutil.ignore_patterns("detector.onnx"), dirs_exist_ok=True)
    onnx.save(graph, folder / "saliency.onnx")


def add_tower(preset: str, tower_folder: Path | None, folder: Path) -> None:
    """Builds the whole bundle, with the tower from `tower_folder` or else from the model hub."""
    from safetensors import SafetensorError, safe_open

    weights = tower_folder / _WEIGHTS_FILE if tower_folder else _download()
    graph = onnx.load(SHIPPED / preset / "saliency.onnx")
    try:
        with safe_open(weights, "numpy") as tower:
            for name, tensor in _tower_tensors(graph):
                tensor.raw_data = tower.get_tensor(f"vision_model.{name}").astype(np.float16).tobytes()
    except SafetensorError as error:
        raise AdsightError(f"{weights} is not {TOWER} ({error})") from error
    for file in (*(SHIPPED / preset).iterdir(), open_bundle().graph_path("detector")):
        shutil.copyfile(file, folder / file.name)
    onnx.save(graph, folder / "saliency.onnx")
    try:
        open_bundle(folder)
    except AdsightError:
        raise AdsightError(f"{weights} differs from the {TOWER} that {preset} was trained on") from None


def _download() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(TOWER, _WEIGHTS_FILE))


def _tower_tensors(graph: onnx.ModelProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    for tensor in graph.graph.initializer:
        if tensor.name.startswith(_PREFIX) and tensor.name.endswith(STORED_SUFFIX):
            yield tensor.name.removeprefix(_PREFIX).removesuffix(STORED_SUFFIX), tensor
