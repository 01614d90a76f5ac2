import onnx
import pytest
import torch

from adsight.bundle import open_bundle
from adsight.networks.encoder import WEIGHTS_PER_STEP, encode
from adsight.networks.layers import canvas_pixels
from adsight.networks.presets import COMPACT
from adsight.networks.weights import load_weights
from adsight.runtimes.precision import INT4_RANGE, INT4_SUFFIX
from adsight_training.encoder.compression import fewer_inputs, gptq


def correlated_inputs(width, rank):
    torch.manual_seed(0)
    inputs = torch.randn(2000, rank) @ torch.randn(rank, width) / rank**0.5
    return inputs, inputs.T @ inputs / len(inputs) + 0.01 * torch.eye(width)


def error(given, exact):
    return ((given - exact).norm() / exact.norm()).item()


def test_rounding_lands_on_the_grid_and_spares_the_inputs_that_occur():
    (inputs, moment), matrix = correlated_inputs(256, rank=32), torch.randn(48, 256)
    (rounded, steps), (plainly, _) = gptq(matrix, moment), gptq(matrix, torch.eye(256))
    integers = rounded / steps.half().repeat_interleave(WEIGHTS_PER_STEP, dim=1)
    assert integers.numpy() == pytest.approx(integers.round().clamp(*INT4_RANGE).numpy(), abs=1e-4)
    assert error(plainly, matrix) < 0.1
    assert error(inputs @ rounded.T, inputs @ matrix.T) < 0.5 * error(inputs @ plainly.T, inputs @ matrix.T)


def test_inputs_that_others_predict_are_pruned_without_loss():
    (inputs, moment), matrix = correlated_inputs(96, rank=32), torch.randn(16, 96)
    kept, narrow = fewer_inputs(matrix, moment, 64)
    assert narrow.shape == (16, 64)
    assert error(inputs[:, kept] @ narrow.T, inputs @ matrix.T) < 0.02


def test_our_pooling_gives_what_the_encoders_own_does():
    load_weights(saliency := COMPACT.saliency(), "saliency", open_bundle().folder)
    canvas = torch.randint(256, (2, 384, 384, 3), dtype=torch.uint8)
    own = saliency.encoder(canvas_pixels(canvas, COMPACT.encoder.input_side) / 127.5 - 1).pooler_output
    assert error(encode(saliency.encoder, canvas).pooled, own) < 1e-4


def test_the_shipped_encoder_is_stored_in_4_bits_and_fits_in_a_file():
    path = open_bundle().graph_path("saliency")
    sizes = {each.name: torch.Size(each.dims).numel() for each in onnx.load(path).graph.initializer}
    assert sum(size for name, size in sizes.items() if name.endswith(INT4_SUFFIX)) > 0.95 * sum(sizes.values())
    assert path.stat().st_size < 50e6
