"""What every `--out` does. The same command finishes a job that was cut short, and leaves one current row for each ad.

Rows are only added while a job runs. Those that they replace are dropped when it ends.
"""

import fcntl
import functools
import hashlib
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from adsight.ads import Ad, input_hash
from adsight.errors import AdsightError, ErrorCode, ScoringError
from adsight.explain.options import Explain
from adsight.placements import load_placements, scored_with
from adsight.sources.locations import absolute, split_member
from adsight_client.formats import Record
from adsight_client.heatmaps import has_heatmap

_START_AGAIN = "name another file, or pass --overwrite to replace this one"
# These say nothing about the ad, so an outage or an unmounted disk never costs a score.
_PASSING_FAULTS = (ErrorCode.UNREADABLE_FILE, ErrorCode.UNAVAILABLE, ErrorCode.DEADLINE_EXCEEDED, ErrorCode.INTERNAL)

type Place = tuple[int, int]
"""Where a row lies, in its format's own terms."""
type ScoredWith = Callable[[str | None], str]
"""Gives what a job's results would hold in that field, for a placement's name."""


class Stamp(NamedTuple):
    """Which ad it is, and all that shapes its result but the model."""

    file: str | None
    id: str | None
    placement: str | None
    input_hash: str
    scored_with: str

    @classmethod
    def of(cls, ad: Ad, explain: Explain | None, scored_with: ScoredWith) -> "Stamp | None":
        try:
            return cls(ad.file, ad.id, ad.placement, input_hash(ad.to_tensors(explain)), scored_with(ad.placement))
        except ScoringError:  # Scoring will say why.
            return None

    @property
    def digest(self) -> int:
        return _digest(ad_key(self.file, self.id), self.input_hash, self.scored_with)


class _Row(NamedTuple):
    """What an earlier run wrote for one ad."""

    place: Place
    error: tuple[str, str] | None = None
    input_hash: str | None = None
    scored_with: str | None = None
    heatmap: str | None = None


class ResumedResults(AbstractContextManager["ResumedResults"]):
    def __init__(
        self, name: str, explain: Explain | None, scored_with: ScoredWith, mix_models: bool, heatmaps: Path | None
    ) -> None:
        self._name, self._explain, self._scored_with = name, explain, scored_with
        self._mix_models, self._heatmaps = mix_models, heatmaps
        self._models: set[str] = set()
        self._is_all_explained = True
        # By ad: earlier rows that nothing in this run has claimed. They are outdated if this run has met their ad.
        self._unclaimed: dict[int, list[_Row]] = {}
        self._met: set[int] = set()
        self._spared: set[int] = set()

    def has_score(self, ad: Ad) -> bool:
        """Whether `claim_score` will have to read it."""
        return self._has_score(ad_key(ad.file, ad.id))

    def claim_score(self, ad: Ad) -> bool:
        """Whether an earlier run scored this ad as this one would. Each old score answers for one ad of this run."""
        stamp = Stamp.of(ad, self._explain, self._scored_with) if self.has_score(ad) else None
        return stamp is not None and self.claim(stamp)

    def claim(self, stamp: Stamp) -> bool:
        """`claim_score` for an ad that has been read."""

        def still_holds(row: _Row) -> bool:
            return (
                row.input_hash == stamp.input_hash
                and (row.scored_with or _scored_with_defaults(stamp.placement)) == stamp.scored_with
                and self._has_heatmap(row)
            )

        self._meet_shard(stamp.file, stamp.id)
        return self._claim(ad_key(stamp.file, stamp.id), still_holds)

    def digests(self) -> Iterator[int]:
        """For each score that can be claimed: its ad's key, and the digest of the stamp that would claim it."""
        for key, rows in self._unclaimed.items():
            for row in rows:
                if row.input_hash and self._has_heatmap(row):
                    yield from (key, _digest(key, row.input_hash, row.scored_with))

    def write(self, record: Record) -> None:
        key, error = ad_key(record["file"], record.get("id")), _error(record)
        if not error:
            self._admit(record["model"])
            # A forgotten --brief would otherwise cost the file all its explanations.
            if self._is_all_explained and "rules" not in record and self._has_score(key):
                raise AdsightError(f"cannot resume {self._name}: it was scored with a brief; {_START_AGAIN}")
        self._meet_shard(record["file"], record.get("id"))
        if key in self._unclaimed:
            self._met.add(key)
            if error and error[0] in _PASSING_FAULTS:
                self._spared.add(key)
            if error and self._claim(key, lambda row: row.error == error):
                return
        self._add(record)

    @abstractmethod
    def _add(self, record: Record) -> None: ...

    def _note(self, place: Place, record: Record) -> None:
        """Takes in a row that an earlier run wrote."""
        row = self._row(record, place)
        self._unclaimed.setdefault(ad_key(record["file"], record.get("id")), []).append(row)

    @contextmanager
    def _refusing_other_files(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError) as error:
            problem = f"a record has no {error}" if isinstance(error, KeyError) else error
            raise AdsightError(f"cannot resume {self._name}: {problem}; {_START_AGAIN}") from error

    def _outdated(self) -> list[Place]:
        rows = (row for key in self._met for row in self._unclaimed[key] if row.error or key not in self._spared)
        return sorted(row.place for row in rows)

    def _admit(self, model: str) -> None:
        if self._models - {model} and not self._mix_models:
            held = " and ".join(sorted(self._models))
            raise AdsightError(f"{self._name} is for model {held}, not {model}; pass --mix-models, {_START_AGAIN}")
        self._models.add(model)

    def _row(self, record: Record, place: Place) -> _Row:
        if error := _error(record):
            return _Row(place, error)
        self._models.add(record["model"])
        self._is_all_explained &= "rules" in record
        # An ad with a brief is explained in any job, so its row does not tell which kind this was.
        if "brief" not in record and bool(self._explain) != ("rules" in record):
            raise ValueError(f"it was scored {'without' if self._explain else 'with'} --explain")
        if record["first_frame_only"] and "frame_number" not in record:
            return _Row(place)  # 0.1.0 scored an animation's first frame, so this row answers for no ad.
        return _Row(place, None, record["input_hash"], record.get("scored_with"), record.get("heatmap"))

    def _has_score(self, key: int) -> bool:
        return any(row.input_hash for row in self._unclaimed.get(key, ()))

    def _has_heatmap(self, row: _Row) -> bool:
        return self._heatmaps is None or has_heatmap(self._heatmaps, row.heatmap, row.input_hash)

    def _meet_shard(self, file: str | None, ad_id: str | None) -> None:
        """A shard that could not be read has a row of its own, which must go once it can."""
        if (member := split_member(file or "")) and (key := ad_key(member[0], ad_id)) in self._unclaimed:
            self._met.add(key)

    def _claim(self, key: int, still_holds: Callable[[_Row], bool]) -> bool:
        rows = self._unclaimed[key]
        if row := next(filter(still_holds, reversed(rows)), None):
            rows.remove(row)
            self._met.add(key)
        return bool(row)


def lock_or_refuse(descriptor: int, path: str | Path, name: str) -> None:
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # A job that ended just now may have replaced or removed what this one opened.
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):
            return
    raise AdsightError(f"another job is writing {name}")


def ad_key(file: str | None, ad_id: str | None) -> int:
    return _digest(absolute(file or ""), ad_id or "")


def _digest(*parts: object) -> int:
    """The same in every process, and for a name that is not UTF-8 whether or not Parquet has had to escape it."""
    text = "\0".join(map(str, parts)).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), signed=True)


def _error(record: Record) -> tuple[str, str] | None:
    return (record["error"]["code"], record["error"]["message"]) if "error" in record else None


@functools.cache
def _scored_with_defaults(placement: str | None) -> str:
    """What a row of 0.1.0, which does not say, is taken to have been scored with."""
    return scored_with("int8", load_placements().get(placement or ""))
