"""Parquet cannot be added to, so a job saves its rows as parts while it runs.

For one file, the parts lie in `FILE.parts` and are joined when the job ends. A folder keeps its parts.
"""

import json
import re
import time
import uuid
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from adsight.errors import AdsightError
from adsight.explain.options import Explain
from adsight.sources.locations import is_in_bucket
from adsight.vocabulary import PLAIN_FIELDS, RULES
from adsight_client.formats import FOREIGN, Record
from adsight_client.parquet.schema import SCHEMA, as_table
from adsight_client.parquet.stores import Bucket, Disk, errors_naming
from adsight_client.resuming import Place, ResumedResults, ScoredWith

# A killed job loses no more than this.
PART_ROWS, PART_S = 1000, 30
ROW_GROUP_BYTES = 8 * 2**20
_PART = re.compile(r"part-\d+-[0-9a-f]{8}\.parquet")
_JOINED = b"adsight.joined"
_RESUMED_BY = [
    *PLAIN_FIELDS,
    "frame_number",
    "scored_with",
    "heatmap",
    "error",
    "brief.met",
    f"rules.{RULES[0]}.status",
]


class ParquetResults(ResumedResults):
    def __init__(
        self,
        path: str,
        model: str,
        explain: Explain | None,
        scored_with: ScoredWith,
        *,
        keep_parts: bool = False,
        overwrite: bool = False,
        mix_models: bool = False,
        heatmaps: Path | None = None,
    ) -> None:
        """`keep_parts` makes `path` a folder. One that exists stays what it is."""
        super().__init__(path, explain, scored_with, mix_models, heatmaps)
        self._unsaved: list[Record] = []
        self._saved_at = time.monotonic()
        with errors_naming(path), ExitStack() as on_failure:
            self._store = store = Bucket(path) if is_in_bucket(path) else Disk()
            self._is_folder = store.version(path) is None and (keep_parts or store.is_folder(path))
            self._folder = path if self._is_folder else f"{path}.parts"
            on_failure.enter_context(store.working_in(self._folder, path))
            self._version = store.version(path)
            self._files = [*([] if self._version is None else [path]), *self._parts()]
            if overwrite:
                self._remove(self._files)
                self._files, self._version = [], None
            with self._refusing_other_files():
                self._take_stock()
            self._admit(model)
            self._lock = on_failure.pop_all()

    def __exit__(self, error_type: type | None, *_: object) -> None:
        with self._lock:
            self._save()
            if error_type is None:
                with errors_naming(self._name):
                    (self._tidy_parts if self._is_folder else self._join_parts)(self._outdated())

    def _add(self, record: Record) -> None:
        self._unsaved.append(record)
        if len(self._unsaved) >= PART_ROWS or time.monotonic() - self._saved_at >= PART_S:
            self._save()

    def _save(self) -> None:
        records, self._unsaved, self._saved_at = self._unsaved, [], time.monotonic()
        if records:
            part = f"{self._folder}/part-{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet"
            with errors_naming(self._name):
                self._write(part, [as_table(records)])
            self._files.append(part)

    def _parts(self) -> list[str]:
        names = [name for name in self._store.names_in(self._folder) if not name.startswith((".", "_"))]
        if other := next((name for name in names if not _PART.fullmatch(name)), None):
            raise AdsightError(f"{self._folder} holds {other}, which adsight did not write; name another place")
        return [f"{self._folder}/{name}" for name in names]

    def _take_stock(self) -> None:
        if self._version is not None:
            # A job may have been killed after it joined its parts and before it removed them.
            with self._open(self._name) as file:
                joined = json.loads((file.metadata.metadata or {}).get(_JOINED, "[]"))
            self._remove(stale := [part for part in self._files[1:] if _name_of(part) in joined])
            self._files = [path for path in self._files if path not in stale]
        for number, path in enumerate(self._files):
            for row, record in enumerate(self._records(path)):
                self._note((number, row), record)

    def _records(self, path: str) -> Iterator[Record]:
        """Only as much of each as resuming reads."""
        with self._open(path) as file:
            for batch in file.iter_batches(PART_ROWS, columns=_RESUMED_BY, use_threads=False):
                yield from ({name: each for name, each in row.items() if each is not None} for row in batch.to_pylist())

    def _tidy_parts(self, outdated: list[Place]) -> None:
        for number in sorted({number for number, _ in outdated}):
            if tables := [table for table in self._without(outdated, number) if len(table)]:
                self._write(self._files[number], tables)
            else:
                self._remove([self._files[number]])

    def _join_parts(self, outdated: list[Place]) -> None:
        parts = [path for path in self._files if path != self._name]
        if not (parts or outdated):
            return
        if self._store.version(self._name) != self._version:
            raise AdsightError(f"another job has written {self._name}; run this one again to add its rows")
        tables = (table for number in range(len(self._files)) for table in self._without(outdated, number))
        self._write(self._name, tables, {_JOINED: json.dumps([*map(_name_of, parts)])})
        self._remove(parts)

    def _without(self, outdated: list[Place], number: int) -> Iterator[pa.Table]:
        with self._open(self._files[number]) as file:
            kept = np.ones(file.metadata.num_rows, bool)
            first, last = (bisect_left(outdated, (each, 0)) for each in (number, number + 1))
            kept[[row for _, row in outdated[first:last]]] = False
            for batch in file.iter_batches(PART_ROWS, use_threads=False):
                yield pa.Table.from_batches([batch.filter(kept[: len(batch)])]).cast(SCHEMA)
                kept = kept[len(batch) :]

    @contextmanager
    def _open(self, path: str) -> Iterator[parquet.ParquetFile]:
        with self._store.open(path) as stored:
            try:
                file = parquet.ParquetFile(stored)
            except pa.ArrowInvalid:
                raise ValueError(f"{_name_of(path)} is not a whole Parquet file") from None
            if not file.schema_arrow.equals(SCHEMA):
                is_resaved = "input_hash" in file.schema_arrow.names
                raise ValueError("another program has changed its columns" if is_resaved else FOREIGN)
            yield file

    def _write(self, path: str, tables: Iterable[pa.Table], metadata: dict[bytes, str] | None = None) -> None:
        with self._store.writing(path) as partial, parquet.ParquetWriter(partial, SCHEMA, compression="zstd") as writer:
            for group in _row_groups(tables):
                writer.write_table(group)
            writer.add_key_value_metadata(metadata or {})

    def _remove(self, paths: list[str]) -> None:
        for path in paths:
            self._store.remove(path)


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Large enough to read well, and small enough that memory does not grow with the job."""
    group: list[pa.Table] = []
    size = 0
    for table in tables:
        group.append(table)
        if (size := size + table.nbytes) >= ROW_GROUP_BYTES:
            yield pa.concat_tables(group)
            group, size = [], 0
    if group:
        yield pa.concat_tables(group)


def _name_of(path: str) -> str:
    return path.rpartition("/")[2]
