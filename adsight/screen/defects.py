"""Names each defect that is likely, with its place and a plain sentence."""

import re

import numpy as np
from numpy.typing import NDArray

from adsight.brief import Brief
from adsight.explain.explanation import Defect
from adsight.images.geometry import Box, area, as_box
from adsight.screen.clues import Clues
from adsight.screen.detection import DefectDetector
from adsight.screen.page import Page, is_readable
from adsight.screen.placeholders import placeholder_in
from adsight.screen.words import READ_LANGUAGES, plain
from adsight.vocabulary import KINDS

SEEN_WITHOUT_READING = ("blank", "distorted_subject")
_OF_THE_WHOLE_AD = {
    "blank": "The picture is empty, or only noise: the render has failed.",
    "garbled_text": "Some lettering is not made of real words.",
    "placeholder_text": "It looks like a template that was not filled in.",
    "cut_off": "Copy, a logo or a button seems to run off the edge.",
    "overlap": "Stickers or copy cover each other, or the subject.",
    "illegible_text": "The main copy is too faint or too small to read at a glance.",
    "distorted_subject": "A face, a hand or the product looks malformed.",
    "stretched": "The ad looks squashed or stretched.",
    "no_message": "It has no readable copy or brand.",
}
_TURNINGS = {
    "ad.mirrored": "The ad is mirrored.",
    "ad.upside_down": "The ad is upside down.",
    "ad.upright": "The ad lies on its side.",
}


def find_defects(
    detectors: dict[str, DefectDetector],
    clues: Clues,
    look: NDArray[np.float32],
    page: Page,
    layout: NDArray[np.float32],
    brief: Brief,
) -> tuple[tuple[Defect, ...], dict[str, float]]:
    """Those that are reported, likeliest first, and the probability of each that could be assessed."""
    defects, chances = [], {}
    for code, detector in detectors.items():
        if page.lines is None and code not in SEEN_WITHOUT_READING:
            continue
        chance, row = detector.assess(clues.table(detector.clues), look)
        chances[code] = chance = round(chance, 4)
        if chance > detector.threshold:
            is_of_a_line = row and code != "stretched"
            box, message = _on_line(code, row - 1, clues, page) if is_of_a_line else _on_ad(code, clues, page, layout)
            defects.append(Defect(code, chance, box, message, _gates(code, chance, detector, brief)))
    # Whatever else is said of an empty or a turned picture is beside the point.
    causes = [each for each in defects if each.gates and (each.code == "blank" or each.message in _TURNINGS.values())]
    reported = causes[:1] or defects
    return tuple(sorted(reported, key=lambda defect: -defect.probability)), chances


def _gates(code: str, chance: float, detector: DefectDetector, brief: Brief) -> bool:
    if code == "no_message":  # Many sound ads carry their words outside the picture.
        return bool(brief.copy or brief.brand)
    if code == "garbled_text" and not set(brief.languages) <= set(READ_LANGUAGES):
        return False
    return detector.gate is not None and chance > detector.gate


def _on_ad(code: str, clues: Clues, page: Page, layout: NDArray[np.float32]) -> tuple[Box, str]:
    box, message = (0, 0, *page.size), _OF_THE_WHOLE_AD[code]
    subjects = layout[(layout[:, 4] > 0) & np.isin(layout[:, 5], [*map(KINDS.index, ("face", "product"))]), :4]
    if code == "distorted_subject" and len(subjects):
        box = as_box(subjects[area(subjects).argmax()])
    if code == "stretched" and clues.of_ad[turning := max(_TURNINGS, key=clues.of_ad.__getitem__)] > 0.3:
        message = _TURNINGS[turning]
    return box, message


def _on_line(code: str, index: int, clues: Clues, page: Page) -> tuple[Box, str]:
    assert page.lines
    line, measures = page.lines[index], clues.of_lines[index]
    copy = f'"{line.reading.text}"' if is_readable(line) else "A line of copy"
    unknown = {word.text for word in clues.words[index] if not word.zipf and (word.slips or not word.is_compound)}
    as_drawn = [f'"{word}"' for word in re.findall(r"[^\W\d_]+", line.reading.text) if plain(word) in unknown][:3]
    message = _OF_THE_WHOLE_AD[code]
    if code == "garbled_text" and as_drawn and is_readable(line):
        message = f"{' and '.join(as_drawn)} {'are not words' if as_drawn[1:] else 'is not a word'}."
    elif code == "placeholder_text" and (words := placeholder_in(line)):
        message = f'"{words}" is placeholder text.'
    elif code == "cut_off" and max(measures["past_end"], measures["past_top"]):
        message = f"{copy} runs off the edge."
    elif code == "overlap":
        message = f"{copy} {'covers a face' if measures['covers_face'] > 0.1 else 'collides with what lies around it'}."
    elif code == "illegible_text":
        message = f"{copy} is too {'faint' if measures['contrast'] < 0 else 'small'} to read at a glance."
    return page.in_ad(line.box), message
