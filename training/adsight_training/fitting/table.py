"""Finds the header and the columns in a CSV or xlsx file, as ad platforms and spreadsheets export them."""

import csv
import io
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import charset_normalizer

from adsight.errors import AdsightError

MAX_FILE_BYTES = 256 * 2**20
TITLE_ROWS = 30
NO_COLUMN = "none"
# The usual headers for each role, best first, without case, spaces or punctuation.
HEADERS = {
    "image": (
        *("image", "imagefile", "imagepath", "imagename", "file", "filename", "filepath", "path", "img"),
        *("creative", "asset", "adid", "creativeid", "id", "adname", "creativename", "ad", "rowlabels"),
    ),
    "successes": ("successes", "clicks", "linkclicks", "clicksall", "conversions"),
    "trials": ("trials", "impressions", "impr", "imps", "views"),
    "value": ("value", "outcome"),
    "group": ("group", "campaignid", "campaign", "campaignname"),
    "date": ("date", "day", "reportingstarts", "startdate"),
}

type NumberedRow = tuple[int, list[Any]]


@dataclass(frozen=True, eq=False)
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
    sheets: list[str]
    """Each row's; empty in a CSV file."""
    decimal_hint: str
    """The decimal mark that the file's kind makes certain enough, or empty."""
    all_columns: list[Column] = field(default_factory=list)
    """From left to right."""
    id_columns: list[Column] = field(default_factory=list)
    """Those that may name the images, likeliest first."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def layout(self) -> dict[str, str]:
        """Equal for tables that have the same roles and measure the same thing."""
        measured = ("successes", "trials", "value")
        return {role: _meaning(column) if role in measured else "" for role, column in self.columns.items()}

    def cells(self, role: str, wanted: Iterable[Any]) -> list[Any]:
        """Blank outside the `wanted` rows, so that totals and notes need not be readable."""
        return [cell if keep else "" for cell, keep in zip(self.columns[role].cells, wanted, strict=True)]

    def place(self, index: int) -> str:
        row = f"row {self.row_numbers[index]}"
        return f"sheet {self.sheets[index]!r}, {row}" if self.sheets[index] else row

    def fault(self, column: str | Column, index: int, problem: str) -> AdsightError:
        """`column` may be given by its role."""
        column = self.columns[column] if isinstance(column, str) else column
        cell = str(column.cells[index])[:40]
        return AdsightError(f"{self.path}, {self.place(index)}, column {column.header!r}: {cell!r} {problem}")


@dataclass(frozen=True)
class Export:
    tables: list[Table]
    """One for each sheet, and a further one wherever another header begins."""
    unread_sheets: dict[str, int]
    """The number of rows in each sheet that has no header."""


def read_export(path: Path, score_name: str, named: dict[str, str]) -> Export:
    """`named` gives headers by role. The other roles are found by `HEADERS`, and a value also by `score_name`."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise AdsightError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MB; sum its rows by ad first")
    export, widest = Export([], {}), list[Any]()
    for sheet, rows, decimal_hint in _readings(path):
        numbered = ((number, [*map(_cell, row)]) for number, row in enumerate(rows, 1))
        filled = ((number, cells) for number, cells in numbered if any(cell != "" for cell in cells))
        top = [*itertools.islice(filled, TITLE_ROWS)]
        start = next((index for index, (_, cells) in enumerate(top) if _places(cells, score_name, named)), None)
        if start is None:
            widest = max([widest, *([cell for cell in cells if cell] for _, cells in top)], key=len)
            if sheet and top:
                export.unread_sheets[sheet] = len(top) + sum(1 for _ in filled)
            continue
        for header, places, body in _sections(itertools.chain(top[start:], filled), score_name, named):
            export.tables.append(_table(path, sheet, header, places, body, decimal_hint, "image" in named))
        if not sheet:
            break
    if export.tables:
        return export
    wanted = f"; no row has all of {', '.join(map(repr, named.values()))} with the rest" if named else ""
    raise AdsightError(
        f"{path}: found no header with an image column and either a value or successes and trials{wanted}. "
        f"Name them with --image and --value, or --successes and --trials. Its columns seem to be {widest[:20]}"
    )


def join_tables(tables: list[Table]) -> Table:
    """One below the other, so that a clear number or date on one sheet settles those on the others."""
    first = tables[0]
    for table in tables:
        if table.layout != first.layout:
            headers = (f"{[each.header for each in one.columns.values()]} at {one.place(0)}" for one in (first, table))
            raise AdsightError(f"{first.path} has {' but '.join(headers)}; give them the same columns, or remove one")
    return Table(
        first.path,
        {
            role: Column(column.header, [cell for table in tables for cell in table.columns[role].cells])
            for role, column in first.columns.items()
        },
        [number for table in tables for number in table.row_numbers],
        [sheet for table in tables for sheet in table.sheets],
        first.decimal_hint,
    )


def _meaning(column: Column) -> str:
    """The same for headers that only spell one thing in two ways."""
    plain = _plain(column.header)
    return "impressions" if plain in ("impr", "imps") else plain


def _readings(path: Path) -> Iterator[tuple[str, Iterator[Any], str]]:
    """Each sheet with its name, or the text under each delimiter. The last item is the decimal hint."""
    if zipfile.is_zipfile(path):
        import openpyxl  # Slow to import.

        try:
            with path.open("rb") as file:
                for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                    sheet.reset_dimensions()  # Some exporters state too small a size.
                    yield sheet.title, sheet.iter_rows(values_only=True), ""
        except (KeyError, OSError, zipfile.BadZipFile) as error:
            raise AdsightError(f"{path} is not an xlsx workbook ({error})") from error
        return
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise AdsightError(f"{path} is neither xlsx nor text in UTF-8, UTF-16 or Windows-1252; save it as CSV UTF-8")
    for delimiter in ",;\t":
        lines = io.StringIO(str(text).removeprefix("\ufeff"), newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")
        yield "", _csv_rows(path, reader), "." * (delimiter == ",")


def _csv_rows(path: Path, reader: Any) -> Iterator[list[str]]:
    try:
        yield from reader
    except csv.Error as error:
        raise AdsightError(f"{path}, line {reader.line_num}: {error}; is a quotation mark left open?") from error


def _cell(cell: Any) -> Any:
    if not isinstance(cell, str):
        return "" if cell is None else cell
    text = cell.strip()
    # Exporters write ="007" to keep a spreadsheet from reading an id as a number.
    return text[2:-1].strip() if text.startswith('="') and text.endswith('"') else text


def _plain(header: Any) -> str:
    return re.sub(r"^sum of |[\W_]", "", str(header or "").casefold())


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


def _sections(
    rows: Iterator[NumberedRow], score_name: str, named: dict[str, str]
) -> Iterator[tuple[list[Any], dict[str, int], list[NumberedRow]]]:
    """Each header, its roles and its rows. Joined exports repeat their header, not always in the same order."""
    _, header = next(rows)
    places, body = _places(header, score_name, named), list[NumberedRow]()
    for number, cells in rows:
        if cells == header:
            continue
        has_numbers = any(str(cell)[:1].isdigit() for cell in reversed(cells))
        if not has_numbers and (new_places := _places(cells, score_name, named)):
            yield header, places, body
            header, places, body = cells, new_places, []
        else:
            body.append((number, cells))
    yield header, places, body


def _table(
    path: Path,
    sheet: str,
    header: list[Any],
    places: dict[str, int],
    body: list[NumberedRow],
    decimal_hint: str,
    image_is_named: bool,
) -> Table:
    plain = [*map(_plain, header)]
    for place in places.values():
        if plain.count(plain[place]) > 1:
            raise AdsightError(f"{path} has two columns named {header[place]!r}; remove or rename one")
    for number, cells in body:
        if decimal_hint and any(cell != "" for cell in cells[len(header) :]):
            raise AdsightError(
                f"{path}, row {number} has more cells than the header; is there a comma in an unquoted cell?"
            )
    columns = [
        Column(str(name), [cells[place] if place < len(cells) else "" for _, cells in body])
        for place, name in enumerate(header)
    ]
    usual = [plain.index(name) for name in HEADERS["image"] if plain.count(name) == 1]
    id_places = [places["image"], *(place for place in usual if place not in places.values() and not image_is_named)]
    return Table(
        path,
        {role: columns[place] for role, place in places.items()},
        [number for number, _ in body],
        [sheet] * len(body),
        decimal_hint,
        columns,
        [columns[place] for place in id_places],
    )
