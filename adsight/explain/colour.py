"""Measures of colour: A³'s hue and colourfulness tools, and contrast as WCAG defines it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adsight.images.formats.colour_tags import srgb_to_linear
from adsight.images.geometry import Box

type Pixels = NDArray[np.uint8]
"""(rows, columns, 3), RGB."""

HUE_BINS = 12
SMALLEST_CLUSTER = 0.03
COLOURLESS_CHROMA = 0.15
_LINEAR = srgb_to_linear(np.arange(256, dtype=np.float32) / 255)
_LUMINANCE = np.array([0.2126, 0.7152, 0.0722], np.float32)


def colourfulness(pixels: Pixels) -> float:
    """Hasler and Süsstrunk's M: 0 is grey, 33 moderately and 109 extremely colourful."""
    red, green, blue = pixels.reshape(-1, 3).T.astype(np.float32)
    opponents = np.stack([red - green, (red + green) / 2 - blue])
    return float(np.linalg.norm(opponents.std(axis=1)) + 0.3 * np.linalg.norm(opponents.mean(axis=1)))


def hue_clusters(pixels: Pixels) -> list[dict[str, float]]:
    """The peaks of the hue histogram, largest first: share of the ad, hue in degrees, HSL saturation and lightness."""
    hue, saturation, value = np.asarray(Image.fromarray(pixels).convert("HSV")).reshape(-1, 3).T / np.float32(255)
    chroma = saturation * value
    coloured = chroma > COLOURLESS_CHROMA
    hue, chroma, lightness = hue[coloured], chroma[coloured], (value - chroma / 2)[coloured]
    bins = (hue * HUE_BINS + 0.5).astype(int) % HUE_BINS
    counts = np.bincount(bins, minlength=HUE_BINS)
    # A bin joins its fuller neighbour, so that one colour is not cut in two at a bin's edge.
    neighbours: NDArray[Any] = (np.arange(HUE_BINS)[:, None] + [0, -1, 1]) % HUE_BINS
    uphill = neighbours[np.arange(HUE_BINS), counts[neighbours].argmax(axis=1)]
    peaks = uphill[uphill][bins]
    clusters = []
    for peak in np.flatnonzero(np.bincount(peaks) >= SMALLEST_CLUSTER * coloured.size):
        members = peaks == peak
        offset = ((hue[members] - peak / HUE_BINS + 0.5) % 1 - 0.5).mean()
        light = float(lightness[members].mean())
        clusters.append(
            {
                "share": round(float(members.sum() / coloured.size), 3),
                "hue": round(360 * float(peak / HUE_BINS + offset)) % 360,
                "saturation": round(min(1, float(chroma[members].mean()) / (1 - abs(2 * light - 1))), 2),
                "lightness": round(light, 2),
            }
        )
    return sorted(clusters, key=lambda cluster: -cluster["share"])


def vivid_share(pixels: Pixels) -> float:
    """The share of the ad in colours at nearly full strength."""
    red, green, blue = pixels.reshape(-1, 3).T
    return float((np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue) > 180).mean())


def contrast_with_surround(pixels: Pixels, box: Box) -> float:
    """The mean contrast ratio of a box's pixels against the band around it, counting a change of hue too."""
    x1, y1, x2, y2 = box
    margin = max(2, min(x2 - x1, y2 - y1) // 3)
    left, top = max(0, x1 - margin), max(0, y1 - margin)
    window = _LINEAR[pixels[top : y2 + margin, left : x2 + margin]] + 0.05
    inside = np.zeros(window.shape[:2], bool)
    inside[y1 - top : y2 - top, x1 - left : x2 - left] = True
    surround = np.median(window[~inside] if not inside.all() else window[0], axis=0)
    ratio = window[inside] @ _LUMINANCE / (surround @ _LUMINANCE)
    # Red on green has no contrast in luminance, and is anything but faint.
    by_channel = np.exp(abs(np.log(window[inside] / surround)).mean(axis=1))
    return float(np.maximum(np.maximum(ratio, 1 / ratio), by_channel).mean())


def contrast_within(pixels: Pixels, box: Box) -> float:
    """The contrast ratio of a line of text against its ground, in the channel where it is greatest."""
    x1, y1, x2, y2 = box
    dark, light = np.percentile(pixels[y1:y2, x1:x2].reshape(-1, 3), [3, 97], axis=0, method="nearest")
    return float(((_LINEAR[light] + 0.05) / (_LINEAR[dark] + 0.05)).max())
