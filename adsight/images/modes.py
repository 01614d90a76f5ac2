"""Pillow's many modes, brought down to five."""

import numpy as np
from PIL import Image


def eight_bit(image: Image.Image) -> Image.Image:
    """Returns the image in mode L, LA, RGB, RGBA or CMYK."""
    if image.mode.startswith("I"):
        # Pillow's own conversion clips at 255, which turns deep greys white.
        deep = np.asarray(image)
        grey = Image.fromarray((deep >> 8).astype(np.uint8))
        if image.has_transparency_data:
            grey.putalpha(Image.fromarray(deep != image.info["transparency"]))
        return grey
    mode = "L" if image.mode in ("1", "L", "LA") else "CMYK" if image.mode == "CMYK" else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return in_mode(image, mode)


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    """`convert` would copy an image that needs no change."""
    return image if image.mode == mode else image.convert(mode)
