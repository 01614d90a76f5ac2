"""RapidOCR as it comes, which labels lines of text for the detector."""

import functools
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

OCR_SIDE = 640
READABLE_CONFIDENCE = 0.7
_LOCK = threading.Lock()  # RapidOCR keeps each call's options on the engine.


def find_lines(image: Image.Image) -> NDArray[np.float32]:
    """(N, 4): each line's box in pixels, in reading order. `image` should be `OCR_SIDE` long."""
    with _LOCK:
        quads = _engine()(image, use_det=True, use_cls=False, use_rec=False).boxes
    corners = np.reshape([] if quads is None else quads, (-1, 4, 2))
    return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1).astype(np.float32)


def read_line(line: Image.Image) -> str:
    """Empty if it cannot be read."""
    with _LOCK:
        reading = _engine()(line, use_det=False, use_cls=False, use_rec=True)
    text = reading.txts[0].strip() if reading.txts and reading.scores[0] > READABLE_CONFIDENCE else ""
    return text if len(text) > 1 else ""


@functools.cache
def _engine() -> Any:
    from rapidocr import RapidOCR  # Slow to import.

    return RapidOCR(
        params={
            "Global.log_level": "error",
            "Det.limit_type": "max",
            "Det.limit_side_len": OCR_SIDE,
            "EngineConfig.onnxruntime.intra_op_num_threads": 1,
        }
    )
