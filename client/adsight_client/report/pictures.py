"""An ad and its heatmap as pictures that a page can embed."""

import base64
import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adsight.images.decoding import decode
from adsight.results import Result

# Gaze from none to the ad's peak: its stops, and red, green, blue and opacity at each.
_STOPS = (0, 0.12, 0.35, 0.65, 1)
_COLOURS = np.array([(10, 10, 50, 120), (40, 60, 200, 110), (0, 200, 170, 130), (255, 220, 0, 165), (235, 30, 20, 185)])


def ad_picture(result: Result, encoded: bytes, longest_side: int) -> str:
    image = decode(encoded, min(longest_side, max(result.width, result.height))).image
    return _data_url(image, "JPEG", quality=78)


def heat_picture(heatmap: NDArray[np.float32]) -> str:
    """As small as the map is; the browser stretches it smoothly."""
    layers = [np.interp(heatmap / heatmap.max(), _STOPS, channel) for channel in _COLOURS.T]
    return _data_url(Image.fromarray(np.stack(layers, axis=2).astype(np.uint8)), "PNG")


def _data_url(image: Image.Image, image_format: str, **options: int) -> str:
    image.save(saved := io.BytesIO(), image_format, **options)
    return f"data:image/{image_format.lower()};base64,{base64.b64encode(saved.getvalue()).decode()}"
