"""Bicubic resizing: Pillow's, and the same filter several times as fast but rounded differently."""

import numpy as np
from PIL import Image

from adsight.images.modes import in_mode

try:
    import cykooz_resizer as simd
except ImportError:  # It has no wheel for Linux on ARM.
    simd = None

# A large image is first averaged in blocks, down to no less than this many times the size that is wanted.
_REDUCING_GAP = 2
_TALL = 1.9  # Pillow 13 resizes an image down before across once it is about twice as high as wide.


def resized(image: Image.Image, size: tuple[int, int], extent: tuple[float, float], exact: bool) -> Image.Image:
    """`extent` is the width and height that the picture takes up in `image`.

    Unless `exact`, a few values in a thousand are a level off Pillow's.
    """
    # Generators often save an alpha channel that hides nothing.
    if image.mode.endswith("A") and np.asarray(image.getchannel("A")).min() == 255:
        image = image.convert(image.mode.removesuffix("A"))
    if simd and not exact and image.mode == "RGB" and size[1] < _TALL * size[0]:
        return _with_simd(image, size, extent)
    # Pillow would premultiply alpha itself, but would then skip the fast first reduction.
    premultiplied = in_mode(image, image.mode.replace("A", "a"))
    return in_mode(premultiplied.resize(size, Image.Resampling.BICUBIC, (0, 0, *extent), _REDUCING_GAP), image.mode)


def _with_simd(image: Image.Image, size: tuple[int, int], extent: tuple[float, float]) -> Image.Image:
    """Across and then down, as Pillow goes. Each pass clips its overshoot, so the other order changes sharp edges."""
    across, down = (max(1, int(length / wanted / _REDUCING_GAP)) for length, wanted in zip(extent, size, strict=True))
    image = image if across == down == 1 else image.reduce((across, down))
    narrow = _convolved(image, (size[0], image.height), (extent[0] / across, image.height))
    return _convolved(narrow, size, (size[0], extent[1] / down))


def _convolved(image: Image.Image, size: tuple[int, int], extent: tuple[float, float]) -> Image.Image:
    bicubic = simd.ResizeAlg.convolution(simd.FilterType.catmull_rom)
    result = Image.new("RGB", size, None)
    simd.Resizer().resize_pil(image, result, simd.ResizeOptions(bicubic, crop_box=simd.CropBox(0, 0, *extent)))
    return result
