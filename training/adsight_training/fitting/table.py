"""Finds the header and the columns in a CSV or xlsx file, as ad platforms and spreadsheets export them."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import charset_normalizer

from adsight.errors import AdsightError

MAX_FILE_BYTES = 256 * 2**20
TITLE_ROWS = 30
NO_COLUMN = "none"
# The usual headers for each role, best first, without case, spaces or punctuation.
HEADERS = {
    "image": (
        *("image", "imagefile", "imagepath", "imagename", "file", "filename", "filepath", "path", "img"),
        *("creative", "asset", "adid", "creativeid", "id", "adname", "creativename", "ad"),
    ),
    "successes": ("successes", "clicks", "linkclicks", "clicksall", "conversions"),
    "trials": ("trials", "impressions", "impr", "imps", "views"),
    "value": ("value", "outcome"),
    "group": ("group", "campaignid", "campaign", "campaignname"),
    "date": ("date", "day", "reportingstarts", "startdate"),
}

Rows: TypeAlias = list[list[Any]]


@dataclass(frozen=True)
class Column:
    header: str
    cells: list[Any]
    """Stripped text or, from xlsx, also numbers and dates."""


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, Column]
    """By role."""
    row_numbers: list[int]
    decimal_hint: str
    """The decimal mark that the file's kind makes certain enough, or empty."""

    def cells(self, role: str, wanted: Iterable[Any]) -> list[Any]:
        """Blank outside the `wanted` rows, so that totals and notes need not be readable."""
        return [cell if keep else "" for cell, keep in zip(self.columns[role].cells, wanted, strict=True)]

    def fault(self, role: str, index: int, problem: str) -> AdsightError:
        column = self.columns[role]
        cell = str(column.cells[index])[:40]
        return AdsightError(f"{self.path}, row {self.row_numbers[index]}, column {column.header!r}: {cell!r} {problem}")


def read_table(path: Path, score_name: str, named: dict[str, str]) -> Table:
    """`named` gives headers by role. The other roles are found by `HEADERS`, and a value also by `score_name`."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise AdsightError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MB; sum its rows by ad first")
    widest: list[Any] = []
    for rows, decimal_hint in _readings(path):
        top = [[*row] for _, row in zip(range(TITLE_ROWS), rows, strict=False)]
        for place, header in enumerate(top):
            widest = max(widest, [cell for cell in header if cell], key=len)
            if places := _places(header, score_name, named):
                return _table(path, header, places, [*top[place + 1 :], *rows], place + 2, decimal_hint)
    wanted = "".join(
        f"; no row has all of {', '.join(map(repr, named.values()))} with the rest" for _ in [named] if named
    )
    raise AdsightError(
        f"{path}: found no header with an image column and either a value or successes and trials{wanted}. "
        f"Name them with --image and --value, or --successes and --trials. Its columns seem to be {widest[:20]}"
    )


def _readings(path: Path) -> Iterator[tuple[Iterator[Any], str]]:
    """Each sheet, or the text under each delimiter."""
    if zipfile.is_zipfile(path):
        import openpyxl  # Slow to import.

        try:
            with path.open("rb") as file:
                for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                    sheet.reset_dimensions()  # Some exporters state too small a size.
                    yield sheet.iter_rows(values_only=True), ""
        except (KeyError, OSError, zipfile.BadZipFile) as error:
            raise AdsightError(f"{path} is not an xlsx workbook ({error})") from error
        return
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise AdsightError(f"{path} is neither xlsx nor text in UTF-8, UTF-16 or Windows-1252; save it as CSV UTF-8")
    for delimiter in ",;\t":
        lines = io.StringIO(str(text).removeprefix("\ufeff"), newline="")
        yield (
            _csv_rows(path, csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")),
            "." * (delimiter == ","),
        )


def _csv_rows(path: Path, reader: Any) -> Iterator[list[str]]:
    try:
        yield from reader
    except csv.Error as error:
        raise AdsightError(f"{path}, line {reader.line_num}: {error}; is a quotation mark left open?") from error


def _plain(header: Any) -> str:
    return re.sub(r"[\W_]", "", str(header or "").casefold())


def _places(header: list[Any], score_name: str, named: dict[str, str]) -> dict[str, int]:
    """Each role's column, or nothing if this row is not the header."""
    plain, places = [*map(_plain, header)], {}
    for role, usual in HEADERS.items():
        if named.get(role) == NO_COLUMN:
            continue
        names = [_plain(named[role])] if role in named else [*[_plain(score_name)] * (role == "value"), *usual]
        if found := [name for name in names if name and name in plain]:
            places[role] = plain.index(found[0])
        elif role in named:
            return {}
    counted = {"successes", "trials"} <= places.keys() and "value" not in named
    # A column with the score's own name is the outcome, except that a CTR is better computed from its counts.
    if counted and "successes" not in named and (score := _plain(score_name)) != "ctr":
        counted = score not in plain or score in HEADERS["successes"]
        if counted and "conversions" in plain and plain[places["successes"]] != "conversions" and "image" in places:
            raise AdsightError(f"{score_name} could count clicks or conversions; name --successes and --trials")
    places.pop("value" if counted else "successes", None)
    return places if "image" in places and (counted or "value" in places) else {}


def _table(
    path: Path, header: list[Any], places: dict[str, int], body: Rows, first_number: int, decimal_hint: str
) -> Table:
    plain = [*map(_plain, header)]
    for place in places.values():
        if plain.count(plain[place]) > 1:
            raise AdsightError(f"{path} has two columns named {header[place]!r}; remove or rename one")
    numbers, rows = [], []
    for number, row in enumerate(body, first_number):
        cells = ["" if cell is None else cell.strip() if isinstance(cell, str) else cell for cell in row]
        if any(cell != "" for cell in cells[len(header) :]) and decimal_hint:
            raise AdsightError(
                f"{path}, row {number} has more cells than the header; is there a comma in an unquoted cell?"
            )
        # Joined exports repeat their header.
        if any(cell != "" for cell in cells) and cells[: len(header)] != [str(each).strip() for each in header]:
            numbers.append(number)
            rows.append(cells + [""] * (len(header) - len(cells)))
    columns = {role: Column(str(header[place]).strip(), [row[place] for row in rows]) for role, place in places.items()}
    return Table(path, columns, numbers, decimal_hint)
