"""Tells clean images from blurred, pixelated and over-compressed ones, by crops at their own resolution."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adsight.explain.perceptron import Perceptron
from adsight.images.decoding import as_grey

FLAWS = ("none", "blurred", "pixelated", "over_compressed")
CROP = 96
BUSIEST_CROPS, MIDDLING_CROPS = 4, 2
STEPS = (1, 2, 4, 8)
JPEG_BLOCK = 8
REFERENCE_SIDE = 512


@dataclass(frozen=True)
class Detail:
    features: NDArray[np.float32]
    edge_width: float
    """How far the sharpest edges take to rise, in percent of the image's longest side."""
    blockiness: float
    """The share of all change that falls on the tenth of rows and columns with most; a grid of blocks raises it."""


class FidelityModel(Perceptron):
    """From `Detail.features` to `FLAWS`."""

    def probabilities(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        logits = self.logits(features)
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)


def measure_detail(cut: bytes, size: tuple[int, int]) -> Detail:
    """`cut` comes from `cut_crops`, on an image of `size`."""
    crops = np.frombuffer(cut, np.uint8).reshape(-1, CROP, CROP).astype(np.float32)
    lines = np.stack([crops, crops.transpose(0, 2, 1)], axis=1)  # Rows, then columns: (crops, 2, CROP, CROP).
    slopes = [abs(lines[..., step:] - lines[..., :-step]) for step in STEPS]
    bends = [abs(lines[..., 2 * step :] - 2 * lines[..., step:-step] + lines[..., : -2 * step]) for step in STEPS]
    steepest = np.stack([slope.max(axis=2).reshape(len(crops), -1).max(axis=1) for slope in slopes]) + np.float32(1)
    energy = np.log(np.stack([each.mean(axis=(1, 2, 3)) for each in (*slopes, *bends)]) + 0.05)

    # Blocks of any size line their edges up, which shows in the change summed along each row and column.
    profile = slopes[0].clip(max=24).mean(axis=2) + 0.02
    ranked = np.sort(profile, axis=2) / profile.sum(axis=2, keepdims=True)
    on_top_tenth = ranked[..., -CROP // 10 :].sum(axis=2).mean(axis=1)
    by_phase = profile[..., : CROP - JPEG_BLOCK].reshape(len(crops), 2, -1, JPEG_BLOCK).mean(axis=2)
    ripple = abs(np.fft.rfft(np.diff(profile, axis=2)))[..., 4:].mean(axis=(0, 1))
    per_crop = np.stack(
        [
            *np.log(steepest[:-1] / steepest[-1]),
            *(energy[:3] - energy[3]),
            *(energy[4:] - energy[:4]),
            energy[3] / 2,
            5 * on_top_tenth,
            5 * ranked[..., : CROP // 2].sum(axis=2).mean(axis=1),
            np.log(by_phase.max(axis=2) / by_phase.mean(axis=2)).mean(axis=1),
            np.log(abs(np.diff(profile, axis=2)).mean(axis=2) / profile.mean(axis=2) + 0.01).mean(axis=1),
            # Flat at one step, though it changes over four: steps where a slope should be.
            ((slopes[0][..., :-3] < 1) & (slopes[2] > 6)).sum(axis=(1, 2, 3))
            / ((slopes[2] > 6).sum(axis=(1, 2, 3)) + 1)
            * 3,
            (slopes[0] < 1).mean(axis=(1, 2, 3)),
        ]
    )
    busy, middling = per_crop[:, :BUSIEST_CROPS], per_crop[:, BUSIEST_CROPS:]
    overall = np.log(np.array([max(size) / REFERENCE_SIDE, (ripple.max() + 1e-3) / (ripple.mean() + 1e-3)]))
    features = np.concatenate([busy.mean(axis=1), busy.max(axis=1), busy.min(axis=1), middling.mean(axis=1), overall])
    edge_pixels = float((steepest[-1] / steepest[0])[:BUSIEST_CROPS].min())
    return Detail(
        features.astype(np.float32), 100 * edge_pixels / max(size), float(on_top_tenth[:BUSIEST_CROPS].mean())
    )


def cut_crops(image: Image.Image) -> bytes:
    """Grey (crops, CROP, CROP): where most happens, then where a middling amount does."""
    columns, rows = (min(8, max(1, length // CROP)) for length in image.size)
    coarse = as_grey(image.resize((16 * columns, 16 * rows), Image.Resampling.NEAREST)).astype(np.float32)
    activity = abs(np.diff(coarse.reshape(rows, 16, columns, 16), axis=3)).sum(axis=(1, 3)).ravel()
    ranked = np.argsort(-activity, kind="stable")
    places = [*np.resize(ranked, BUSIEST_CROPS), *np.resize(ranked[len(ranked) // 3 :], MIDDLING_CROPS)]
    crops = []
    for row, column in (divmod(int(place), columns) for place in places):
        middle = np.multiply(image.size, ((column + 0.5) / columns, (row + 0.5) / rows))
        left, top = ((middle - CROP / 2).clip(min=0).astype(int) // JPEG_BLOCK * JPEG_BLOCK).tolist()
        crop = as_grey(image.crop((left, top, min(left + CROP, image.width), min(top + CROP, image.height))))
        crops.append(
            crop
            if crop.shape == (CROP, CROP)
            else np.pad(crop, [(0, CROP - length) for length in crop.shape], "symmetric")
        )
    return np.array(crops).tobytes()
