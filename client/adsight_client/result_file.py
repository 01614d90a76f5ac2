"""`--out` as JSON Lines or CSV: each row is added as it comes, and outdated ones go in one atomic step."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from adsight.explain.options import Explain
from adsight.system.files import atomic_write, write_errors_naming
from adsight_client.formats import FILE_FORMATS, CutOffError, Record
from adsight_client.resuming import Place, ResumedResults, ScoredWith, lock_or_refuse


class ResultFile(ResumedResults):
    def __init__(
        self,
        path: Path,
        model: str,
        fitted: tuple[str, ...],
        explain: Explain | None,
        scored_with: ScoredWith,
        *,
        overwrite: bool = False,
        mix_models: bool = False,
        heatmaps: Path | None = None,
    ) -> None:
        super().__init__(str(path), explain, scored_with, mix_models, heatmaps)
        self._path, self._format = path, FILE_FORMATS[path.suffix.lower().removeprefix(".")](fitted)

        with write_errors_naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._open(model, overwrite)
            self._file.seek(0)
            if migrated := self._format.migrated(self._lines()):
                with self._file:
                    self._replace_by(line.encode(errors="surrogateescape") for line in migrated)
                self._open(model, overwrite=False)
            self._file.seek(0, os.SEEK_END)

    def __exit__(self, error_type: type | None, *_: object) -> None:
        with write_errors_naming(self._path), self._file:
            if error_type is None:
                os.fsync(self._file.fileno())
                if outdated := self._outdated():
                    self._replace_by(self._lines_without(outdated))

    def _open(self, model: str, overwrite: bool) -> None:
        with ExitStack() as on_failure:
            self._file = on_failure.enter_context(self._path.open("a+b"))
            lock_or_refuse(self._file.fileno(), self._path, self._name)
            end = 0 if overwrite else self._take_stock()
            self._admit(model)
            self._continue_from(end)
            on_failure.pop_all()

    def _add(self, record: Record) -> None:
        self._append(self._format.line(record))

    def _lines(self) -> Iterator[str]:
        return (line.decode("utf-8-sig", "surrogateescape") for line in self._file)

    def _take_stock(self) -> int:
        """Notes what the file holds, and returns where its last whole record ends."""
        self._unclaimed.clear()
        end = self._file.seek(0)
        with self._refusing_other_files(), suppress(CutOffError):
            records = self._format.read(self._lines())
            end = self._file.tell()
            for record in records:
                self._note((end, end := self._file.tell()), record)
        return end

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

    def _lines_without(self, byte_ranges: list[Place]) -> Iterator[bytes]:
        self._file.seek(0)
        for start, stop in byte_ranges:
            while self._file.tell() < start:
                yield self._file.readline()
            self._file.seek(stop - 1)
            self._file.readline()  # A record that was cut just short of its line end has been given one since.
        yield from iter(self._file.readline, b"")

    def _replace_by(self, lines: Iterable[bytes]) -> None:
        with atomic_write(self._path) as partial, partial.open("wb") as file:
            file.writelines(lines)
