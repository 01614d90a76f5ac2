"""What of the PyTorch runtimes can be checked without a GPU. `test_scoring.py` holds them to the common contract."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from adsight import Ad, AdsightError, Scorer
from adsight.bundle import open_bundle
from adsight.ensemble import describe_steps, graph_steps
from adsight.images.decoding import plain_jpeg_size
from adsight.runtimes import load_graph, nvjpeg
from adsight.runtimes.cuda_graphs import fastest_kernels_without_tf32
from adsight.runtimes.nvjpeg import decode_plain_jpegs, decoder_fault, jpeg_canvases
from adsight.runtimes.pytorch import blank_inputs, exported, served_module
from adsight.scorer.batcher import Batcher
from adsight.settings import Settings
from adsight.steps.preprocess import Preprocessor
from adsight_client.cli import main
from adsight_export.parity import batched_gaps
from adsight_export.probes import preprocessed, probe_tensors
from harness import encode
from helpers import EXAMPLES, FEED

BUNDLE = open_bundle()
STEPS = graph_steps(BUNDLE.shapes)
AD = Image.open(FEED).reduce(4)
each_step = pytest.mark.parametrize("step", STEPS, ids=lambda step: step.name)


@pytest.fixture(scope="module")
def probes():
    return probe_tensors(BUNDLE)


@pytest.mark.parametrize(("precision", "widest"), [("fp32", 0.001), pytest.param("fp16", 0.01, marks=pytest.mark.full)])
def test_pytorch_agrees_with_the_fp32_graphs_on_examples_and_extremes(probes, precision, widest):
    steps = [load_graph(BUNDLE, step, Settings(runtime="torch-cpu", precision=precision)) for step in STEPS]
    gaps = batched_gaps("torch-cpu", precision, steps, probes, batch_sizes=[4])
    assert all(gap.mean < widest for gap in gaps), [*map(str, gaps)]


class HostTraffic(TorchDispatchMode):
    """Notes the operations that on a GPU would copy to or from the host, which a CUDA graph cannot record."""

    def __init__(self):
        super().__init__()
        self.seen, self.met_half = [], False

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        if operation is torch.ops.prim.device.default:  # How a fake tensor is asked where it is.
            return operation(*arguments)
        tensors = [each for each in torch.utils._pytree.tree_leaves(arguments) if isinstance(each, torch.Tensor)]
        if any(each.is_cpu and each.ndim for each in tensors) or "lift_fresh" in str(operation):
            self.seen.append(operation)
        self.met_half |= any(each.dtype == torch.float16 for each in tensors)
        return operation(*arguments, **options or {})


@each_step
def test_a_step_records_on_blank_inputs_in_cudas_half_precision_with_nothing_from_the_host(step, monkeypatch):
    """A fake CUDA tensor has a type and a device but no values, so reading one back raises."""
    module = served_module(BUNDLE, step, "fp32")
    module(*blank_inputs(step, 1, "cpu"))  # These make NaN, and on a GPU an index out of range is fatal.
    module.in_half = step.name != "fusion"
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    monkeypatch.setattr(torch.__future__, "_overwrite_module_params_on_conversion", True)
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        module._apply(lambda each: torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device="cuda"))
        inputs = blank_inputs(step, 2, "cuda")
        with HostTraffic() as traffic:
            outputs = module(*inputs)
    assert traffic.seen == []
    assert traffic.met_half == module.in_half
    assert [each.shape[1:] for each in outputs] == [tensor.shape for tensor in step.outputs]


@pytest.mark.parametrize("callers", ["highest", "high", "medium"])
def test_graphs_are_recorded_without_tf32_and_the_callers_choice_comes_back(callers, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision(callers)
    with fastest_kernels_without_tf32():
        assert not torch.backends.cuda.matmul.allow_tf32
        assert not torch.backends.cudnn.allow_tf32
    assert torch.get_float32_matmul_precision() == callers


@pytest.mark.full
@each_step
def test_what_torch_tensorrt_is_given_takes_any_batch(probes, step):
    module = served_module(BUNDLE, step, "fp16")
    program = exported(module, step, "cpu").module()
    inputs = [torch.from_numpy(probes[0][tensor.name]).float() for tensor in step.inputs]
    torch.testing.assert_close(program(*inputs), module(*inputs))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.parametrize(("runtime", "cause"), [("torch", "needs an NVIDIA GPU"), ("torch-tensorrt", "torch_tensorrt")])
def test_a_runtime_that_cannot_run_is_an_error(runtime, cause, capfd):
    with pytest.raises(AdsightError, match=cause):
        Scorer(runtime=runtime)
    assert main(["serve", "--port=0", "--runtime", runtime]) == 2
    assert cause in capfd.readouterr().err


def test_each_runtime_has_its_own_precisions():
    assert [Settings(runtime=name).precision for name in ("openvino", "torch", "torch-cpu")] == ["int8", "fp16", "fp32"]
    with pytest.raises(AdsightError, match="fp16 or fp32 on torch"):
        Settings(runtime="torch", precision="int8")


def turned():
    exif = Image.Exif()
    exif[274] = 6
    return exif


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_AND_GREEN_SWAPPED = SRGB.replace(b"rXYZ", b"----").replace(b"gXYZ", b"rXYZ").replace(b"----", b"gXYZ")


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"subsampling": 0}, {"icc_profile": SRGB}])
def test_ordinary_jpegs_are_plain(options):
    assert plain_jpeg_size(encode(AD, "JPEG", **options)) == AD.size


@pytest.mark.parametrize(
    "file",
    [
        b"",
        b"\xff\xd8\xff\xd9",
        encode(AD, "JPEG")[:-500],
        encode(AD, "PNG") + b"\xff\xd9",
        encode(AD, "JPEG", exif=turned()),
        encode(AD, "JPEG", icc_profile=RED_AND_GREEN_SWAPPED),
        encode(AD, "JPEG", keep_rgb=True),
        encode(AD.convert("CMYK"), "JPEG"),
        encode(AD.convert("L"), "JPEG"),
        encode(AD, "MPO", save_all=True, append_images=[AD]),
        encode(AD.resize((3000, 3000)), "JPEG"),
    ],
    ids=range(11),
)
def test_what_another_library_would_read_differently_is_left_to_the_one_decoder(file):
    assert plain_jpeg_size(file) is None


def test_jpegs_of_mixed_sizes_land_where_the_one_decoder_puts_them():
    files = [encode(Image.open(path).convert("RGB"), "JPEG", quality=90) for path in (*EXAMPLES, FEED)]
    canvases = jpeg_canvases(files, BUNDLE.shapes.canvas_side, torch.device("cpu")).numpy().astype(int)
    for canvas, file in zip(canvases, files, strict=True):
        assert np.abs(canvas - preprocessed(file, BUNDLE.shapes)["canvas"][0]).mean() < 1


def test_a_banner_that_will_be_folded_is_left_to_the_one_decoder():
    shapes = replace(BUNDLE.shapes, max_tiles=3)
    ads = [Ad(encode(image, "JPEG")).to_tensors() for image in (AD, AD.resize((728, 90)))]
    with ThreadPoolExecutor(1) as pool:
        square, banner = decode_plain_jpegs(Preprocessor(shapes), torch.device("cpu"), pool)(ads)
    assert square.keys() >= {tensor.name for tensor in describe_steps(shapes)[0].outputs}
    assert banner == {}


def test_a_jpeg_that_only_looks_plain_fails_alone(caplog):
    nvjpeg._warn_once.cache_clear()
    whole = encode(AD, "JPEG")
    damaged = whole.replace(b"\xff\xc4\x00\x1f\x00\x00", b"\xff\xc4\x00\x1f\x00\xff")
    half, unknown_segment = whole[: len(whole) // 2] + whole[-2:], whole[:2] + b"\xff\xf0\0\2" + whole[2:]
    assert plain_jpeg_size(unknown_segment)
    with pytest.raises(RuntimeError):
        jpeg_canvases([unknown_segment], 64, torch.device("cpu"))
    with Scorer(runtime="torch-cpu") as scorer:
        outcomes, alone = scorer.score_many([whole] * 4 + [damaged, whole, half, unknown_segment]), scorer.score(whole)
    assert outcomes[4].code == outcomes[6].code == "unreadable_image"
    assert outcomes[7].width == AD.width
    assert outcomes[5].scores.aesthetic == pytest.approx(alone.scores.aesthetic, abs=5e-4)
    assert caplog.text.count("may be decoded on the processor instead") == 1


def test_a_decoder_that_cannot_start_is_named_once_and_then_left_out(caplog):
    assert decoder_fault(torch.device("cpu")) is None
    with ThreadPoolExecutor(1) as pool:
        step = decode_plain_jpegs(Preprocessor(BUNDLE.shapes), torch.device("cuda:99"), pool)
        assert step([Ad(encode(AD, "JPEG")).to_tensors()] * 2) == [{}, {}]
    [warning] = caplog.messages
    assert "every JPEG will be decoded on the processor" in warning


def test_a_decoder_that_gives_wrong_pixels_is_found(monkeypatch):
    sound = nvjpeg.decode_jpeg
    monkeypatch.setattr(nvjpeg, "decode_jpeg", lambda *arguments: [each.flip(0) for each in sound(*arguments)])
    assert "levels wrong" in decoder_fault(torch.device("cpu"))


def test_a_lone_job_starts_at_once_and_those_behind_it_are_gathered():
    started, release, batches = threading.Event(), threading.Event(), []

    def run(jobs):
        started.set()
        release.wait()
        batches.append(jobs)
        return [1 / job for job in jobs]

    batcher = Batcher(run, size=3, workers=1)
    futures = [batcher.submit(1)]
    started.wait()
    futures += map(batcher.submit, [2, 3, 4, 0])
    futures[2].cancel()
    release.set()
    assert isinstance(futures[4].exception(), ZeroDivisionError)
    assert (batches, futures[3].result()) == ([[1], [2, 4], [0]], 0.25)
    batcher.close()
