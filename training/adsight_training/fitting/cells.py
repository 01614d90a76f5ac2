"""Reads a column's numbers. A whole column shares one convention, so one clear cell settles the others."""

import re
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adsight_training.fitting.table import Table

# Platforms write a count of 0 as one of the first; the second say that it is unknown.
NOTHING = ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}")
BLANKS = (*NOTHING, "n/a", "#n/a", "na", "null", "nan")
_DRESSING = re.compile("[\\s'\N{RIGHT SINGLE QUOTATION MARK}$€£¥%]")
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}(\{thousands}\d{{2,3}})*\{thousands}\d{{3}})(\{mark}\d*)?([eE][-+]?\d+)?"
    )
    for mark, thousands in (".,", ",.")
}


def read_numbers(table: Table, role: str, wanted: NDArray[np.bool_], decimal: str | None) -> NDArray[np.float64]:
    """NaN for a blank, and outside the `wanted` rows. `decimal` is the mark, if the user has named it."""
    cells = table.cells(role, wanted)
    texts = {cell: index for index, cell in enumerate(cells) if isinstance(cell, str) and cell.lower() not in BLANKS}
    readings = {mark: {text: _number(text, mark) for text in texts} for mark in (decimal or ".,")}
    possible = [mark for mark, values in readings.items() if None not in values.values()]
    if not possible:
        likeliest = min(readings.values(), key=lambda values: [*values.values()].count(None))
        raise table.fault(
            role, min(texts[text] for text in texts if likeliest[text] is None), "is not a number like the others"
        )

    if len(possible) > 1 and (unclear := [text for text in texts if readings["."][text] != readings[","][text]]):
        if role != "value":  # Counts are whole.
            possible = [mark for mark in possible if not any(mark in text for text in unclear)]
        elif table.decimal_hint and all(table.decimal_hint in text for text in unclear):
            possible = [table.decimal_hint]
        if len(possible) != 1:
            raise table.fault(
                role, texts[unclear[0]], "may have a decimal mark or a thousands mark; say which with --decimal"
            )

    values = readings[possible[0]] | dict.fromkeys(NOTHING if role == "successes" else (), 0.0)
    if any("%" in text for text in texts) and (
        bare := [text for text in texts if "%" not in text and (values[text] or 0) > 1]
    ):
        raise table.fault(role, texts[bare[0]], "has no percent sign, though others do")
    if wrong := [index for index, cell in enumerate(cells) if not isinstance(cell, str | int | float)]:
        raise table.fault(role, wrong[0], "is a date; a spreadsheet may have turned the number into one")
    return np.array([values.get(cell, np.nan) if isinstance(cell, str) else cell for cell in cells], float)


def _number(text: str, mark: str) -> float | None:
    if text.isdecimal() and len(text) < 20:  # Most cells need none of what follows.
        return float(text)
    bare = _DRESSING.sub("", unicodedata.normalize("NFKC", text)).replace("\N{MINUS SIGN}", "-")
    bare = re.sub(r"^\((.+)\)$", r"-\1", bare)  # An accountant's negative.
    if not (_NUMBERS[mark].fullmatch(bare) and re.match(r"[^eE]*\d", bare)):
        return None
    value = float(bare.replace("." if mark == "," else ",", "").replace(",", "."))
    return value / (100 if "%" in text else 1) if np.isfinite(value) else None


def rough_counts(table: Table, role: str) -> NDArray[np.float64]:
    """For weighing rows that may be notes or totals: 0 where a cell is no number, and a lone mark groups thousands."""
    cells = table.columns[role].cells
    counts = {cell: max(_number(str(cell), mark) or 0 for mark in ".,") for cell in set(cells) if isinstance(cell, str)}
    return np.array([cell if isinstance(cell, int | float) else counts.get(cell, 0) for cell in cells], float)


def is_number(cell: Any) -> bool:
    return isinstance(cell, int | float) or any(_number(str(cell), mark) is not None for mark in ".,")
