"""Undoes what a pivot table does to rows: labels that are written only once, subtotals and summary sheets."""

import functools
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adsight_training.fitting.cells import NOTHING, is_number, rough_counts
from adsight_training.fitting.image_ids import ImageIds, folded, id_text
from adsight_training.fitting.omissions import count_of_rows
from adsight_training.fitting.table import Column, Table

# With fewer labels than this followed by a blank, the blanks are gaps in a flat table.
PIVOT_SHARE = 0.2
# Platforms estimate some breakdowns, so their parts do not quite add up.
TOTAL_TOLERANCE = 0.02
_WORDS = "all|overall|sum|(grand |sub-?)?totals?|alle|gesamt(ergebnis)?|summe|ergebnis|tous|todos|totale|totaal"
_TOTAL = re.compile(rf"\W*({_WORDS})\W*|.* (total|ergebnis)|totals?( ?:| -| for| of) .*", re.IGNORECASE)
_MAYBE_TOTAL = re.compile(rf"\b({_WORDS})\b", re.IGNORECASE)
LABEL, BLANK, TOTAL_WORD = range(3)


@dataclass(frozen=True)
class FlatTable:
    table: Table
    """Every row has its own labels."""
    is_total: NDArray[np.bool_]
    counts: NDArray[np.float64]
    """Each row's trials and successes, as far as the table has them; else its value."""
    files: list[str | None]
    ads: list[str]
    """Each row's image, or else its id."""
    notes: list[str]


def flatten(table: Table, ids: ImageIds) -> FlatTable:
    roles: list[str] = [role for role in ("trials", "successes") if role in table.columns] or ["value"]
    counts = np.stack([rough_counts(table, role) for role in roles], axis=1)
    breakdowns = [column for column in table.all_columns if _is_breakdown(table, column)]

    continues = _continuing_rows(table, breakdowns, counts)
    names = _filled_down(table.columns["image"].cells, continues)
    files = [*map(ids.find, names)]
    ads = [file or folded(id_text(name)) for file, name in zip(files, names, strict=True)]
    is_total = np.array([not file and _says_total(ad) for file, ad in zip(files, ads, strict=True)])
    is_total |= _nameless_totals(table, ads, counts, is_total)
    is_total |= _subtotals(table, breakdowns, ads, counts, is_total)

    inherited = {"image": continues} | {
        role: _inheriting_rows(table.columns[role], breakdowns, continues, is_total)
        for role in ("group", "date")
        if role in table.columns
    }
    columns, notes = dict(table.columns), []
    for role, rows in inherited.items():
        if rows.any():
            columns[role] = Column(header := columns[role].header, _filled_down(columns[role].cells, rows))
            where = f"{count_of_rows(int(rows.sum()))}, from {table.place(int(rows.argmax()))}"
            notes.append(f"took {header!r} from the row above, as in a pivot table, in {where}")
    return FlatTable(replace(table, columns=columns), is_total, counts, files, ads, notes)


def without_summaries(parts: list[FlatTable]) -> tuple[list[FlatTable], list[Table]]:
    """Sets apart each table that repeats another, or that holds for every ad the sum of all the others."""
    if len(parts) == 1:
        return parts, []
    sums = dict(enumerate(map(_sums_by_ad, parts)))
    summaries = []
    for index in sorted(sums, key=lambda index: (len(parts[index].table.columns), len(parts[index].table), -index)):
        others = [other for other in sums if other != index]
        rivals = [other for other in others if not _covers_other_rows(parts[index].table, parts[other].table)]
        together = sum((sums[other] for other in rivals), Counter[Any]())
        if rivals and any(_same_sums(sums[index], each) for each in (together, *(sums[other] for other in rivals))):
            summaries.append(parts[index].table)
            del sums[index]
    return [parts[index] for index in sums], summaries


def _sums_by_ad(part: FlatTable) -> Counter[Any]:
    sums = defaultdict[Any, Any](float)
    for row in np.flatnonzero(~part.is_total):
        for place, count in enumerate(part.counts[row]):
            sums[part.ads[row], place] += count
    return +Counter(sums)


def _same_sums(first: Counter[Any], second: Counter[Any]) -> bool:
    return bool(first) and first.keys() == second.keys() and all(math.isclose(first[key], second[key]) for key in first)


def _covers_other_rows(first: Table, second: Table) -> bool:
    """Tables with no date or no group in common cannot repeat each other, whatever their sums."""
    for role in {"date", "group"} & first.columns.keys() & second.columns.keys():
        labels = [{*table.columns[role].cells} - {""} for table in (first, second)]
        if all(labels) and labels[0].isdisjoint(labels[1]):
            return True
    return False


def _says_total(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_TOTAL.fullmatch(cell[:200]))


def _is_breakdown(table: Table, column: Column) -> bool:
    """Whether a column can tell an ad's rows apart, as a day or a device does."""
    if column in (table.columns.get("date"), table.columns.get("group")):
        return True
    if column in table.id_columns or column in table.columns.values():
        return False
    labels = Counter(cell for cell in column.cells if cell not in NOTHING)
    if any(map(_says_total, labels)):
        return True
    # A headline or a note belongs to one ad, so it does not recur.
    return len(labels) < labels.total() * 0.7 and not all(map(is_number, labels))


def _filled_down(cells: list[Any], rows: NDArray[np.bool_]) -> list[Any]:
    """Each of `rows` takes the nearest label above it."""
    above: Iterator[Any] = itertools.accumulate(cells, lambda last, cell: last if cell == "" else cell)
    return [label if takes else cell for cell, label, takes in zip(cells, above, rows, strict=True)]


def _is_written_once(cells: list[Any], gaps: NDArray[np.bool_]) -> bool:
    labelled = [row for row, cell in enumerate(cells) if cell != "" and not _says_total(cell)]
    before_gaps = sum(gaps[row + 1] for row in labelled if row + 1 < len(cells))
    repeated = sum(cells[row + 1] == cells[row] for row in labelled if row + 1 < len(cells))
    return before_gaps > repeated and before_gaps >= PIVOT_SHARE * len(labelled)


def _continuing_rows(table: Table, breakdowns: list[Column], counts: NDArray[np.float64]) -> NDArray[np.bool_]:
    """The rows without an id that go on with the ad above, under another day, device or the like."""
    names, continues = table.columns["image"].cells, np.zeros(len(table), bool)
    outer = table.all_columns[: table.all_columns.index(table.columns["image"])]
    other_ids = [column.cells for column in table.id_columns if column.cells is not names]
    grand_total = _grand_total(counts, np.ones(len(table), bool))
    for row in range(1, len(table)):
        if names[row] == "" and not grand_total[row] and all(ids[row] in ("", ids[row - 1]) for ids in other_ids):
            continues[row] = any(
                column.cells[row] not in ("", column.cells[row - 1])
                and not _says_total(column.cells[row])
                # To the id's left, a label after a blank opens a new block of ads.
                and (column.cells[row - 1] != "" or column not in outer)
                for column in breakdowns
            )
    return continues if continues.any() and _is_written_once(names, continues) else np.zeros_like(continues)


def _inheriting_rows(
    column: Column, breakdowns: list[Column], continues: NDArray[np.bool_], is_total: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """The rows whose blank group or date means the one above."""
    blank = np.array([cell == "" for cell in column.cells]) & ~is_total
    if blank.any() and _is_written_once(column.cells, blank):
        outer = [_filled_down(each.cells, np.ones_like(blank)) for each in breakdowns[: breakdowns.index(column)]]
        paths = [path for path in zip(column.cells, *outer, strict=True) if path[0] != "" and not _says_total(path[0])]
        if len(paths) == len(set(paths)):  # A pivot opens each block once; a flat table comes back to its labels.
            return blank
    return blank & continues


def _grand_total(counts: NDArray[np.float64], among: NDArray[np.bool_]) -> NDArray[np.bool_]:
    is_half = np.isclose(2 * counts, counts[among].sum(axis=0), rtol=1e-9).all(axis=1)
    return is_half & (counts[:, 0] > 0) & (among.sum() > 2)


def _nameless_totals(
    table: Table, ads: list[str], counts: NDArray[np.float64], is_total: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """The rows without an id that say that they are totals, or that sum the rows just above or below them."""
    nameless = np.array([not ad for ad in ads])
    totals = nameless & _grand_total(counts, ~is_total)
    running = np.r_[0, np.cumsum(counts[:, 0] * ~(nameless | is_total))].round(6)
    reached = set(running)
    for row in np.flatnonzero(nameless):
        count = counts[row, 0]
        sums_a_run = count > 0 and any(round(running[row] + each, 6) in reached for each in (count, -count))
        is_undated = "date" not in table.columns or table.columns["date"].cells[row] == ""
        totals[row] |= (sums_a_run and is_undated) or any(_says_total(each.cells[row]) for each in table.all_columns)
    return totals


def _subtotals(
    table: Table, breakdowns: list[Column], ads: list[str], counts: NDArray[np.float64], is_total: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """The rows of an ad that sum its other rows.

    "All" can also be a real audience, and a blank a gap, so the sums decide. Rows are on one level if they have such
    words and blanks in the same columns, and each level is compared with the finer ones.
    """
    kind = functools.cache(lambda cell: BLANK if cell in NOTHING else TOTAL_WORD * bool(_MAYBE_TOTAL.search(str(cell))))
    levels = defaultdict(list)
    for row, level in enumerate(zip(*(map(kind, column.cells) for column in breakdowns), strict=True)):
        if ads[row] and not is_total[row]:
            levels[level].append(row)

    subtotals, ad_of_row = np.zeros(len(table), bool), np.unique(np.array(ads, object), return_inverse=True)[1]
    tallies = np.c_[np.ones(len(table)), counts]  # Rows, then the counts.
    finer = np.zeros((ad_of_row.max() + 1, tallies.shape[1]))
    for level in sorted(levels, key=lambda level: (level.count(TOTAL_WORD), level.count(BLANK), -len(levels[level]))):
        rows = np.array(levels[level])
        present, owners = np.unique(ad_of_row[rows], return_inverse=True)
        own = np.zeros_like(finer[present])
        np.add.at(own, owners, tallies[rows])
        has_parts = finer[present, 0] > 0
        labelled = [column for column, each in zip(breakdowns, level, strict=True) if each == TOTAL_WORD]
        suspects = rows[has_parts[owners]]
        if len(suspects) and _sum_their_parts(table, labelled, suspects[0], own[has_parts], finer[present[has_parts]]):
            subtotals[suspects] = True
            own[has_parts] = 0
        finer[present] += own
    return subtotals


def _sum_their_parts(
    table: Table, labelled: list[Column], row: int, own: NDArray[np.float64], parts: NDArray[np.float64]
) -> bool:
    """`own` and `parts` hold each ad's rows and counts. `row` is one of the level's, with a word in `labelled`."""
    agree = np.isclose(own[:, 1:], parts[:, 1:], rtol=TOTAL_TOLERANCE if labelled else 1e-9).all(axis=1)
    if agree.mean() > 0.5 and (labelled or (agree & (own[:, 0] < parts[:, 0])).any()):
        return True
    outright = next((column for column in labelled if _says_total(column.cells[row])), None)
    if outright and "trials" not in table.columns:
        return True
    if outright and (own[:, 1] >= parts[:, 1]).all():
        problem = "looks like a total, but is not the sum of the ad's other rows; remove such rows, or rename the label"
        raise table.fault(outright, row, problem)
    return False
