"""What a caller hands in: an image, and the layout if the caller knows it."""

import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any, Protocol

import numpy as np
from PIL import Image

from adsight.brief import Brief
from adsight.ensemble import Tensors
from adsight.errors import ErrorCode, ScoringError
from adsight.explain.options import Explain
from adsight.images.geometry import as_coordinates
from adsight.images.pixels import Pixels, is_array
from adsight.sources.limits import MAX_FILE_BYTES as MAX_FILE_BYTES
from adsight.sources.limits import check_file_size as check_file_size
from adsight.sources.locations import is_path, public_name, split_member
from adsight.sources.reading import Fetched, read_file, read_open_file
from adsight.sources.shards import reads_only_whole


class Array(Protocol):
    """A numpy array or a torch tensor."""

    @property
    def ndim(self) -> int: ...


type ImageFile = str | os.PathLike[str] | bytes | bytearray | memoryview
"""The path or URL of an image file, or that file's bytes."""
type Picture = ImageFile | IO[bytes] | Image.Image | Array

ONE_PIXEL_GIF = b"GIF89a\1\0\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"

_SETTLED = (str, os.PathLike, bytes, bytearray, memoryview, Fetched, Pixels)


@dataclass(frozen=True)
class Ad:
    image: Picture | Fetched | Pixels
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
    explain: Explain | None = field(default=None, hash=False)
    """Explains this ad, in a call that explains no others."""

    def __post_init__(self) -> None:
        if isinstance(self.image, io.TextIOBase):
            raise TypeError("open the image's file in binary mode, 'rb'")
        if not (
            isinstance(self.image, (*_SETTLED, Image.Image)) or is_array(self.image) or hasattr(self.image, "read")
        ):
            raise TypeError(
                "an image is a path, a URL, a file's bytes, an open file, a PIL image, an array or a tensor, "
                f"not {type(self.image).__name__}"
            )

    @property
    def location(self) -> str | None:
        """As it was given, with any secret that a URL holds."""
        if isinstance(self.image, Fetched):
            return self.image.location
        return os.fspath(self.image) if isinstance(self.image, str | os.PathLike) else None

    @property
    def file(self) -> str | None:
        return self.location and public_name(self.location)

    @property
    def awaits_download(self) -> bool:
        if isinstance(self.image, Fetched):
            return not self.image.content.done()
        return isinstance(self.image, str) and not is_path(self.image)

    def settled(self) -> "Ad":
        """With a copy of an open file or of pixels, which the caller may then close or overwrite."""
        if isinstance(self.image, _SETTLED):
            return self
        try:
            return replace(self, image=self.content())
        except ScoringError as error:
            return replace(self, image=Fetched.failed(None, error))

    def for_later(self) -> "Ad":
        """Without the bytes that were fetched for it, if they can be fetched again."""
        if not (isinstance(self.image, Fetched) and (location := self.location)):
            return self
        member = split_member(location)
        return self if member and reads_only_whole(member[0]) else replace(self, image=location)

    def content(self) -> bytes | Pixels:
        """The file's bytes, wherever it lies, or the pixels that were given. Raises `ScoringError`."""
        image: Any = self.image
        if isinstance(image, str | os.PathLike):
            return read_file(os.fspath(image))
        if isinstance(image, bytes | bytearray | memoryview):
            check_file_size(len(image))
            return bytes(image)
        if isinstance(image, Fetched):
            return image.content.result()
        if isinstance(image, Pixels):
            return image
        return Pixels.of(image) if isinstance(image, Image.Image) or is_array(image) else read_open_file(image)

    def explained_with(self, explain: Explain | None) -> Explain | None:
        return explain or self.explain or (None if self.brief is None else Explain())

    def to_tensors(self, explain: Explain | None = None) -> Tensors:
        """Reads the file, and returns the ensemble's inputs."""
        tensors: Tensors = {"image": np.array([[self.content()]], object)}
        if len(self.boxes):
            try:
                tensors["boxes"] = np.array([[as_coordinates("each box", box) for _, box in self.boxes]])
                tensors["box_kinds"] = np.array([[kind.encode() for kind, _ in self.boxes]], object)
                if not all(tensors["box_kinds"][0]):  # A server would take it for padding.
                    raise ValueError
            except (AttributeError, TypeError, ValueError):
                raise ScoringError(ErrorCode.INVALID_REQUEST, "each box needs a kind and x1, y1, x2, y2") from None
        if self.placement:
            tensors["placement"] = np.array([[self.placement.encode(errors="replace")]], object)
        if explain := self.explained_with(explain):
            brief = explain.brief if self.brief is None else Brief.of(self.brief).over(explain.brief)
            try:
                Explain(regions=(regions := {**explain.regions, **self.regions})).encoded()
            except (TypeError, ValueError, KeyError):
                raise ScoringError(ErrorCode.INVALID_REQUEST, "each region needs a name and x1, y1, x2, y2") from None
            tensors["explain_options"] = np.array([[replace(explain, regions=regions, brief=brief).encoded()]], object)
        return tensors


def input_hash(inputs: Tensors) -> str:
    digest, image = hashlib.sha256(), inputs["image"].item()
    for part in image.hashed_bytes() if isinstance(image, Pixels) else [image]:
        digest.update(part)
    if "boxes" in inputs:
        digest.update(inputs["boxes"].tobytes() + b" ".join(inputs["box_kinds"][0]))
    for name in ("placement", "explain_options"):
        if name in inputs:
            digest.update(inputs[name].item())
    return digest.hexdigest()[:16]
