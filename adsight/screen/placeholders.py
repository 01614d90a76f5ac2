"""The words that a template has before it is filled in."""

import re
from collections.abc import Sequence

from adsight.screen.matching import folded
from adsight.screen.ocr import Line
from adsight.screen.page import is_readable

_PLACEHOLDERS = (
    r"lorem ipsum|dolor sit amet|consectetur|adipiscing|sample text|placeholder",
    r"\{\{.*?\}\}?|\$?\{[a-z_.\s]{3,}\}|<[a-z_\s]{3,}>",
    r"\[ (?:your|insert|add|brand|company|product|headline|logo|name|date|price)[^\]]*\]",
    r"(?:your|insert) [a-z\s]{0,20}?(?:text|logo|headline|title|name|tagline|slogan|image|location|address) here\b",
    r"(?:text|logo|headline|title|tagline|slogan|copy|cta) (?:goes )?here\b",
    r"^(?:your )?(?:company|brand|business|product|store|shop) (?:name|logo)$|^(?:your )?logo$",
    r"(?:your [a-z]{0,12}|\bwebsite|\bexample|\bdomain)\.com?\b|your name@|@yourname|reallygreatsite",
    r"\b(?:john|jane) doe\b|123\W?456\W?789|123 anywhere|\bany city\b",
    r"xx+(?:大学|学院|公司|品牌|市|路)|某某|x{3,4}\W?x{4}",
)
# The reader often drops spaces, so they are optional.
_PLACEHOLDER = re.compile("|".join(_PLACEHOLDERS).replace(" ", r"\s*"), re.IGNORECASE)


def placeholder_in(line: Line, given: Sequence[str] = ()) -> str:
    """The words of a template that the line holds, unless one of the `given` phrases does too."""
    found = _PLACEHOLDER.search(line.reading.text) if is_readable(line) else None
    return found[0] if found and not any(folded(found[0]) in folded(each) for each in given) else ""
