"""Turns the paths of `adsight score` into ads: files, folders, standard input and manifests."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from adsight.ads import Ad
from adsight.brief import Brief
from adsight.errors import AdsightError, ScoringError
from adsight.images.sources import ImageFinder
from adsight.system.command_line import terminal_lines

STANDARD_INPUT = "-"
MANIFEST_KEYS = {"file", "id", "boxes", "placement", "regions", "brief"}


def list_ads(paths: Sequence[str], finder: ImageFinder) -> Iterator[Ad]:
    for path in paths:
        if path == STANDARD_INPUT:
            lines = (line.decode("utf-8-sig", "surrogateescape").rstrip("\r\n") for line in sys.stdin.buffer)
            yield from (Ad(file) for line in lines if line.strip() for file in finder.expand(line))
        elif path.lower().endswith(".jsonl"):
            yield from _manifest_ads(path)
        else:
            yield from map(Ad, finder.expand(path))


def count_ads(paths: Sequence[str], finder: ImageFinder) -> int | None:
    """Finds a faulty manifest or an empty folder before any scoring. Pipes can be read only once, and give None."""
    rereadable = [path for path in paths if path != STANDARD_INPUT and not Path(path).is_fifo()]
    count = sum(1 for _ in list_ads(rereadable, finder))
    if len(rereadable) < len(paths):
        return None
    if not count:
        raise AdsightError(with_left_out(f"no images in {', '.join(paths)}", finder))
    return count


def with_left_out(summary: str, finder: ImageFinder) -> str:
    return terminal_lines(f"{summary}; {left_out}" if (left_out := finder.left_out()) else summary).rstrip("\n")


def _manifest_ads(path: str) -> Iterator[Ad]:
    with Path(path).open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                if text := line.decode("utf-8-sig").strip():
                    yield _manifest_ad(json.loads(text), os.path.dirname(path))
            except UnicodeDecodeError:
                raise AdsightError(f"{path}, line {number}: not UTF-8; save the manifest as UTF-8") from None
            except json.JSONDecodeError as error:
                raise AdsightError(f"{path}, line {number}: not one JSON object on one line ({error.msg})") from None
            except ScoringError as error:
                raise AdsightError(f"{path}, line {number}: {error.message}") from None
            except ValueError as error:
                raise AdsightError(f"{path}, line {number}: {error}") from None


def _manifest_ad(row: Any, folder: str) -> Ad:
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
    brief = None if row.get("brief") is None else Brief.of(row["brief"], folder)
    return Ad(os.path.join(folder, row["file"]), boxes, ad_id, placement, regions, brief)
