"""A result record as a line of JSON, CSV or a table, and back again for the first two."""

import csv
import io
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from adsight.errors import WriteError
from adsight.system.command_line import terminal_lines
from adsight.system.files import write_errors_naming
from adsight.vocabulary import (
    ADDED_FIELDS,
    ATTRIBUTE_LABELS,
    LAST_FIELDS,
    NESTED_FIELDS,
    PLAIN_FIELDS,
    SCORE_RANGES,
    SCREEN_FIELDS,
)

type Record = dict[str, Any]

FOREIGN = "it does not hold adsight's results"
_TITLE_LINES = 10


class CutOffError(Exception):
    """A file ends in the middle of its last record."""


class JsonLines:
    _OPENING = '{"file": '
    header = ""
    line_end = "\n"

    def line(self, record: Record) -> str:
        return json.dumps(record) + "\n"

    def read(self, lines: Iterator[str]) -> Iterator[Record]:
        """Raises `CutOffError` at a last line that is not whole, and ValueError at any other fault."""
        for index, line in enumerate(filter(str.strip, lines)):
            if not index and not self._OPENING.startswith(line[: len(self._OPENING)]):
                raise ValueError(FOREIGN)
            try:
                yield json.loads(line)
            except ValueError as error:
                raise ValueError(f"record {index + 1} is not JSON") if line.endswith("\n") else CutOffError from error

    def migrated(self, _: Iterator[str]) -> None:
        return None


class Csv:
    # A spreadsheet runs a cell that starts with one of these. The quote is among them so that escaping can be undone.
    _ACTIVE = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
    _RESAVED = "a spreadsheet or an editor has saved it again"
    line_end = "\r\n"

    def __init__(self, fitted: Sequence[str]) -> None:
        self._released_columns = _csv_columns(fitted)
        self._columns = [*self._released_columns, *ADDED_FIELDS]
        self.header = _csv_line(self._columns)

    def line(self, record: Record) -> str:
        cells = {**record, **record.get("scores", {})}
        cells |= {f"{name}_percentile": place for name, place in record.get("percentiles", {}).items()}
        for name, (low, high) in record.get("intervals", {}).items():
            cells |= {f"{name}_low": low, f"{name}_high": high}
        for name, attribute in record.get("attributes", {}).items():
            cells |= {name: attribute["label"], f"{name}_probability": attribute["probability"]}
        cells |= {f"error_{part}": text for part, text in record.get("error", {}).items()}
        cells |= {name: json.dumps(record[name]) for name in (*NESTED_FIELDS, *SCREEN_FIELDS) if name in record}
        return _csv_line(self._inert(cells.get(column, "")) for column in self._columns)

    def read(self, lines: Iterator[str]) -> Iterator[Record]:
        """Takes the header at once. Yields plain fields, heatmap, rules and error, and raises as `JsonLines` does."""
        header = next(lines, "")
        if not header.endswith("\n") and self.header.startswith(header):
            raise CutOffError
        if (columns := _headings(header)) not in (self._columns, self._released_columns):
            raise ValueError(self._why_other(columns, header + "".join(itertools.islice(lines, _TITLE_LINES))))
        return self._records(columns, lines)

    def migrated(self, lines: Iterator[str]) -> Iterator[str] | None:
        """A sound file of an earlier release, rewritten so that today's records can join it. None if they can now."""
        if _headings(next(lines)) == self._columns:
            return None
        rows = (row + [""] * len(ADDED_FIELDS) for row in filter(_is_filled, csv.reader(lines)))
        return itertools.chain([self.header], map(_csv_line, rows))

    def _records(self, columns: list[str], lines: Iterator[str]) -> Iterator[Record]:
        line = ""
        rows = csv.reader((line := each for each in lines), strict=True)
        try:
            for row in filter(_is_filled, rows):
                record: Record = {
                    name: cell.removeprefix("'") for name, cell in zip(columns, row, strict=False) if cell
                }
                if len(row) != len(columns) or ("scored_with" in record and "frame_number" not in record):
                    raise csv.Error(f"its cells do not match the header's {len(columns)}")
                yield self._restored(record)
        except csv.Error as error:
            # A quoted cell may hold line ends, so a cut can also fall just after one.
            if not line.endswith("\n") or str(error) == "unexpected end of data":
                raise CutOffError from None
            raise ValueError(f"{self._RESAVED} (line {rows.line_num + 1}: {error})") from error

    def _restored(self, record: Record) -> Record:
        if "error_code" in record:
            return record | {"error": {"code": record["error_code"], "message": record.get("error_message", "")}}
        if not record.keys() >= {"file", "model", "first_frame_only"}:
            raise ValueError(f"{self._RESAVED}, with a row that is no result")
        # Spreadsheets spell truth their own way. Under a changed name or id, an ad would end up with two rows.
        if (flag := record["first_frame_only"]) not in ("True", "False"):
            if record.get("id", "")[:1].isdigit():
                raise ValueError(f"{self._RESAVED}, and may have changed ids such as {record['id']!r}")
            if re.search("[\\udc80-\\udcff]", record["file"] + record.get("id", "")):
                raise ValueError(f"{self._RESAVED}, and not as UTF-8")
        return record | {"first_frame_only": flag.lower() != "false"}

    def _why_other(self, columns: list[str], first_lines: str) -> str:
        if not re.search("input.?hash", first_lines.replace("\0", ""), re.IGNORECASE):
            return FOREIGN
        theirs = _csv_columns([name.removesuffix("_low") for name in columns if name.endswith("_low")])
        if columns in (theirs, [*theirs, *ADDED_FIELDS]):
            return "its columns are for a model with other fitted scores"
        return f"{self._RESAVED}, with other columns, separators or encoding, or with a title"

    def _inert(self, cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(self._ACTIVE) else cell


def _csv_columns(fitted: Sequence[str]) -> list[str]:
    """As in 0.1.0."""
    return [
        *PLAIN_FIELDS,
        *SCORE_RANGES,
        *(f"{name}{part}" for name in fitted for part in ("", "_low", "_high")),
        *(f"{name}_percentile" for name in SCORE_RANGES),
        *(f"{name}{part}" for name in ATTRIBUTE_LABELS for part in ("", "_probability")),
        *NESTED_FIELDS,
        *LAST_FIELDS,
    ]


def _headings(header: str) -> list[str]:
    return [heading.strip('"') for heading in header.rstrip("\r\n").split(",")]


def _is_filled(row: list[str]) -> bool:
    return any(map(str.strip, row))


def _csv_line(cells: Iterable[Any]) -> str:
    csv.writer(text := io.StringIO()).writerow(cells)
    return text.getvalue()


class Table:
    _HEADINGS = ("capture", "brand", "memory", "intent", "aesthetic", "advertising")

    def __init__(self, fitted: Sequence[str]) -> None:
        self._headings = dict(zip(SCORE_RANGES, self._HEADINGS, strict=True)) | {name: name.rjust(8) for name in fitted}
        self.header = "  ".join([*self._headings.values(), f"{'type':<11}", "file\n"])

    def line(self, record: Record) -> str:
        if "error" in record:
            text = (
                f"{record['error']['code']:<{self.header.index('file')}}{record['file']}: {record['error']['message']}"
            )
        else:
            scores = (
                score_text(name, record["scores"].get(name)).rjust(len(heading))
                for name, heading in self._headings.items()
            )
            text = "  ".join(
                [*scores, f"{record['attributes']['ad_type']['label']:<11}", record["file"], *_remarks(record)]
            )
        return terminal_lines(text, *(f"    {advice['message']}" for advice in record.get("advice", ())))


def score_text(name: str, score: float | None) -> str:
    """A fitted score may be of any size."""
    return "-" if score is None else f"{score:.2f}" if name in SCORE_RANGES or abs(score) >= 1 else f"{score:.3g}"


def print_text(text: str) -> None:
    try:
        with write_errors_naming(Path("standard output")):
            sys.stdout.buffer.write(os.fsencode(text))  # A file's name comes out as the bytes that it has on disk.
            sys.stdout.flush()
    except WriteError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python would try again at exit.
        raise


def _remarks(record: Record) -> Iterator[str]:
    if record["first_frame_only"]:
        yield f"(frame {record['frame_number']})"
    if defects := dict.fromkeys(defect["code"].replace("_", " ") for defect in record.get("defects", ())):
        yield f"({', '.join(defects)})"
    if not record.get("brief", {}).get("met", True):
        yield "(does not meet the brief)"
    if failed := [name for name, rule in record.get("rules", {}).items() if rule["passed"] is False]:
        yield f"(fails {', '.join(failed)})"
    if fit := record.get("placement"):
        hidden = sorted({record["elements"][index]["kind"] for index in fit["hidden_elements"]})
        faults = {
            "wrong size": not fit["size_ok"],
            "too heavy": not fit["weight_ok"],
            f"hides {'+'.join(hidden)}": hidden,
        }
        yield f"({fit['name']}: {', '.join(fault for fault, found in faults.items() if found) or 'fits'})"


type Format = Table | JsonLines | Csv
# Each is made with the names of the model's fitted scores.
FILE_FORMATS: dict[str, Callable[[Sequence[str]], JsonLines | Csv]] = {"jsonl": lambda _: JsonLines(), "csv": Csv}
FORMATS: dict[str, Callable[[Sequence[str]], Format]] = {"table": Table, **FILE_FORMATS}
