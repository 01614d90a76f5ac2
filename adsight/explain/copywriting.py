"""Reads an ad's text, and counts the marks of a pushy or baiting tone."""

import re
from dataclasses import dataclass

import numpy as np
from PIL import Image

from adsight.errors import ErrorCode, ScoringError
from adsight.images.geometry import as_box
from adsight.images.letterbox import fitted_size
from adsight.screen.ocr import OCR_SIDE, find_lines, read_line

MAX_LINES = 40
# English, Dutch, French and Chinese: the languages of the labelled ads. OCR often drops spaces, so they are optional.
_PUSHY_PHRASES = (
    r"you won.?t believe|shock(?:ing|ed|s)|\bsecrets?\b|(?:one|simple|weird|this) trick|miracle",
    "doctors? (?:hate|stunned|baffled|begs?)|do this|(?:don.?t|doesn.?t) want you|jaw.?drop",
    r"(?:will|may|might) (?:surprise|amaze|stun)|\bgenius\b|\binsane|before it.?s too late",
    r"\bact now|\bhurry|last chance|\burgent|\bwarning|what happen(?:s|ed) next|melts? fat",
    "take a deep breath|try not to|(?:looks?|looks? like) now|this is (?:why|what|how)|click here",
    "laatste kans|wees er snel bij",
    "derni.re chance|d.p.chez",
    "疯抢|秒杀|史上最|全网最|亏本|神器",
)
_PUSHY = re.compile("|".join(_PUSHY_PHRASES).replace(" ", r"\s*"), re.IGNORECASE)


@dataclass(frozen=True)
class Copy:
    lines: list[str]

    @property
    def pushy_phrases(self) -> list[str]:
        return _PUSHY.findall(" ".join(self.lines))

    @property
    def exclamations(self) -> int:
        return len(re.findall("[!\N{FULLWIDTH EXCLAMATION MARK}]", "".join(self.lines)))

    @property
    def log_odds(self) -> float:
        """What the words add to the odds of failing that the ad's look gives. The weights are chosen, not fitted."""
        if not self.lines:
            return -3
        return 1.5 * min(len(self.pushy_phrases), 3) + 0.5 * min(max(0, self.exclamations - 1), 4) - 0.3


def read_copy(image: Image.Image) -> Copy:
    try:
        # A mere sliver is padded, since the line finder would stretch it to gigabytes.
        width, height = fitted_size(*image.size, OCR_SIDE)
        found = find_lines(image.resize((width, height)).crop((0, 0, max(width, 32), max(height, 32))))
    except ModuleNotFoundError:
        advice = 'OCR is not installed; run `pip install ".[ocr]"` where adsight scores'
        raise ScoringError(ErrorCode.INVALID_REQUEST, advice) from None
    boxes = [as_box((line * max(image.size) / OCR_SIDE).clip(0, np.tile(image.size, 2))) for line in found[:MAX_LINES]]
    read = [read_line(image.crop(box)) for box in boxes if box[2] > box[0] and box[3] > box[1]]
    return Copy([text for text in read if text])
