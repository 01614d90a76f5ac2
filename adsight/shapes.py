"""The sizes that the steps of one bundle agree on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shapes:
    canvas_side: int
    """The letterboxed image, in pixels."""
    map_side: int
    """The gaze and attention maps, in cells."""
    max_elements: int
    feature_side: int
    """The grid on which the image encoder's last two stages reach SSAT."""
    stage3_channels: int
    stage4_channels: int
    """Both are 0 where SSAT has an image branch of its own, and reads the canvas."""
    embedding_size: int
