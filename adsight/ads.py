"""What a caller hands in: an image, and the layout if the caller knows it."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from adsight.brief import Brief
from adsight.ensemble import Tensors
from adsight.errors import ErrorCode, ScoringError
from adsight.explain.options import Explain
from adsight.images.geometry import as_coordinates

MAX_FILE_BYTES = 64 * 2**20

ImageFile: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview
"""The path of an image file, or that file's bytes."""


@dataclass(frozen=True)
class Ad:
    image: ImageFile
    boxes: Sequence[tuple[str, Sequence[float]]] = ()
    """Known elements as `(kind, (x1, y1, x2, y2))` in pixels or fractions. They replace detections of their kind."""
    id: str | None = None
    """The caller's own name for the ad, repeated in its result."""
    placement: str | None = None
    """Where the ad will run, such as `meta-reels`. It changes no score."""
    regions: Mapping[str, Sequence[float]] = field(default_factory=dict, hash=False)
    """Named boxes whose gaze an explanation reports. They change no score."""
    brief: Brief | Mapping[str, Any] | None = field(default=None, hash=False)
    """What the ad was meant to say and show. An ad with a brief is always explained."""

    def __post_init__(self) -> None:
        if not isinstance(self.image, str | os.PathLike | bytes | bytearray | memoryview):
            raise TypeError(f"an image is a path or an encoded file's bytes, not {type(self.image).__name__}")

    @property
    def file(self) -> str | None:
        return os.fspath(self.image) if isinstance(self.image, str | os.PathLike) else None

    def explained_with(self, explain: Explain | None) -> Explain | None:
        return explain or (None if self.brief is None else Explain())

    def to_tensors(self, explain: Explain | None = None) -> Tensors:
        """Reads the file, and returns the ensemble's inputs."""
        tensors: Tensors = {"image": np.array([[self._encoded()]], object)}
        if len(self.boxes):
            try:
                tensors["boxes"] = np.array([[as_coordinates("each box", box) for _, box in self.boxes]])
                tensors["box_kinds"] = np.array([[kind.encode() for kind, _ in self.boxes]], object)
            except (AttributeError, TypeError, ValueError):
                raise ScoringError(ErrorCode.INVALID_REQUEST, "each box needs a kind and x1, y1, x2, y2") from None
        if self.placement:
            tensors["placement"] = np.array([[self.placement.encode(errors="replace")]], object)
        if explain := self.explained_with(explain):
            brief = explain.brief if self.brief is None else Brief.of(self.brief).over(explain.brief)
            try:
                options = replace(explain, regions={**explain.regions, **self.regions}, brief=brief)
                tensors["explain_options"] = np.array([[options.encoded()]], object)
            except (TypeError, ValueError, KeyError):
                raise ScoringError(ErrorCode.INVALID_REQUEST, "each region needs a name and x1, y1, x2, y2") from None
        return tensors

    def _encoded(self) -> bytes:
        if isinstance(self.image, bytes | bytearray | memoryview):
            check_file_size(len(self.image))
            return bytes(self.image)
        try:
            with Path(self.image).open("rb") as file:
                check_file_size(size := os.fstat(file.fileno()).st_size)
                encoded = file.read(size or MAX_FILE_BYTES + 1)  # A pipe has no size.
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise ScoringError(ErrorCode.UNREADABLE_FILE, f"cannot read the file: {reason}") from error
        check_file_size(len(encoded))
        return encoded


def check_file_size(byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise ScoringError(ErrorCode.IMAGE_TOO_LARGE, f"the file is over the limit of {MAX_FILE_BYTES // 2**20} MB")


def input_hash(inputs: Tensors) -> str:
    digest = hashlib.sha256(inputs["image"].item())
    if "boxes" in inputs:
        digest.update(inputs["boxes"].tobytes() + b" ".join(inputs["box_kinds"][0]))
    for name in ("placement", "explain_options"):
        if name in inputs:
            digest.update(inputs[name].item())
    return digest.hexdigest()[:16]
