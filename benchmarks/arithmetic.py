"""The floor under each step's time: its multiplications, at the best rate that one core reaches on any."""

import json
import tempfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from adsight import Ad
from adsight.bundle import open_bundle
from adsight.ensemble import Step, Tensor
from adsight.pipeline import run_one
from adsight.runtimes import load_graph
from adsight.runtimes.precision import RANGES_KEY, STORED_SUFFIX
from adsight.settings import Settings
from baselines import eager_steps
from harness import seconds

CHANNELS, SIDE, LAYERS = 256, 32, 8


def gigaflops(preset: str, ad: Path) -> dict[str, float]:
    """By step, for one ad, in convolutions and matrix products."""
    tensors, counts = Ad(ad).to_tensors(), {}
    for name, run in eager_steps(preset).items():
        # The counter does not know the CPU's fused attention.
        with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH), torch.no_grad():
            tensors = run_one([run], tensors)
        counts[name] = counter.get_total_flops() / 1e9
    return counts


def peak_gigaflops(precision: str) -> float:
    """A second, for a stack of wide convolutions that stays in the cache."""
    shape, kernel = (CHANNELS, SIDE, SIDE), np.random.default_rng(0).normal(0, 0.02, (CHANNELS, CHANNELS, 3, 3))
    names = [f"x{layer}" for layer in range(LAYERS + 1)]
    nodes, weights = [helper.make_node("Relu", ["image"], [names[0]])], []
    for source, target in pairwise(names):
        weights.append(numpy_helper.from_array(kernel.astype(np.float16), f"{source}.w{STORED_SUFFIX}"))
        nodes.append(helper.make_node("Conv", [source, f"{source}.w"], [target], pads=[1] * 4))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, *shape])] for name in ("image", names[-1])]
    model = helper.make_model(
        helper.make_graph(nodes, "peak", ends[0], ends[1], weights), opset_imports=[helper.make_opsetid("", 18)]
    )
    helper.set_model_props(model, {RANGES_KEY: json.dumps({f"{name}.w": [-3, 3] for name in names})})
    step = Step("peak", (Tensor("image", "FP32", shape),), (Tensor(names[-1], "FP32", shape),))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "peak.onnx"))
        run = load_graph(replace(open_bundle(), folder=Path(folder)), step, Settings(precision=precision, threads=1))
    inputs = {"image": np.ones((1, *shape), np.float32)}
    return 2 * LAYERS * kernel.size * SIDE**2 / 1e9 / min(seconds(lambda: run(inputs)) for _ in range(20))
