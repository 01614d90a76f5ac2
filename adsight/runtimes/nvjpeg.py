"""Decodes and letterboxes a batch of plain JPEGs on the device: by nvJPEG on a GPU, and by libjpeg on a CPU."""

import threading
import warnings
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.io import ImageReadMode, decode_jpeg

from adsight.images.letterbox import PADDING_GREY, place_on_canvas

_LOCK = threading.Lock()  # torchvision has one decoder for the process.
# Nothing writes to the files' bytes.
warnings.filterwarnings("ignore", "The given buffer is not writable", UserWarning, __name__)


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
