"""Faults for testing explanations. They share no code with the damages that training makes, and use other methods."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

type Pixels = NDArray[np.uint8]
type Boxes = list[tuple[int, int, int, int]]
type Fault = Callable[[Pixels, Boxes, np.random.Generator], Pixels]


def blurred(pixels: Pixels, _: Boxes, rng: np.random.Generator) -> Pixels:
    """As by a lens out of focus, over 1.2% to 2.5% of the ad's length."""
    width = 2 * round(rng.uniform(0.006, 0.0125) * max(pixels.shape)) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width))
    return np.asarray(cv2.filter2D(pixels, -1, disc / disc.sum()))


def pixelated(pixels: Pixels, _: Boxes, rng: np.random.Generator) -> Pixels:
    block = max(3, round(rng.uniform(0.007, 0.016) * max(pixels.shape)))
    return pixels[::block, ::block].repeat(block, axis=0).repeat(block, axis=1)[: len(pixels), : pixels.shape[1]]


def over_compressed(pixels: Pixels, _: Boxes, rng: np.random.Generator) -> Pixels:
    saved = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(5, 13))])[1]
    return np.asarray(cv2.imdecode(saved, cv2.IMREAD_COLOR_RGB))


def scrambled_lettering(pixels: Pixels, lines: Boxes, rng: np.random.Generator) -> Pixels:
    """Each line's upper, middle and lower strokes slide apart, and no longer spell anything."""
    pixels = pixels.copy()
    for x1, y1, x2, y2 in lines:
        for band in np.array_split(pixels[y1:y2, x1:x2], 4):
            band[:] = np.roll(band, rng.integers(max(1, x2 - x1)), axis=1)
    return pixels


def warped_logo(pixels: Pixels, logos: Boxes, rng: np.random.Generator) -> Pixels:
    rows, columns = map(np.array, np.indices(pixels.shape[:2], np.float32))
    for x1, y1, x2, y2 in logos:
        size, at = max(4, min(x2 - x1, y2 - y1)), np.s_[y1:y2, x1:x2]
        rows[at] += 0.22 * size * np.sin(columns[at] * 8 / size + rng.uniform(0, 6))
        columns[at] += 0.15 * size * np.sin(rows[at] * 10 / size)
    return np.asarray(cv2.remap(pixels, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT))


def doubled_logo(pixels: Pixels, logos: Boxes, rng: np.random.Generator) -> Pixels:
    doubled = pixels.copy()
    for x1, y1, x2, y2 in logos:
        ghost = np.roll(pixels, (round(0.3 * (y2 - y1)), round(rng.choice([-0.2, 0.2]) * (x2 - x1))), axis=(0, 1))
        at = np.s_[y1 : y2 + (y2 - y1) // 3, x1:x2]
        doubled[at] = pixels[at] // 2 + ghost[at] // 2
    return doubled


def melted_patch(pixels: Pixels, products: Boxes, rng: np.random.Generator) -> Pixels:
    """The largest product swirls and runs."""
    x1, y1, x2, y2 = max(products, key=lambda box: (box[2] - box[0]) * (box[3] - box[1]))
    rows, columns = np.indices(pixels.shape[:2])
    offset = columns - (x1 + x2) / 2 + 1j * (rows - (y1 + y2) / 2)
    pull = np.exp(-((abs(offset) / (0.3 * max(x2 - x1, y2 - y1) + 1)) ** 2))
    shift = offset * (np.exp(1j * rng.choice([-3, 3]) * pull) - 1)
    swirled = cv2.remap(
        pixels,
        np.float32(columns + shift.real),
        np.float32(rows + shift.imag),
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REFLECT,
    )  # type: ignore[call-overload]
    return np.where(pull[..., None] > 0.3, cv2.medianBlur(swirled, 5), swirled)


def product_in_wrong_light(pixels: Pixels, products: Boxes, rng: np.random.Generator) -> Pixels:
    """The products are cut out as ovals, lit anew, and put back a little off their shadows."""
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB) + np.array([rng.choice([-45, 40]), 0, rng.choice([-30, 30])])
    relit = cv2.cvtColor(lab.clip(0, 255).astype(np.uint8), cv2.COLOR_LAB2RGB)
    oval = np.zeros(pixels.shape[:2], np.uint8)
    for x1, y1, x2, y2 in products:
        cv2.ellipse(oval, (((x1 + x2) / 2, (y1 + y2) / 2), (1.1 * (x2 - x1), 1.1 * (y2 - y1)), 0), (1,), -1)
    return np.where(oval[..., None], np.roll(relit, len(pixels) // 40, axis=0), pixels)


def hidden(pixels: Pixels, boxes: Boxes, _: np.random.Generator) -> Pixels:
    """Painted over from the surroundings."""
    mask = np.zeros(pixels.shape[:2], np.uint8)
    for x1, y1, x2, y2 in boxes:
        mask[y1:y2, x1:x2] = 1
    filled = cv2.inpaint(
        np.ascontiguousarray(pixels[::4, ::4]), cv2.dilate(mask[::4, ::4], np.ones((3, 3))), 3, cv2.INPAINT_TELEA
    )
    return np.where(mask[..., None], cv2.resize(filled, pixels.shape[1::-1]), pixels)


# Each with the kind of element that it needs, and the rule that should notice.
GENERATOR_FAULTS: dict[Fault, tuple[str, str]] = {
    scrambled_lettering: ("text", "professional_polish"),
    warped_logo: ("logo", "professional_polish"),
    doubled_logo: ("logo", "professional_polish"),
    melted_patch: ("product", "professional_polish"),
    product_in_wrong_light: ("product", "integration_realism"),
}
