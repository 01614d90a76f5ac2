"""Decodes and letterboxes a batch of plain JPEGs on the device: by nvJPEG on a GPU, and by libjpeg on a CPU."""

import threading
import warnings
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.io import ImageReadMode, decode_jpeg

from adsight.ensemble import Tensors
from adsight.images.decoding import plain_jpeg_size
from adsight.images.folding import is_folded
from adsight.images.letterbox import PADDING_GREY, place_on_canvas
from adsight.steps.base import Outcome, RunStep, attempt
from adsight.steps.preprocess import Preprocessor

_LOCK = threading.Lock()  # torchvision has one decoder for the process.
# Nothing writes to the files' bytes.
warnings.filterwarnings("ignore", "The given buffer is not writable", UserWarning, __name__)


def decode_plain_jpegs(preprocessor: Preprocessor, device: torch.device, pool: Executor) -> RunStep:
    """Preprocesses the ads that it can, and leaves the others without a canvas."""
    shapes = preprocessor.shapes

    def finish(ad: Tensors, size: tuple[int, int], canvas: Any) -> Tensors:
        on_host = canvas.cpu().numpy() if "explain_options" in ad else canvas
        return preprocessor.without_pixels(ad, size) | {"canvas": on_host, "folded": canvas}

    def run(ads: list[Tensors]) -> list[Outcome]:
        files = [ad["image"].item() for ad in ads]
        sizes = enumerate(pool.map(plain_jpeg_size, files))
        plain = {row: size for row, size in sizes if size and not is_folded(size, shapes.max_tiles)}
        outcomes: list[Outcome] = [{} for _ in ads]
        if plain and (canvases := jpeg_canvases([files[row] for row in plain], shapes.canvas_side, device)) is not None:
            for (row, size), canvas in zip(plain.items(), canvases[:, None], strict=True):
                outcomes[row] = attempt(finish, ads[row], size, canvas)
        elif len(plain) > 1:  # One damaged file must not change how its neighbours are decoded.
            return [run([ad])[0] for ad in ads]
        return outcomes

    return run


def jpeg_canvases(files: Sequence[bytes], side: int, device: torch.device) -> Tensor | None:
    """uint8 (N, side, side, 3) for files that `plain_jpeg_size` accepts, or None if any of them is damaged."""
    try:
        with _LOCK:
            images = decode_jpeg(
                [torch.frombuffer(each, dtype=torch.uint8) for each in files], ImageReadMode.RGB, device
            )
    except RuntimeError:
        return None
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
