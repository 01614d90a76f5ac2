"""Keeps account of the rows that a fit does not use."""

import functools
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from adsight_training.fitting.cells import rough_counts
from adsight_training.fitting.table import Table


class Omissions:
    def __init__(self, table: Table, is_total: NDArray[np.bool_], files: list[str | None]) -> None:
        """`files` has the image of each row that is in use."""
        self.table = table
        self.lines: list[str] = []
        self._files = files
        self._row_count = int((~is_total).sum())
        self._trials = rough_counts(table, "trials") * ~is_total if "trials" in table.columns else np.zeros(len(table))
        self._all_trials = self._trials.sum()
        self._lost: list[int] = []
        self._passed_over = 0

    def pass_over(self, row_count: int, reason: str) -> None:
        """For rows that hold no trials of their own."""
        self._passed_over += row_count
        self.lines.append(f"passed over {count_of_rows(row_count)}: {reason}")

    def leave_out(self, rows: list[int], reason: str) -> None:
        if rows:
            self._lost += rows
            amount = f"{count_of_rows(len(rows))}{self._share(rows)}"
            self.lines.append(f"left out {amount}, from {self.table.place(rows[0])}: {reason}")

    def leave_out_file(self, file: str, fault: str) -> str:
        """Returns the line that says so."""
        self.leave_out(self._rows_by_file[file], f"{file}: {fault}")
        return self.lines[-1]

    def summary(self) -> str:
        lost = f"Left out {len(self._lost):,} of {count_of_rows(self._row_count)}{self._share(self._lost)}."
        passed_over = f"Passed over {count_of_rows(self._passed_over)} of totals or notes."
        return " ".join([lost] * bool(self._lost) + [passed_over] * bool(self._passed_over))

    def _share(self, rows: list[int]) -> str:
        if not self._all_trials:
            return ""
        share = self._trials[rows].sum() / self._all_trials
        return " (under 0.1% of trials)" if 0 < share < 0.001 else f" ({share:.1%} of trials)"

    @functools.cached_property
    def _rows_by_file(self) -> dict[str | None, list[int]]:
        rows = defaultdict(list)
        for row, file in enumerate(self._files):
            rows[file].append(row)
        return rows


def count_of_rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
