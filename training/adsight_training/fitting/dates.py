"""Reads a column of dates. A whole column shares one order of day, month and year, so one clear cell settles it."""

import contextlib
import datetime
import re

import dateutil.parser
import numpy as np
from numpy.typing import NDArray

from adsight_training.fitting.cells import BLANKS
from adsight_training.fitting.table import Table

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "dmy", "mdy", "ymd"
# A two-digit year can be told from a day by what an export of ads may cover.
EARLIEST_DAY, LONGEST_SPAN_DAYS = datetime.date(2010, 1, 1).toordinal(), 4 * 366
_SPREADSHEET_EPOCH = datetime.date(1899, 12, 30).toordinal()
# Anywhere in the cell: a weekday or a time may come before it, and the end of a range after it.
_THREE_NUMBERS = re.compile(r"(?<![\d:])(\d{4}|\d\d?)(?:[./-] ?| )(\d\d?)(?:[./-] ?| )(\d{4}|\d\d?)(?![\d:])")


def read_days(table: Table, wanted: NDArray[np.bool_], day_first: bool | None) -> NDArray[np.float64]:
    """Day numbers for the `wanted` rows, and NaN for the rest and for blanks."""
    cells = table.cells("date", wanted)
    rows = {str(cell): row for row, cell in reversed([*enumerate(cells)]) if str(cell).lower() not in BLANKS}
    days, unordered = {}, {}
    for text, row in sorted(rows.items(), key=lambda item: item[1]):
        numbers = None if _names_a_month(text) else _THREE_NUMBERS.search(text)
        if numbers and len(numbers[1]) < 4:
            unordered[row] = numbers
        elif day := _day(numbers, YEAR_FIRST) if numbers else _spelt_day(text):
            days[text] = day
        else:
            raise table.fault("date", row, "is not a date with a year; --date none leaves the column out")
    if unordered:
        _refuse_half_converted(table, [cell for cell in cells if isinstance(cell, datetime.date)], unordered)
        days |= _in_one_order(table, unordered, day_first)
    return np.array([days.get(str(cell), np.nan) for cell in cells], float)


def _in_one_order(table: Table, unordered: dict[int, re.Match[str]], day_first: bool | None) -> dict[str, int]:
    orders = [DAY_FIRST, MONTH_FIRST, YEAR_FIRST] if day_first is None else [DAY_FIRST if day_first else MONTH_FIRST]
    readings = {order: [_day(numbers, order) for numbers in unordered.values()] for order in orders}
    possible = {order: days for order, days in readings.items() if all(days)}
    rows = [*unordered]
    if not possible:
        likeliest = min(readings.values(), key=lambda days: days.count(0))
        raise table.fault("date", rows[likeliest.index(0)], "is not a date in the same order as the others")
    if DAY_FIRST in possible and any("." in numbers[0] for numbers in unordered.values()):
        possible.pop(MONTH_FIRST, None)  # No country that puts the month first writes dots.
    plausible = {
        tuple(days) for days in possible.values() if min(days) >= max(EARLIEST_DAY, max(days) - LONGEST_SPAN_DAYS)
    } or {*map(tuple, possible.values())}
    if len(plausible) > 1:
        row = next(row for row, *days in zip(rows, *plausible, strict=True) if len(set(days)) > 1)
        problem = "can be read in more than one order; say which with --date-order, or write dates as 2026-11-01"
        raise table.fault("date", row, problem)
    return {numbers.string: day for numbers, day in zip(unordered.values(), plausible.pop(), strict=True)}


def _refuse_half_converted(table: Table, converted: list[datetime.date], texts: dict[int, re.Match[str]]) -> None:
    """A spreadsheet that expects the other order swaps day and month where it can, and leaves the rest as text."""
    may_be_swapped = all(date.day <= 12 for date in converted) and any(date.day != date.month for date in converted)
    if may_be_swapped and all(max(int(numbers[1]), int(numbers[2])) > 12 for numbers in texts.values()):
        problem = "is text among dates whose day and month a spreadsheet may have swapped; use the original export"
        raise table.fault("date", next(iter(texts)), problem)


def _day(numbers: re.Match[str], order: str) -> int:
    """0 if there is no such day."""
    year, month, day = (numbers[1 + order.index(part)] for part in "ymd")
    try:
        return datetime.date(int(year) + 2000 * (len(year) == 2), int(month), int(day)).toordinal() * (len(year) > 1)
    except ValueError:
        return 0


def _names_a_month(text: str) -> bool:
    return any(map(dateutil.parser.parserinfo().month, re.findall(r"[A-Za-z]{3,}", text)))


def _spelt_day(text: str) -> int:
    """A date that leaves no doubt about its order, or 0."""
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        return _SPREADSHEET_EPOCH + int(text[:5])
    if _names_a_month(text) or re.search(r"(?<!\d)20\d\d(\d{4})?(?!\d)", text):
        with contextlib.suppress(ValueError, OverflowError):
            # The parser fills what is missing from its default, so year 4 means that the text has none.
            date = dateutil.parser.parse(text, default=datetime.datetime(4, 1, 1), ignoretz=True)
            return date.toordinal() * (date.year != 4)
    return 0
