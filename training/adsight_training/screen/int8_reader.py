"""Measures what the OCR graphs' convolutions read on real ads, so that they can run in int8."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from adsight.ensemble import Step, Tensor, Tensors
from adsight.runtimes.onnxruntime import open_session
from adsight.screen.ocr import Ocr
from adsight.screen.ocr_graphs import FINDER, READER, Scales, derive_ocr_graph
from adsight.screen.page import page_pixels
from adsight.steps.base import Forward
from adsight_training.data.examples import Example

MEASURED_ADS = 32
# The widest values of one call in ten are clipped, for finer steps in the others.
COVERED_PERCENT = 90


def write_scales(ads: Sequence[Example], path: Path) -> None:
    watched = {step: _Watched(step) for step in (FINDER, READER)}
    ocr = Ocr(watched[FINDER], watched[READER])
    for index in np.random.default_rng(5).permutation(len(ads))[:MEASURED_ADS]:
        ocr.read(page_pixels(ads[index].path.read_bytes()))
    scales = {f"{step.name} {name}": each for step in watched for name, each in watched[step].scales().items()}
    with path.open("wb") as file:
        np.savez_compressed(file, **scales)  # type: ignore[arg-type]


class _Watched:
    """Runs a graph in FP32, and notes each channel's least, mean and greatest value before each dense convolution."""

    def __init__(self, step: Step) -> None:
        model = derive_ocr_graph(step, {})
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
        # Depthwise convolutions and the first gain nothing from int8, and the finder's last two cost little.
        self._kernels = {
            node.input[1]: (node.input[0], weights[node.input[1]])
            for node in convolutions
            if weights[node.input[1]].shape[1] > 3 and node.input[1] not in ("doubling", "marking")
        }
        watched = [*dict.fromkeys(name for name, _ in self._kernels.values())]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in watched)
        outputs = (*step.outputs, *(Tensor(name, "FP32", ()) for name in watched))
        self._run: Forward = open_session(model.SerializeToString(), Step(step.name, step.inputs, outputs))
        self._seen: dict[str, list[np.ndarray]] = defaultdict(list)

    def __call__(self, tensors: Tensors) -> Tensors:
        outputs = self._run(tensors)
        for kernel, (name, _) in self._kernels.items():
            if (values := outputs[name][0].reshape(outputs[name].shape[1], -1)).shape[1] > 1:  # Not a pooled vector.
                self._seen[kernel].append(np.stack([values.min(axis=1), values.mean(axis=1), values.max(axis=1)]))
        return outputs

    def scales(self) -> Scales:
        return {name: _scales(np.array(seen), self._kernels[name][1]) for name, seen in self._seen.items()}


def _scales(seen: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """As in SmoothQuant (Xiao et al., 2023), inputs and weights share the unevenness of a channel."""
    centre = seen[:, 1].mean(axis=0) * (kernel.shape[2:] == (1, 1))
    reach = abs(seen - centre).max(axis=(0, 1))
    strength = np.sqrt(np.square(kernel).mean(axis=(0, 2, 3)))
    unit = np.sqrt(reach.clip(min=0.2 * np.median(reach) + 1e-4) / strength.clip(min=0.05 * strength.mean()))
    scaled = ((seen - centre) / unit).reshape(len(seen), -1)
    below, above = np.percentile([-scaled.min(axis=1), scaled.max(axis=1)], COVERED_PERCENT, axis=1)
    shift = np.full_like(centre, (above - below) / (above + below))
    return np.array([centre, unit * (above + below) / 2, shift], np.float16)
