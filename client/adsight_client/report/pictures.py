"""An ad and its heatmap as pictures that a page can embed."""

import base64
import io
import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adsight.images.decoding import decode
from adsight.results import Result

# Pictures shrink as the report grows, to keep the file small.
MOST_PIXELS, FEWEST_PIXELS, PIXEL_BUDGET = 1080**2, 340**2, 200 * 520**2
LONGEST_SIDE = 4096
# Gaze from none to the ad's peak: its stops, and red, green, blue and opacity at each. The legend has the same colours.
_STOPS = (0.04, 0.18, 0.4, 0.68, 1)
_COLOURS = np.array([(40, 90, 230, 0), (40, 90, 230, 70), (0, 200, 170, 95), (255, 220, 0, 125), (235, 30, 20, 150)])


def ad_picture(result: Result, encoded: bytes, ad_count: int) -> str:
    """Sized by area, so that a banner stays legible."""
    pixels = max(FEWEST_PIXELS, min(MOST_PIXELS, PIXEL_BUDGET // ad_count))
    shorter, longer = sorted((result.width, result.height))
    image = decode(encoded, min(LONGEST_SIDE, longer, math.isqrt(pixels * longer // shorter))).image
    return _data_url(image, "JPEG", quality=78)


def heat_picture(heatmap: NDArray[np.float32]) -> str:
    """As small as the map is; the browser stretches it smoothly."""
    layers = [np.interp(heatmap / heatmap.max(), _STOPS, channel) for channel in _COLOURS.T]
    return _data_url(Image.fromarray(np.stack(layers, axis=2).astype(np.uint8)), "PNG")


def _data_url(image: Image.Image, image_format: str, **options: int) -> str:
    image.save(saved := io.BytesIO(), image_format, **options)
    return f"data:image/{image_format.lower()};base64,{base64.b64encode(saved.getvalue()).decode()}"
