"""Reads a column's numbers or dates. A whole column shares one convention, so one clear cell settles the others."""

import datetime
import functools
import re
import unicodedata

import dateutil.parser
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
    bare = _DRESSING.sub("", unicodedata.normalize("NFKC", text)).replace("\N{MINUS SIGN}", "-")
    bare = re.sub(r"^\((.+)\)$", r"-\1", bare)  # An accountant's negative.
    if not (_NUMBERS[mark].fullmatch(bare) and re.match(r"[^eE]*\d", bare)):
        return None
    value = float(bare.replace("." if mark == "," else ",", "").replace(",", "."))
    return value / (100 if "%" in text else 1) if np.isfinite(value) else None


def read_days(table: Table, wanted: NDArray[np.bool_], day_first: bool | None) -> NDArray[np.float64]:
    """Day numbers for the `wanted` rows, and NaN for the rest and for blanks."""
    cells = table.cells("date", wanted)
    texts = {str(cell): index for index, cell in enumerate(cells) if str(cell).lower() not in BLANKS}
    leads = [
        (int(found[1]), int(found[2]), text) for text in texts if (found := re.match(r"(\d\d?)[./-](\d\d?)[./-]", text))
    ]
    if day_first is None and leads:
        day_first = any(first > 12 or "." in text for first, _, text in leads)
        if not (day_first or any(second > 12 for _, second, _ in leads)):
            raise table.fault(
                "date", texts[leads[0][2]], "may put the day or the month first; say which with --date-order"
            )
    ambiguous = {text for _, _, text in leads}

    @functools.cache
    def day(text: str) -> float:
        if text not in texts:
            return np.nan
        if re.fullmatch(r"\d{5}(\.\d+)?", text):  # A spreadsheet's own count of days.
            return datetime.date(1899, 12, 30).toordinal() + float(text)
        try:
            return dateutil.parser.parse(
                text, dayfirst=bool(day_first) and text in ambiguous, ignoretz=True
            ).toordinal()
        except (ValueError, OverflowError):
            raise table.fault("date", texts[text], "is not a date; --date none leaves the column out") from None

    return np.array([day(str(cell)) for cell in cells], float)
