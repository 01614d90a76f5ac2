"""Turns a table's rows into one outcome for each ad."""

from collections import defaultdict
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adsight.errors import AdsightError
from adsight_training.fitting.cells import read_numbers
from adsight_training.fitting.dates import read_days
from adsight_training.fitting.image_ids import ImageIds, folded, id_text
from adsight_training.fitting.omissions import Omissions
from adsight_training.fitting.pivots import flatten, without_summaries
from adsight_training.fitting.table import Export, Table, join_tables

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
    export: Export, images: Path | None, decimal: str | None = None, day_first: bool | None = None
) -> tuple[Outcomes, Omissions]:
    ids = ImageIds(export.tables[0].path, images)
    parts = [flatten(ids.with_best_column(table), ids) for table in export.tables if len(table)]
    if not parts:
        raise AdsightError(f"{export.tables[0].path}: nothing names an image, as there are no rows")
    layouts = [part.table.layout for part in parts if any(part.files)]
    if not layouts:
        first = parts[0].table
        headers = " or ".join(repr(column.header) for column in first.id_columns)
        example = next(filter(None, map(id_text, first.columns["image"].cells)), "")
        raise AdsightError(f"{first.path}: no {headers} names an image, such as {example!r}; see --images")
    unrelated = [part.table for part in parts if part.table.layout not in layouts]
    parts, summaries = without_summaries([part for part in parts if part.table.layout in layouts])
    table = join_tables([part.table for part in parts])
    is_total = np.concatenate([part.is_total for part in parts])
    files = [file for part in parts for file in part.files]
    matched = np.array([file is not None for file in files]) & ~is_total
    totals, trials, is_rate = _totals_and_trials(table, matched, decimal)
    kept = matched & np.isfinite(totals) & (trials > 0)

    omissions = Omissions(table, is_total, [file if keep else None for file, keep in zip(files, kept, strict=True)])
    omissions.lines += [note for part in parts for note in part.notes]
    for sheet, count in export.unread_sheets.items():
        omissions.pass_over(count, f"sheet {sheet!r} has no header")
    for tables, reason in ((unrelated, "has other columns and no images"), (summaries, "repeats or sums the others")):
        for each in tables:
            omissions.pass_over(len(each), f"the table from {each.place(0)} {reason}")
    if is_total.any():
        omissions.pass_over(int(is_total.sum()), f"totals of other rows, from {table.place(int(is_total.argmax()))}")
    unmatched = defaultdict(list)
    for row in np.flatnonzero(~matched & ~is_total).tolist():
        unmatched[id_text(table.columns["image"].cells[row])].append(row)
    for name, rows in unmatched.items():
        omissions.leave_out(rows, f"no image for {name!r}" if name else f"no {table.columns['image'].header!r}")
    omissions.leave_out([*np.flatnonzero(matched & ~kept)], "no value or no trials")

    groups = [*map(id_text, table.columns["group"].cells)] if "group" in table.columns else [""] * len(table)
    keys: dict[tuple[str | None, str], int] = {}
    ad_of_row = np.array(
        [keys.setdefault((files[row], folded(groups[row])), len(keys)) for row in np.flatnonzero(kept)], int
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
    return outcomes[np.lexsort((outcomes.groups, outcomes.files.astype(str)))], omissions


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
