"""The file behind `--out`. It never loses a score, so the same command finishes a job that was cut short."""

import fcntl
import os
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from adsight.ads import Ad, input_hash
from adsight.errors import AdsightError, ScoringError
from adsight.explain.options import Explain
from adsight_client.formats import FILE_FORMATS, CutOffError, Record

_START_AGAIN = "name another file, or pass --overwrite to replace this one"


class ResultFile:
    def __init__(
        self,
        path: Path,
        model: str,
        fitted: tuple[str, ...],
        explain: Explain | None,
        *,
        overwrite: bool,
        mix_models: bool,
        with_heatmaps: bool,
    ) -> None:
        if (suffix := path.suffix.lower().removeprefix(".")) not in FILE_FORMATS:
            raise AdsightError(f"--out must end in .jsonl or .csv, not {path.name!r}")
        self._path, self._format = path, FILE_FORMATS[suffix](fitted)
        self._mix_models, self._with_heatmaps, self._explain = mix_models, with_heatmaps, explain
        self._models: set[str] = set()
        # What earlier runs left for each ad and this one has not yet met: input hashes, and errors with their bytes.
        self._old_scores: dict[int, list[str]] = {}
        self._old_errors: dict[int, list[tuple[str, range]]] = {}
        self._outdated: list[range] = []

        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as on_failure:
            self._file = on_failure.enter_context(path.open("a+b"))
            self._lock()
            end = 0 if overwrite else self._take_stock()
            self._admit(model)
            self._continue_from(end)
            on_failure.pop_all()

    def claim_score(self, ad: Ad) -> bool:
        """Whether an earlier run scored this ad as it is now. Each old score answers for one ad of this run."""
        hashes = self._old_scores.get(key := _key(ad.file, ad.id))
        if not hashes or (current := _current_hash(ad, self._explain)) not in hashes:
            return False
        hashes.remove(current)
        self._settle_old_errors(key, None)
        return True

    def write(self, record: Record) -> None:
        if "model" in record:
            self._admit(record["model"])
        if not self._settle_old_errors(_key(record["file"], record.get("id")), record.get("error", {}).get("code")):
            self._append(self._format.line(record))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        with self._file:
            if error_type is None:
                os.fsync(self._file.fileno())
                if self._outdated:
                    self._drop_outdated()

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AdsightError(f"another job is writing {self._path}") from None

    def _take_stock(self) -> int:
        """Notes what the file holds, and returns where its last whole record ends."""
        opening, end = self._format.opening.encode(), 0
        try:
            self._file.seek(0)
            if not opening.startswith(self._file.read(len(opening))):
                raise ValueError("its first line differs, as it also does for a model with other fitted scores")
            self._file.seek(0)
            for record in self._format.read(line.decode(errors="surrogateescape") for line in self._file):
                self._note(record, range(end or len(self._format.header), end := self._file.tell()))
        except CutOffError:
            pass
        except (ValueError, KeyError, TypeError) as error:
            problem = f"a record has no {error}" if isinstance(error, KeyError) else error
            raise AdsightError(f"{self._path} is not as adsight writes it ({problem}); {_START_AGAIN}") from error
        return end

    def _note(self, record: Record, span: range) -> None:
        key = _key(record["file"], record.get("id"))
        if "error" in record:
            self._old_errors.setdefault(key, []).append((record["error"]["code"], span))
            return
        self._models.add(record["model"])
        self._old_scores.setdefault(key, []).append(record["input_hash"])
        if self._with_heatmaps and "heatmap" not in record:
            raise AdsightError(f"{self._path} was scored without --heatmaps; {_START_AGAIN}")
        if bool(self._explain) != ("rules" in record):
            raise AdsightError(
                f"{self._path} was scored {'without' if self._explain else 'with'} --explain; {_START_AGAIN}"
            )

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
        self._file.write(text.encode(errors="surrogateescape"))
        self._file.flush()

    def _settle_old_errors(self, key: int, new_code: str | None) -> bool:
        """Marks the ad's old errors that no longer hold, and says whether one that does can stand for the new."""
        errors = self._old_errors.pop(key, [])
        self._outdated += [span for code, span in errors if code != new_code]
        standing = [(code, span) for code, span in errors if code == new_code]
        if standing[1:]:
            self._old_errors[key] = standing[1:]
        return bool(standing)

    def _drop_outdated(self) -> None:
        target = self._path.resolve()
        partial = target.with_name(f".{target.name}.partial")
        end = self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        with partial.open("wb") as kept:
            for span in [*sorted(self._outdated, key=lambda span: span.start), range(end, end)]:
                while self._file.tell() < span.start:
                    kept.write(self._file.readline())
                self._file.seek(span.stop - 1)
                self._file.readline()  # A record that was cut just short of its line end has been given one since.
            kept.flush()
            os.fsync(kept.fileno())
        shutil.copymode(target, partial)
        partial.replace(target)


def _key(file: str | None, ad_id: str | None) -> int:
    return hash((os.path.abspath(file or ""), ad_id or None))


def _current_hash(ad: Ad, explain: Explain | None) -> str:
    try:
        return input_hash(ad.to_tensors(explain))
    except ScoringError:
        return ""
