"""Holds an ad against its brief."""

import functools
import unicodedata
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import OSA

from adsight.brief import Brief
from adsight.errors import ErrorCode, ScoringError
from adsight.explain.explanation import BriefCheck, BriefFault
from adsight.images.geometry import Box
from adsight.screen.logo import SAME_LOGO, logo_likeness, logo_pixels
from adsight.screen.matching import MOST_COST, Match, Text, folded
from adsight.screen.ocr import FINDER_SIDE, Ocr
from adsight.screen.page import Page
from adsight.vocabulary import KIND_NAMES, KINDS

# Before an ad is blamed, its lines are found again at these sizes: small print needs more, and huge letters less.
SECOND_LOOKS = (FINDER_SIDE // 2, 7 * FINDER_SIDE // 4)
LIKELY_LOGOS = 3
MOST_UNLIKENESS = 0.5
"""What differs from a phrase by more than this share of its characters is not quoted as a try at it."""


def check_brief(brief: Brief, page: Page, layout: NDArray[np.float32], ocr: Callable[[], Ocr]) -> BriefCheck:
    """`layout` has the listed elements in the ad's pixels."""
    faults = [*_of_words(brief, page, ocr())] if brief.copy or brief.brand or brief.forbid else []
    shown = {KINDS[int(kind)] for kind in layout[layout[:, 4] > 0, 5]} | ({"text"} if page.readable else set())
    if isinstance(brief.logo, bytes):
        faults += _of_logo(brief.logo, page, layout)
        shown.add("logo")  # The file is the better test.
    for kind in dict.fromkeys(brief.require):
        if kind not in shown:
            message = f"The brief requires the {KIND_NAMES[kind]}, and none can be made out."
            faults.append(BriefFault("missing_element", kind, None, None, message))
    return BriefCheck(not faults, tuple(faults))


def _of_words(brief: Brief, page: Page, ocr: Ocr) -> Iterator[BriefFault]:
    text = Text(page.lines or (), ocr.alphabet)
    second_look = functools.cache(lambda side: Text(ocr.read(page.pixels, side), ocr.alphabet))

    def sought(phrase: str) -> Match:
        best = text.nearest(readable := _as_readable(phrase, ocr))
        for side in SECOND_LOOKS:
            if best.cost > MOST_COST:
                best = min(best, second_look(side).nearest(readable), key=lambda match: match.cost)
        return best

    for what, phrase in [*(("copy", each) for each in brief.copy), *([("brand", brief.brand)] if brief.brand else ())]:
        if (match := sought(phrase)).cost <= MOST_COST:
            continue
        if OSA.normalized_distance(folded(match.found), folded(phrase)) <= MOST_UNLIKENESS:
            stop = "" if phrase[-1] in ".!?" else "."
            message = f'It reads "{match.found}" where the brief has "{phrase}"{stop}'
            yield BriefFault(f"{what}_mismatch", phrase, match.found, _around(match, page), message)
        else:
            yield BriefFault(f"{what}_missing", phrase, None, None, f'The {what} "{phrase}" cannot be found.')
    for phrase in brief.forbid:
        if forbidden := text.exact(_as_readable(phrase, ocr)):
            message = f'It reads "{forbidden.found}", which the brief forbids.'
            yield BriefFault("forbidden_word", None, forbidden.found, _around(forbidden, page), message)


def _of_logo(encoded: bytes, page: Page, layout: NDArray[np.float32]) -> Iterator[BriefFault]:
    logos = layout[(layout[:, 4] > 0) & (layout[:, 5] == KINDS.index("logo"))][:LIKELY_LOGOS, :4]
    logos = logos * page.scale
    if logo_likeness(page.pixels, logo_pixels(encoded), logos) >= SAME_LOGO:
        return
    if len(logos):
        yield BriefFault("logo_mismatch", None, None, page.in_ad(logos[0]), "The logo is not the one in the brief.")
    else:
        yield BriefFault("logo_missing", None, None, None, "The brief's logo cannot be found.")


def _as_readable(phrase: str, ocr: Ocr) -> str:
    """Without the emoji and accents that the reader does not know."""
    kept = []
    for character in folded(phrase):
        known = [each for each in (character, unicodedata.normalize("NFD", character)[0]) if each in ocr.characters]
        if character.isalnum() and not known:
            reason = f"{character!r} in {phrase[:40]!r} cannot be read; Latin, Greek, Chinese and Japanese can"
            raise ScoringError(ErrorCode.INVALID_REQUEST, f"the brief: {reason}")
        kept += known[:1] if unicodedata.category(character) != "So" else []
    if not kept:
        raise ScoringError(ErrorCode.INVALID_REQUEST, f"the brief: {phrase[:40]!r} has nothing that can be read")
    return "".join(kept)


def _around(match: Match, page: Page) -> Box:
    corners = np.concatenate([line.quad for line in match.lines])
    return page.in_ad(np.r_[corners.min(axis=0), corners.max(axis=0)])
