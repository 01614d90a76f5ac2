"""Itti and Koch's saliency from intensity, colour and orientation contrast. It has no weights."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

type Maps = NDArray[np.float32]
"""(..., rows, columns)."""

WORKING_PIXELS = 512 * 384
LEVELS = 9
SCALES = [(centre, centre + delta) for centre in (2, 3, 4) for delta in (3, 4)]
ANGLES = np.arange(4) * np.pi / 4
# The iterative normalisation of Itti and Koch (2000). Widths are fractions of the map's.
EXCITATION, INHIBITION, CONSTANT_INHIBITION = (0.5, 0.02), (1.5, 0.25), 0.02
ITERATIONS = 10


def itti_koch(image: Image.Image, side: int) -> Maps:
    """Saliency on a square grid that spans the image and sums to 1."""
    features = feature_maps(image)
    shape = features["intensity"][-1].shape[1:]
    conspicuity = []
    for maps in features.values():
        across_scales = sum(_resized(normalised(each), shape) for each in maps)
        # Each orientation, and each pair of colours, competes within itself before they are added.
        conspicuity.append(normalised(normalised(np.asarray(across_scales)).sum(axis=0)))
    saliency = _resized(np.mean(conspicuity, axis=0), (side, side)) + np.float32(1e-9)
    return saliency / saliency.sum()


def feature_maps(image: Image.Image) -> dict[str, list[Maps]]:
    """For each of the six `SCALES`: one map of intensity, two of colour and four of orientation, 42 in all."""
    width, height = np.ceil(np.multiply(image.size, (WORKING_PIXELS / image.width / image.height) ** 0.5)).clip(
        16, 2048
    )
    rgb: Any = np.asarray(image.resize((int(width), int(height))), np.float32).transpose(2, 0, 1) / 255
    intensity = rgb.mean(axis=0)
    # Hue cannot be seen in the dark.
    r, g, b = rgb * (intensity > intensity.max() / 10) / intensity.clip(min=1e-3)
    red, green, blue, yellow = np.clip(
        [r - (g + b) / 2, g - (r + b) / 2, b - (r + g) / 2, (r + g) / 2 - abs(r - g) / 2 - b], 0, None
    )
    intensities, opponents = _pyramid(intensity[None]), _pyramid(np.stack([red - green, blue - yellow]))
    orientations = {level: _gabor(intensities[level][0]) for level in range(2, LEVELS)}

    def centre_surround(pyramid: list[Maps] | dict[int, Maps]) -> list[Maps]:
        return [
            abs(pyramid[centre] - _resized(pyramid[surround], pyramid[centre].shape[1:])) for centre, surround in SCALES
        ]

    # The paper prints Eq. 2 and 3 with the surround's colours swapped, which would make an even red salient everywhere.
    return {
        "intensity": centre_surround(intensities),
        "colour": centre_surround(opponents),
        "orientation": centre_surround(orientations),
    }


def normalised(maps: Maps) -> Maps:
    """N(.): a map with one peak is promoted, and a map with many like peaks is suppressed."""
    peaks = maps.max(axis=(-2, -1), keepdims=True)
    maps = maps * (peaks > 1e-4) / peaks.clip(min=1e-4)  # Rounding errors in a flat map are not contrast.
    for _ in range(ITERATIONS):
        excited, inhibited = (
            gain**2 * _blurred(maps, width * max(maps.shape[-2:])) for gain, width in (EXCITATION, INHIBITION)
        )
        maps = (maps + excited - inhibited - np.float32(CONSTANT_INHIBITION)).clip(min=0)
    return maps


def _pyramid(maps: Maps) -> list[Maps]:
    levels = [maps]
    for _ in range(LEVELS - 1):
        levels.append(_resized(levels[-1], tuple(max(1, length // 2) for length in levels[-1].shape[1:])))
    return levels


def _gabor(grey: Maps) -> Maps:
    """The energy of a quadrature pair at each of `ANGLES`."""
    y, x = np.mgrid[-4:5, -4:5]
    envelope = np.exp(-(x * x + y * y) / (2 * 2.33**2))
    waves = np.exp(2j * np.pi / 7 * (x * np.cos(ANGLES)[:, None, None] + y * np.sin(ANGLES)[:, None, None]))
    kernels = envelope * (waves - (envelope * waves).sum(axis=(1, 2), keepdims=True) / envelope.sum()) / envelope.sum()
    padded = np.pad(grey, 4, "edge")
    return abs(np.fft.ifft2(np.fft.fft2(padded) * np.fft.fft2(kernels, padded.shape)))[:, 8:, 8:].astype(np.float32)


def _blurred(maps: Maps, sigma: float) -> Maps:
    rows, columns = maps.shape[-2:]
    return _gaussian(rows, rows, sigma) @ maps @ _gaussian(columns, columns, sigma).T


def _resized(maps: Maps, shape: tuple[int, ...]) -> Maps:
    down, across = (
        _gaussian(old, new, 0.5 * max(1, old / new)) if old != new else np.eye(old, dtype=np.float32)
        for old, new in zip(maps.shape[-2:], shape, strict=True)
    )
    return down @ maps @ across.T


@functools.lru_cache(maxsize=128)
def _gaussian(old: int, new: int, sigma: float) -> Maps:
    """(new, old): resamples one axis. Each row sums to 1, so borders are not darkened."""
    offsets = (np.arange(new)[:, None] + 0.5) * old / new - np.arange(old) - 0.5
    weights = np.exp(-0.5 * (offsets / sigma) ** 2)
    weights[weights < 1e-6] = 0  # Denormal numbers make matrix products crawl.
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
