"""Decodes and letterboxes a batch of plain JPEGs on the device: by nvJPEG on a GPU, and by libjpeg on a CPU."""

import functools
import io
import threading
import warnings
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torchvision.io import ImageReadMode, decode_jpeg

from adsight.ensemble import Tensors
from adsight.images.decoding import decode, plain_jpeg_size
from adsight.images.folding import is_folded
from adsight.images.letterbox import PADDING_GREY, letterbox, place_on_canvas
from adsight.steps.base import Outcome, RunStep, attempt, log
from adsight.steps.preprocess import Preprocessor

# The mean gap from `decode`, in levels out of 255. nvJPEG repeats chroma samples where libjpeg blends them.
DECODER_TOLERANCE = 4

_LOCK = threading.Lock()  # torchvision has one decoder for the process.
# Nothing writes to the files' bytes.
warnings.filterwarnings("ignore", "The given buffer is not writable", UserWarning, __name__)


def decode_plain_jpegs(preprocessor: Preprocessor, device: torch.device, pool: Executor) -> RunStep:
    """Preprocesses the ads that it can, and leaves the others without a canvas."""
    shapes = preprocessor.shapes
    if fault := decoder_fault(device):
        log.warning("every JPEG will be decoded on the processor, which is slower: on %s, %s", device, fault)
        return lambda ads: [{} for _ in ads]

    def finish(ad: Tensors, size: tuple[int, int], canvas: Any) -> Tensors:
        on_host = canvas.cpu().numpy() if "explain_options" in ad else canvas
        return preprocessor.without_pixels(ad, size) | {"canvas": on_host, "folded": canvas}

    def run(ads: list[Tensors]) -> list[Outcome]:
        files = [ad["image"].item() for ad in ads]
        sizes = enumerate(pool.map(plain_jpeg_size, files))
        plain = {row: size for row, size in sizes if size and not is_folded(size, shapes.max_tiles)}
        outcomes: list[Outcome] = [{} for _ in ads]
        if not plain:
            return outcomes
        try:
            canvases = jpeg_canvases([files[row] for row in plain], shapes.canvas_side, device)
        except RuntimeError as error:
            _warn_once(f"decoding on {device} failed, so a JPEG may be decoded on the processor instead: {error}")
            # One odd file must not change how its neighbours are decoded.
            return [run([ad])[0] for ad in ads] if len(plain) > 1 else outcomes
        for (row, size), canvas in zip(plain.items(), canvases[:, None], strict=True):
            outcomes[row] = attempt(finish, ads[row], size, canvas)
        return outcomes

    return run


def decoder_fault(device: torch.device) -> str | None:
    """Why the device cannot be trusted with JPEGs, if it fails on a sound one."""
    ramps = [Image.linear_gradient("L"), Image.radial_gradient("L"), Image.linear_gradient("L").rotate(90)]
    Image.merge("RGB", ramps).save(file := io.BytesIO(), "JPEG")
    try:
        canvas = jpeg_canvases([file.getvalue()], 96, device)[0].cpu().numpy()
    except RuntimeError as error:
        return f"torchvision cannot decode a test image ({error})"
    gap = np.abs(canvas.astype(int) - letterbox(decode(file.getvalue()).image, 96)[0]).mean()
    return f"torchvision decodes a test image {gap:.0f} levels wrong" if gap > DECODER_TOLERANCE else None


def jpeg_canvases(files: Sequence[bytes], side: int, device: torch.device) -> Tensor:
    """uint8 (N, side, side, 3) for files that `plain_jpeg_size` accepts. If one is refused, raises RuntimeError."""
    if device.type != "cuda":
        return _decoded_canvases(files, side, device)
    # nvJPEG writes into blocks that PyTorch has freed, without waiting for the kernels that still read them
    # (pytorch/vision#9606). A block returns only to the stream that it came from, so decoding has its own,
    # which is idle whenever the lock is free.
    with _LOCK:
        stream = _decoding_stream(device)
        try:
            with torch.cuda.stream(stream):
                canvases = _decoded_canvases(files, side, device)
        finally:
            stream.synchronize()
    canvases.record_stream(torch.cuda.current_stream(device))  # Their block must wait for the networks too.
    return canvases


def _decoded_canvases(files: Sequence[bytes], side: int, device: torch.device) -> Tensor:
    images = decode_jpeg([torch.frombuffer(each, dtype=torch.uint8) for each in files], ImageReadMode.RGB, device)
    rows_by_size = defaultdict(list)
    for row, image in enumerate(images):
        rows_by_size[image.shape[2], image.shape[1]].append(row)
    canvases = torch.full((len(files), side, side, 3), PADDING_GREY, dtype=torch.uint8, device=device)
    for size, rows in rows_by_size.items():
        left, top, width, height = place_on_canvas(size, side)
        pixels = torch.stack([images[row] for row in rows]).float()
        fitted = functional.interpolate(pixels, (height, width), mode="bicubic", antialias=True)
        canvases[rows, top : top + height, left : left + width] = (
            fitted.round().clamp(0, 255).byte().permute(0, 2, 3, 1)
        )
    return canvases


@functools.cache
def _decoding_stream(device: torch.device) -> torch.cuda.Stream:
    """PyTorch deals out a few streams of each priority in turn, so an ordinary one could be someone else's too."""
    return torch.cuda.Stream(device, priority=-1)


@functools.lru_cache(maxsize=32)
def _warn_once(message: str) -> None:
    log.warning(message)
