"""The file behind `--out`. The same command finishes a job that was cut short, and leaves one current row for each ad.

Rows are only added while a job runs. Those that they replace are dropped when it ends, in one atomic step.
"""

import fcntl
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple

from adsight.ads import Ad, input_hash
from adsight.errors import AdsightError, ErrorCode, ScoringError
from adsight.explain.options import Explain
from adsight.placements import load_placements, scored_with
from adsight.system.files import atomic_write, write_errors_naming
from adsight_client.formats import FILE_FORMATS, CutOffError, Record
from adsight_client.heatmaps import has_heatmap

_START_AGAIN = "name another file, or pass --overwrite to replace this one"
# These say nothing about the ad, so an outage or an unmounted disk never costs a score.
_PASSING_FAULTS = (ErrorCode.UNREADABLE_FILE, ErrorCode.UNAVAILABLE, ErrorCode.DEADLINE_EXCEEDED, ErrorCode.INTERNAL)


class _Row(NamedTuple):
    """What an earlier run wrote for one ad, and between which bytes."""

    start: int
    stop: int
    error: tuple[str, str] | None = None
    input_hash: str | None = None
    scored_with: str | None = None
    heatmap: str | None = None


class ResultFile(AbstractContextManager["ResultFile"]):
    def __init__(
        self,
        path: Path,
        model: str,
        fitted: tuple[str, ...],
        explain: Explain | None,
        scored_with: Callable[[str | None], str],
        *,
        overwrite: bool = False,
        mix_models: bool = False,
        heatmaps: Path | None = None,
    ) -> None:
        """`scored_with` gives what this job's results would hold in that field, for a placement's name."""
        if (suffix := path.suffix.lower().removeprefix(".")) not in FILE_FORMATS:
            raise AdsightError(f"--out must end in .jsonl or .csv, not {path.name!r}")
        self._path, self._format = path, FILE_FORMATS[suffix](fitted)
        self._explain, self._scored_with, self._heatmaps = explain, scored_with, heatmaps
        self._mix_models = mix_models
        self._models: set[str] = set()
        # By ad: earlier rows that nothing in this run has claimed. They are outdated if this run has met their ad.
        self._unclaimed: dict[int, list[_Row]] = {}
        self._met: set[int] = set()
        self._spared: set[int] = set()

        with write_errors_naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._open(model, overwrite)
            self._file.seek(0)
            if migrated := self._format.migrated(self._lines()):
                with self._file:
                    self._replace_by(line.encode(errors="surrogateescape") for line in migrated)
                self._open(model, overwrite=False)
            self._file.seek(0, os.SEEK_END)

    def claim_score(self, ad: Ad) -> bool:
        """Whether an earlier run scored this ad as this one would. Each old score answers for one ad of this run."""
        rows = self._unclaimed.get(key := _key(ad.file, ad.id))
        if not rows or not any(row.input_hash for row in rows):
            return False
        try:
            current_hash = input_hash(ad.to_tensors(self._explain))
            return self._claim(key, lambda row: row.input_hash == current_hash and self._is_current(row, ad))
        except ScoringError:  # Scoring will say why.
            return False

    def write(self, record: Record) -> None:
        key, error = _key(record["file"], record.get("id")), _error(record)
        if not error:
            self._admit(record["model"])
        if key in self._unclaimed:
            self._met.add(key)
            if error and error[0] in _PASSING_FAULTS:
                self._spared.add(key)
            if error and self._claim(key, lambda row: row.error == error):
                return
        self._append(self._format.line(record))

    def __exit__(self, error_type: type | None, *_: object) -> None:
        with write_errors_naming(self._path), self._file:
            if error_type is None:
                os.fsync(self._file.fileno())
                outdated = [
                    row for key in self._met for row in self._unclaimed[key] if row.error or key not in self._spared
                ]
                if outdated:
                    self._replace_by(self._lines_without(outdated))

    def _open(self, model: str, overwrite: bool) -> None:
        with ExitStack() as on_failure:
            self._file = on_failure.enter_context(self._path.open("a+b"))
            self._lock()
            end = 0 if overwrite else self._take_stock()
            self._admit(model)
            self._continue_from(end)
            on_failure.pop_all()

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A job that ended just now may have replaced the file that this one opened.
            if os.path.samestat(os.fstat(self._file.fileno()), self._path.stat()):
                return
        except BlockingIOError:
            pass
        raise AdsightError(f"another job is writing {self._path}")

    def _lines(self) -> Iterator[str]:
        return (line.decode("utf-8-sig", "surrogateescape") for line in self._file)

    def _take_stock(self) -> int:
        """Notes what the file holds, and returns where its last whole record ends."""
        self._unclaimed.clear()
        end = self._file.seek(0)
        try:
            records = self._format.read(self._lines())
            end = self._file.tell()
            for record in records:
                row = self._row(record, end, end := self._file.tell())
                self._unclaimed.setdefault(_key(record["file"], record.get("id")), []).append(row)
        except CutOffError:
            pass
        except (ValueError, KeyError, TypeError) as error:
            problem = f"a record has no {error}" if isinstance(error, KeyError) else error
            raise AdsightError(f"cannot resume {self._path}: {problem}; {_START_AGAIN}") from error
        return end

    def _row(self, record: Record, start: int, stop: int) -> _Row:
        if error := _error(record):
            return _Row(start, stop, error)
        self._models.add(record["model"])
        if bool(self._explain) != ("rules" in record):
            raise ValueError(f"it was scored {'without' if self._explain else 'with'} --explain")
        if record["first_frame_only"] and "frame_number" not in record:
            return _Row(start, stop)  # 0.1.0 scored an animation's first frame, so this row answers for no ad.
        return _Row(start, stop, None, record["input_hash"], record.get("scored_with"), record.get("heatmap"))

    def _is_current(self, row: _Row, ad: Ad) -> bool:
        return (row.scored_with or _scored_with_defaults(ad.placement)) == self._scored_with(ad.placement) and (
            self._heatmaps is None or has_heatmap(self._heatmaps, row.heatmap, row.input_hash)
        )

    def _claim(self, key: int, still_holds: Callable[[_Row], bool]) -> bool:
        rows = self._unclaimed[key]
        if row := next(filter(still_holds, reversed(rows)), None):
            rows.remove(row)
            self._met.add(key)
        return bool(row)

    def _admit(self, model: str) -> None:
        if self._models - {model} and not self._mix_models:
            held = " and ".join(sorted(self._models))
            raise AdsightError(f"{self._path} is for model {held}, not {model}; pass --mix-models, {_START_AGAIN}")
        self._models.add(model)

    def _continue_from(self, end: int) -> None:
        self._file.truncate(end)
        if not end:
            self._append(self._format.header)
        elif (last := os.pread(self._file.fileno(), 1, end - 1)) != b"\n":
            self._append("\n" if last == b"\r" else self._format.line_end)

    def _append(self, text: str) -> None:
        with write_errors_naming(self._path):
            self._file.write(text.encode(errors="surrogateescape"))
            self._file.flush()

    def _lines_without(self, rows: list[_Row]) -> Iterator[bytes]:
        self._file.seek(0)
        for row in sorted(rows, key=lambda row: row.start):
            while self._file.tell() < row.start:
                yield self._file.readline()
            self._file.seek(row.stop - 1)
            self._file.readline()  # A record that was cut just short of its line end has been given one since.
        yield from iter(self._file.readline, b"")

    def _replace_by(self, lines: Iterable[bytes]) -> None:
        with atomic_write(self._path) as partial, partial.open("wb") as file:
            file.writelines(lines)


def _key(file: str | None, ad_id: str | None) -> int:
    return hash((os.path.abspath(file or ""), ad_id or None))


def _error(record: Record) -> tuple[str, str] | None:
    return (record["error"]["code"], record["error"]["message"]) if "error" in record else None


@functools.cache
def _scored_with_defaults(placement: str | None) -> str:
    """What a row of 0.1.0, which does not say, is taken to have been scored with."""
    return scored_with("int8", load_placements().get(placement or ""))
