"""Finds an expected phrase among an ad's lines, by how likely the reader thinks each of its characters.

The search is an edit distance in which every edit costs the reader's log odds against it, and a phrase may go on from
the end of any line to the start of any other. So a letter that the reader nearly saw is no fault, and one that it is
sure of is.
"""

import functools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from adsight.screen.ocr import BLANK, Line

SURE = 8.0
"""The cost of an edit that the reader has no doubt about."""
MOST_COST = 5.0
"""A phrase that costs more is not there."""
STRICT_WEIGHT = 2
"""For an edit to a number, since a wrong price is worst, and for a letter too many, which is seldom misread."""
SPACE_COST = 2.5
# The reader passes over these more often than not.
_SELDOM_READ = {"\u20b9": 2.5}
FORCED_BREAK = 1e-3
# Pairs that most typefaces draw alike, or that type-setting exchanges.
_ALIKE = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc\u2032`\u00b4", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb\u300c\u300d", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | dict.fromkeys("\u2022\u30fb\u2027\u2219", "\u00b7")
    | {"\u3002": ".", "\u3001": ",", "\u4e28": "|", "\u00d7": "x", "\u0131": "i"}
    | dict.fromkeys("\u2122\u00ae\u00a9\ufe0f\u00ad\u200b\u0307", "")
)


@dataclass(frozen=True)
class Match:
    cost: float
    found: str
    lines: tuple[Line, ...]


@functools.lru_cache(maxsize=2**15)
def folded(text: str) -> str:
    """As phrases are compared: in lower case and plain forms, without spaces."""
    return "".join(unicodedata.normalize("NFKC", text.translate(_ALIKE)).casefold().translate(_ALIKE).split())


class Text:
    """An ad's characters in one row of columns, with a column before each line that stands for its start."""

    def __init__(self, lines: Sequence[Line], alphabet: Sequence[str]) -> None:
        self._lines = lines
        self._columns = [column for number, line in enumerate(lines) for column in _columns(number, line, alphabet)]
        self._starts = np.array([not column.character for column in self._columns], bool)
        self._ends = np.roll(self._starts, -1)
        self._may_end = np.array([*map(_is_boundary, self._columns, self._columns[1:] + self._columns[:1])], bool)
        # No run of dropped characters crosses into another line.
        self._dropped = np.cumsum([column.as_nothing if column.character else 1e4 for column in self._columns])
        self._costs = functools.cache(functools.partial(_costs, self._columns))
        self._in_order = "".join(column.character for column in self._columns)

    def exact(self, phrase: str) -> Match | None:
        """Where the phrase stands as whole words, just as it was read."""
        return match if folded(phrase) in self._in_order and (match := self.nearest(phrase)).cost < 0.1 else None

    def nearest(self, phrase: str) -> Match:
        """The run of whole words that is most like `phrase`."""
        if not self._columns:
            return Match(SURE * len(phrase), "", ())
        wanted, columns = folded(phrase), np.arange(len(self._columns))
        # Each row has, by column, the least cost of the phrase so far, and the column where the step came from.
        costs, rows = np.where(self._may_end, 0, np.inf), []
        in_numbers = _places_in_numbers(wanted)
        for place, character in enumerate(wanted):
            swapped, missed = self._costs(character) * (STRICT_WEIGHT if place in in_numbers else 1)
            drawn = np.roll(costs, 1) + swapped
            stepped = np.minimum(drawn, costs + missed)
            reduced = stepped - self._dropped
            least = np.minimum.accumulate(reduced)
            origin = np.maximum.accumulate(np.where(reduced <= least, columns, 0))
            was_drawn, costs = drawn <= stepped, least + self._dropped
            last = int(np.where(self._ends, costs, np.inf).argmin())
            # Of two ways that cost the same, the one in reading order is quoted.
            breaks = np.minimum(np.roll(costs, 1), costs[last] + FORCED_BREAK)
            jumps = self._starts & (breaks < costs)
            leaves = np.where(jumps, np.where(breaks == np.roll(costs, 1), np.roll(columns, 1), last), columns)
            rows.append((leaves, origin, was_drawn))
            costs = np.where(jumps, breaks, costs)
        end = int(np.where(self._may_end & ~self._starts, costs, np.inf).argmin())
        return self._traced(float(costs[end]), end, rows)

    def _traced(self, cost: float, column: int, rows: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Match:
        used: list[int] = []
        for leaves, origin, was_drawn in reversed(rows):
            start = int(origin[left := int(leaves[column])])
            column = start - int(was_drawn[start])
            used += range(left, column, -1)
        taken = [self._columns[each] for each in dict.fromkeys(reversed(used))]
        runs = {
            number: [each.place for each in taken if each.line == number]
            for number in dict.fromkeys(each.line for each in taken)
        }
        found = " ".join(self._lines[number].reading.text[min(at) : max(at) + 1] for number, at in runs.items())
        # One drawn word does not stand for two.
        return Match(cost + SURE * (len(used) - len(taken)), found, tuple(self._lines[number] for number in runs))


@dataclass(frozen=True)
class _Column:
    line: int
    place: int
    """In the line's text."""
    character: str
    as_nothing: float
    as_others: dict[str, float]
    then_others: dict[str, float]
    """What else the frames up to the next character might hold."""
    in_number: bool = False
    """It is a digit, or a mark between two."""


def _columns(number: int, line: Line, alphabet: Sequence[str]) -> list[_Column]:
    reading = line.reading
    odds = (reading.log_chances[:, :1] - reading.log_chances).tolist()
    names = [
        [" " if alphabet[each] == " " else folded(alphabet[each]) for each in row] for row in reading.classes.tolist()
    ]

    def candidates(start: int, end: int) -> dict[str, float]:
        pairs = (pair for frame in range(start, end) for pair in zip(odds[frame], names[frame], strict=True))
        return {name: cost for cost, name in sorted(pairs, reverse=True) if cost < SURE}

    drawn = [(place, *reading.frames[place].tolist()) for place, each in enumerate(reading.text) if folded(each)]
    gaps = zip([0, *(end for *_, end in drawn)], [*(start for _, start, _ in drawn), len(odds)], strict=True)
    between = [candidates(*gap) for gap in gaps]
    numeric = _places_in_numbers(reading.text)
    columns = [_Column(number, 0, "", 0, {}, between[0])]
    for (place, start, end), after in zip(drawn, between[1:], strict=True):
        others, characters = candidates(start, end), folded(reading.text[place])
        nothing = min(others.get(alphabet[BLANK], SURE), others.get(" ", SURE))
        nothing *= STRICT_WEIGHT if place in numeric or characters.isalpha() else 1
        columns += [
            _Column(number, place, each, nothing, others | {each: 0}, after, place in numeric) for each in characters
        ]
    return columns if drawn else []


def _costs(columns: list[_Column], character: str) -> NDArray[np.float64]:
    """By column: of taking its character for this one, and of this one lying unread just after it."""
    swapped = [column.as_others.get(character, SURE) if column.character else np.inf for column in columns]
    missed = [column.then_others.get(character, SURE) for column in columns]
    return np.array([swapped, np.minimum(missed, _SELDOM_READ.get(character, SURE))])


def _places_in_numbers(text: str) -> set[int]:
    return {place for found in re.finditer(r"\d(?:[.,]?\d)*", text) for place in range(*found.span())}


def _is_boundary(before: _Column, after: _Column) -> bool:
    """Whether a phrase may start or end between them: not within a word, nor within a number."""
    if not (before.character and after.character) or before.then_others.get(" ", SURE) < SPACE_COST:
        return True
    in_word = all(each.isalpha() and each < "\u3000" for each in (before.character, after.character))
    return not (in_word or (before.in_number and after.in_number))
