"""Turns a table's rows into one outcome for each ad."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adsight.errors import AdsightError
from adsight.images.sources import ImageFinder
from adsight_training.fitting.cells import read_days, read_numbers
from adsight_training.fitting.table import Table

# A share is fitted as a rate, so that no prediction is negative. Without trials, a row counts as this many successes.
ASSUMED_SUCCESSES = 3


@dataclass(frozen=True)
class Outcomes:
    """One entry for each ad in each group."""

    files: NDArray[Any]
    values: NDArray[np.float64]
    trials: NDArray[np.float64]
    """How much stands behind each value: its trials, or else its rows."""
    groups: NDArray[np.int64]
    first_days: NDArray[np.float64]
    """NaN without dates."""
    is_rate: bool

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, chosen: Any) -> "Outcomes":
        return replace(self, **{each.name: getattr(self, each.name)[chosen] for each in fields(self)[:-1]})


def read_outcomes(
    table: Table, images: Path | None, decimal: str | None = None, day_first: bool | None = None
) -> tuple[Outcomes, list[str]]:
    """Also returns a line for whatever was left out."""
    names, finder = [*map(_name, table.columns["image"].cells)], _ImageNames(table, images)
    found = {name: finder.find(name) for name in dict.fromkeys(names)}
    matched = np.array([found[name] is not None for name in names], bool)
    if not matched.any():
        seen = f"such as {names[0]!r}" if names else "as there are no rows"
        raise AdsightError(f"{table.path}: no {table.columns['image'].header!r} names an image, {seen}; see --images")
    totals, trials, is_rate = _totals_and_trials(table, matched, decimal)
    kept = matched & np.isfinite(totals) & (trials > 0)

    first_rows = dict(zip(names[::-1], table.row_numbers[::-1], strict=True))
    left_out = [f"no image for {name!r} (row {first_rows[name]})" for name, file in found.items() if file is None]
    if empty := int((matched & ~kept).sum()):
        left_out.append(
            f"{empty} rows without a value or without trials, from row {table.row_numbers[(matched & ~kept).argmax()]}"
        )

    groups = [*map(_name, table.columns["group"].cells)] if "group" in table.columns else [""] * len(names)
    keys: dict[tuple[str | None, str], int] = {}
    ad_of_row = np.array(
        [keys.setdefault((found[names[row]], _key(groups[row])), len(keys)) for row in np.flatnonzero(kept)], int
    )
    first_days = np.full(len(keys), np.nan)
    if "date" in table.columns:
        np.fmin.at(first_days, ad_of_row, read_days(table, kept, day_first)[kept])
    summed = np.bincount(ad_of_row, trials[kept]).astype(float)
    outcomes = Outcomes(
        np.array([file for file, _ in keys], object),
        np.bincount(ad_of_row, totals[kept]) / summed,
        summed,
        np.unique([group for _, group in keys], return_inverse=True)[1],
        first_days,
        is_rate,
    )
    # A day's successes can come from the day before's trials, so only an ad's sum is checked.
    if is_rate and (outcomes.values > 1).mean() > 0.1:
        raise AdsightError(f"{table.path}: many ads have more successes than trials; are the two columns swapped?")
    # The order of the rows must not decide the folds.
    return outcomes[np.lexsort((outcomes.groups, outcomes.files.astype(str)))], left_out


def _totals_and_trials(table: Table, matched: NDArray[np.bool_], decimal: str | None) -> tuple[Any, Any, bool]:
    """What to sum over each ad's rows."""
    numbers = {
        role: read_numbers(table, role, matched, decimal)
        for role in ("value", "successes", "trials")
        if role in table.columns
    }
    for role in numbers.keys() - {"value"}:
        if (negative := matched & (numbers[role] < 0)).any():
            raise table.fault(role, int(negative.argmax()), "is negative")
    trials = numbers.get("trials", np.ones(len(matched)))
    if "successes" in numbers:
        return numbers["successes"], trials, True
    values = numbers["value"][matched & np.isfinite(numbers["value"])]
    is_rate = bool(((values >= 0) & (values <= 1)).all() and values.any())
    if is_rate and "trials" not in numbers:
        trials *= ASSUMED_SUCCESSES / values.mean()
    return numbers["value"] * trials, trials, is_rate


def _name(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


class _ImageNames:
    """Finds a cell's image by its path or, under `--images`, by its file name with or without the suffix."""

    def __init__(self, table: Table, images: Path | None) -> None:
        if images and not images.is_dir():
            raise AdsightError(f"--images {images} is not a folder")
        self._table, self._images = table, images

    def find(self, name: str) -> str | None:
        if re.fullmatch(r"\d[.,]\d+[eE]\+\d+", name):
            raise AdsightError(f"{self._table.path}: a spreadsheet has rounded the id {name}; export the file again")
        relative = name.replace("\\", "/")
        for folder in filter(None, (self._images, self._table.path.parent)):
            for path in (folder / name, folder / relative):
                if name and os.path.isfile(path):
                    return os.path.realpath(path)
        file_name = _key(relative.rpartition("/")[2])
        files = (
            self._by_name.get(file_name) or self._by_name.get(file_name.lstrip("0") or "0", set()) if name else set()
        )
        if len(files) > 1:
            raise AdsightError(f"{name!r} could be {' or '.join(sorted(files)[:2])}; give its path, or remove one")
        return next(iter(files), None)

    @functools.cached_property
    def _by_name(self) -> dict[str, set[str]]:
        index = defaultdict(set)
        for file in ImageFinder().expand(str(self._images)) if self._images else ():
            stem = _key(Path(file).stem)
            # A spreadsheet drops an id's leading zeros.
            for key in (_key(Path(file).name), stem, *[stem.lstrip("0") or "0"] * stem.isdigit()):
                index[key].add(os.path.realpath(file))
        return index


@functools.lru_cache(maxsize=4096)
def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
