"""Transparency is laid on white, unless that hides the artwork."""

import numpy as np
from PIL import Image

# Dark enough for white artwork, and light enough that black beside it still shows.
DARK_BACKDROP = 64
_SAMPLE_SIDE = 128
_VISIBLE_STEP = 24
# White hides artwork if a third of the edges that show on the dark backdrop are lost on it.
_KEPT_SHARE = 2 / 3


def revealed(image: Image.Image) -> Image.Image:
    """An LA or RGBA image laid on the dark backdrop if white would hide it. Any other is returned as it is."""
    if not image.mode.endswith("A"):
        return image
    sample = image.resize((_SAMPLE_SIDE, _SAMPLE_SIDE), Image.Resampling.NEAREST)
    if sample.getchannel("A").getextrema()[0] == 255:
        return image
    on_white, on_dark = (_edge_count(_laid_on(sample, grey)) for grey in (255, DARK_BACKDROP))
    return _laid_on(image, DARK_BACKDROP) if on_white < _KEPT_SHARE * on_dark else image


def _laid_on(image: Image.Image, grey: int) -> Image.Image:
    mode = image.mode.removesuffix("A")
    backdrop = Image.new(mode, image.size, (grey,) * len(mode))
    backdrop.paste(image, mask=image)
    return backdrop


def _edge_count(image: Image.Image) -> int:
    channels = np.array([np.asarray(band) for band in image.split()], np.int16)
    return sum(int(np.count_nonzero(abs(np.diff(channels, axis=axis)).max(axis=0) > _VISIBLE_STEP)) for axis in (1, 2))
