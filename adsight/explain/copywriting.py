"""Counts the marks of a pushy or baiting tone in an ad's text."""

import re
from dataclasses import dataclass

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
