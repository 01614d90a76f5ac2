"""Text boxes from OCR, which the element labels leave out."""

import dataclasses
import hashlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from adsight.images.decoding import decode
from adsight.images.geometry import as_box, share_inside
from adsight.system.files import atomic_write
from adsight_training.data.boxes import Boxes
from adsight_training.data.examples import Example
from adsight_training.data.stock_ocr import OCR_SIDE, find_lines, read_line


def with_text_boxes(examples: list[Example], cache: Path) -> list[Example]:
    """Adds lines of text to the boxes of each example that has boxes, but none of text."""
    return [
        _with_lines(example, example.boxes, cache) if example.boxes and not example.boxes.are("text").any() else example
        for example in tqdm(examples, "OCR", mininterval=5)
    ]


def text_lines(example: Example, cache: Path) -> Boxes:
    """Every line that OCR finds."""
    cached = cache / "ocr" / f"{hashlib.sha256(example.path.read_bytes()).hexdigest()}.npy"
    if not cached.exists():
        cached.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(cached) as partial, partial.open("wb") as file:
            np.save(file, _find_lines(example))
    return Boxes.all_of_kind("text", np.load(cached))


def _with_lines(example: Example, boxes: Boxes, cache: Path) -> Example:
    lines = text_lines(example, cache)
    # A wordmark is a logo; a second label on the same pixels would split the detector's confidence.
    outside_logos = share_inside(lines.xyxy, boxes.xyxy[boxes.are("logo")]).max(axis=1, initial=0) < 0.7
    return dataclasses.replace(example, boxes=Boxes.joined([boxes, lines[outside_logos]]))


def _find_lines(example: Example) -> NDArray[np.float32]:
    image = decode(example.path.read_bytes(), OCR_SIDE).image
    # The line finder takes some whole objects for a letter, so a thick line must also be readable.
    kept = [
        line
        for line in find_lines(image)
        if min(line[2:] - line[:2]) < OCR_SIDE / 10 or read_line(image.crop(as_box(line)))
    ]
    return (np.reshape(kept, (-1, 4)) / np.tile(image.size, 2)).astype(np.float32)
