"""Finds the image that a cell names: by its path or, under `--images`, by its file name with or without the suffix."""

import bisect
import functools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from adsight.errors import AdsightError
from adsight.images.sources import ImageFinder
from adsight_training.fitting.table import Column, Table

SPREADSHEET_DIGITS = 15
_SCIENTIFIC = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
# A whole number as a spreadsheet or a data frame dresses it: '123, 123.0 or 1,234.
_DRESSED_NUMBER = re.compile(r"'?(\d+|\d{1,3}([.,' ])\d{3}(?:\2\d{3})*)(?:[.,]00?)?")


def id_text(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


@functools.lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """The same for names that differ only in case, spacing or the way in which a number is written."""
    plain = _caseless(name)
    number = _DRESSED_NUMBER.fullmatch(plain)
    return (re.sub(r"\D", "", number[1]).lstrip("0") or "0") if number else plain


def _caseless(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class ImageIds:
    def __init__(self, table_path: Path, images: Path | None) -> None:
        if images and not images.is_dir():
            raise AdsightError(f"--images {images} is not a folder")
        self._folders = [*filter(None, (images, table_path.parent))]
        self._images = images
        self._files = functools.cache(self._search)

    def find(self, cell: Any) -> str | None:
        files = self._files(name := id_text(cell))
        if len(files) > 1:
            raise AdsightError(f"{name!r} could be {' or '.join(sorted(files)[:2])}; give its path, or remove one")
        return next(iter(files), None)

    def with_best_column(self, table: Table) -> Table:
        """Takes for the image the column that names one in most rows."""
        best = max(table.id_columns, key=self._rows_with_an_image)
        for column in [best] if self._rows_with_an_image(best) else table.id_columns:
            if (row := self._first_rounded(column)) is not None:
                problem = f"names no image: a spreadsheet has rounded the id to {SPREADSHEET_DIGITS} digits or fewer"
                raise table.fault(column, row, f"{problem}; use the original export, or import the column as text")
        return replace(table, columns=table.columns | {"image": best})

    def _rows_with_an_image(self, column: Column) -> int:
        return sum(count for cell, count in Counter(column.cells).items() if self._files(id_text(cell)))

    def _first_rounded(self, column: Column) -> int | None:
        for row, cell in enumerate(column.cells):
            name = id_text(cell)
            if not self._files(name) and (_SCIENTIFIC.fullmatch(name) or self._is_rounded(cell)):
                return row
        return None

    def _is_rounded(self, cell: Any) -> bool:
        """A long number that has lost its last digits, and that an image's id would round to."""
        digits = folded(id_text(cell))
        if not (digits.isdecimal() and SPREADSHEET_DIGITS < len(digits) < 40):
            return False
        number, step = int(digits), 10 ** (len(digits) - SPREADSHEET_DIGITS)
        was_a_float = isinstance(cell, float) or str(cell).endswith(".0")
        numbers = self._long_numbers
        is_near_an_id = bisect.bisect(numbers, number - step) < bisect.bisect_left(numbers, number + step)
        return is_near_an_id and (was_a_float or number % step == 0)

    def _search(self, name: str) -> set[str]:
        if not name:
            return set()
        relative = name.replace("\\", "/")
        for folder in self._folders:
            for path in (folder / name, folder / relative):
                if os.path.isfile(path):
                    return {os.path.realpath(path)}
        file_name, (exact, loose) = relative.rpartition("/")[2], self._indexes
        return exact.get(_caseless(file_name)) or loose.get(folded(file_name), set())

    @functools.cached_property
    def _indexes(self) -> tuple[dict[str, set[str]], dict[str, set[str]]]:
        """Files by name as written, and by name as a spreadsheet may leave it."""
        exact, loose = defaultdict(set), defaultdict(set)
        for file in ImageFinder().expand(str(self._images)) if self._images else ():
            path, real_path = Path(file), os.path.realpath(file)
            exact[_caseless(path.name)].add(real_path)
            exact[_caseless(path.stem)].add(real_path)
            loose[folded(path.stem)].add(real_path)
        return exact, loose

    @functools.cached_property
    def _long_numbers(self) -> list[int]:
        return sorted(int(name) for name in self._indexes[1] if name.isdecimal() and len(name) > SPREADSHEET_DIGITS)
