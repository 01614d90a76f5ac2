"""Turns the colour tags of PNG, AVIF and HEIC into ICC profiles, so that one path converts every file to sRGB."""

import functools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Curve = NDArray[np.floating[Any]]
type Chromaticities = tuple[float, ...]
"""x and y of white, red, green and blue."""

SRGB = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_D50 = np.array([0.9642, 1, 0.8249])
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_LEVELS = np.linspace(0, 1, 256)


def srgb_to_linear(signal: Curve) -> Curve:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _pq(signal: Curve) -> Curve:
    """ST 2084, over the 203 nits of HDR's reference white."""
    power = signal ** (32 / 2523)
    return 10_000 / 203 * ((power - 107 / 128).clip(min=0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)


def _hlg(signal: Curve) -> Curve:
    """BT.2100, over its reference white, which is a signal of 0.75."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991) / 0.17883) + 0.28467) / 12)
    return (scene / 0.265) ** 1.2


# By their codes in ITU-T H.273. The codes that are left out are shown as sRGB.
_PRIMARIES = {
    9: (*SRGB[:2], 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    12: (*SRGB[:2], 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
_TRANSFERS: dict[int, Callable[[Curve], Curve]] = {8: lambda signal: signal, 16: _pq, 18: _hlg}


@functools.lru_cache(maxsize=8)
def cicp_profile(primaries: int, transfer: int, is_grey: bool) -> bytes | None:
    if primaries not in _PRIMARIES and transfer not in _TRANSFERS:
        return None
    return _profile(_PRIMARIES.get(primaries, SRGB), _TRANSFERS.get(transfer, srgb_to_linear)(_LEVELS), is_grey)


@functools.lru_cache(maxsize=8)
def gamma_profile(gamma: float, chromaticities: Chromaticities, is_grey: bool) -> bytes | None:
    """For a PNG's gAMA and cHRM. Many programs write a gamma of 1/2.2 and mean sRGB."""
    if not gamma or (abs(2.2 * gamma - 1) < 0.05 and np.allclose(chromaticities, SRGB, atol=0.002)):
        return None
    try:
        with np.errstate(all="raise", under="ignore"):
            return _profile(chromaticities, _LEVELS ** (1 / gamma), is_grey)
    except (ArithmeticError, np.linalg.LinAlgError, struct.error):
        return None  # They describe no colour space.


def _profile(chromaticities: Chromaticities, light: Curve, is_grey: bool) -> bytes:
    x, y = np.reshape(chromaticities, (4, 2)).T
    columns = np.array([x, y, 1 - x - y])
    white, primaries = columns[:, 0] / y[0], columns[:, 1:]
    to_d50 = np.linalg.solve(_BRADFORD, (_BRADFORD @ _D50 / (_BRADFORD @ white))[:, None] * _BRADFORD)
    colourants = (to_d50 @ (primaries * np.linalg.solve(primaries, white))).T

    curve = struct.pack(">4s4xI", b"curv", len(light)) + (65535 * light.clip(max=1)).round().astype(">u2").tobytes()
    tags = {b"wtpt": _xyz_tag(_D50), **dict.fromkeys([b"kTRC"] if is_grey else [b"rTRC", b"gTRC", b"bTRC"], curve)}
    if not is_grey:
        tags |= zip((b"rXYZ", b"gXYZ", b"bXYZ"), map(_xyz_tag, colourants), strict=True)
    table, end = b"", 132 + 12 * len(tags)
    for name, body in tags.items():
        table += struct.pack(">4sII", name, end, len(body))
        end += len(body)
    space = b"GRAY" if is_grey else b"RGB "
    header = struct.pack(">I4xB3x4s4s4s12x4s88xI", end, 2, b"mntr", space, b"XYZ ", b"acsp", len(tags))
    return header + table + b"".join(tags.values())


def _xyz_tag(xyz: NDArray[np.float64]) -> bytes:
    return struct.pack(">4s4x3i", b"XYZ ", *(round(65536 * value) for value in xyz.tolist()))
