"""Reads manifests: one ad a line, as JSON."""

import functools
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import IO, Any

from adsight.ads import Ad
from adsight.brief import Brief
from adsight.errors import AdsightError, ScoringError
from adsight.sources import remote
from adsight.sources.locations import beside, is_path, protocol_of, public_name
from adsight.sources.reading import read_file

MANIFEST_KEYS = {"file", "id", "boxes", "placement", "regions", "brief"}
LOGOS_KEPT = 256


class Manifests(ExitStack):
    """A job reads each twice, to check it and to score it, and fetches it and its logos once."""

    def __init__(self) -> None:
        super().__init__()
        self._copies: dict[str, IO[bytes]] = {}
        self._read_logo = functools.lru_cache(LOGOS_KEPT)(read_file)

    def ads(self, path: str) -> Iterator[Ad]:
        with self._open(path) as lines:
            for number, line in enumerate(lines, start=1):
                try:
                    if text := line.decode("utf-8-sig").strip():
                        yield self._ad(json.loads(text), path)
                except (ValueError, ScoringError) as error:
                    raise AdsightError(f"{public_name(path)}, line {number}: {_problem(error)}") from None

    def _open(self, path: str) -> AbstractContextManager[IO[bytes]]:
        if not protocol_of(path):
            return open(path, "rb")
        if path not in self._copies:
            # It may be too long to hold, and no server keeps a download open through a job of hours.
            copy = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            try:
                with remote.open_stream(path) as stream:
                    shutil.copyfileobj(stream, copy)
            except Exception as error:
                raise AdsightError(f"cannot read {public_name(path)}: {remote.reason(error)}") from None
            self._copies[path] = copy
        self._copies[path].seek(0)
        return nullcontext(self._copies[path])

    def _ad(self, row: Any, manifest: str) -> Ad:
        if not (isinstance(row, dict) and isinstance(row.get("file"), str)):
            raise ValueError('expected an object such as {"file": "ad.jpg"}')
        # A misspelt "boxes" that was passed over would change the scores without a word.
        if unknown := sorted(row.keys() - MANIFEST_KEYS):
            raise ValueError(f"unknown key {unknown[0]!r}; the keys are {', '.join(sorted(MANIFEST_KEYS))}")
        try:
            boxes = [(element["kind"], element["box"]) for element in row.get("boxes") or []]
        except (KeyError, TypeError):
            raise ValueError('"boxes" must be a list such as [{"kind": "logo", "box": [x1, y1, x2, y2]}]') from None
        if not isinstance(regions := row.get("regions") or {}, dict):
            raise ValueError('"regions" must be an object such as {"headline": [x1, y1, x2, y2]}')
        ad_id, placement = (None if row.get(key) is None else str(row[key]) for key in ("id", "placement"))
        brief = None if row.get("brief") is None else self._brief(row["brief"], manifest)
        return Ad(beside(manifest, row["file"]), boxes, ad_id, placement, regions, brief)

    def _brief(self, keys: Any, manifest: str) -> Brief:
        brief = Brief.of(keys)
        if not brief.logo:
            return brief
        logo = beside(manifest, str(brief.logo))
        try:
            return replace(brief, logo=logo if is_path(logo) else self._read_logo(logo))
        except ScoringError as error:
            raise ValueError(f"the brief: its logo {public_name(logo)}: {error.message}") from None


def _problem(error: ValueError | ScoringError) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "not UTF-8; save the manifest as UTF-8"
    if isinstance(error, json.JSONDecodeError):
        return f"not one JSON object on one line ({error.msg})"
    return error.message if isinstance(error, ScoringError) else str(error)
