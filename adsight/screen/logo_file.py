"""The user's logo file as artwork to look for."""

import numpy as np
from PIL import Image

from adsight.brief import LOGO_SIDE
from adsight.errors import ErrorCode, ScoringError
from adsight.images.decoding import decode
from adsight.images.geometry import as_box

# Margins may be most of a file, so it is read larger than it is kept.
_READ_SIDE = 4 * LOGO_SIDE
_LEAST_INK = 24


def logo_artwork(encoded: bytes) -> Image.Image:
    """Without its empty margins, and at most `LOGO_SIDE` long."""
    try:
        image = decode(encoded, lambda size: min(max(size), _READ_SIDE)).image
    except ScoringError as error:
        raise ScoringError(ErrorCode.INVALID_REQUEST, f"the brief: its logo: {error.message}") from None
    pixels = np.asarray(image, np.int16)
    if not (inked := Image.fromarray(abs(pixels - pixels[0, 0]).max(axis=2) > _LEAST_INK).getbbox()):
        raise ScoringError(ErrorCode.INVALID_REQUEST, "the brief: its logo is blank")
    # A rim of the ground stays, so that the outline is an edge too.
    rim = max(2, round(0.04 * min(inked[2] - inked[0], inked[3] - inked[1])))
    image = image.crop(as_box(np.add(inked, [-rim, -rim, rim, rim]).clip(0, image.size * 2)))
    image.thumbnail((LOGO_SIDE, LOGO_SIDE))
    return image
