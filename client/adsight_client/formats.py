"""A result record as a line of JSON, CSV or a table, and back again for the first two."""

import csv
import io
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

from adsight.system.command_line import terminal_lines
from adsight.vocabulary import ATTRIBUTE_LABELS, LAST_FIELDS, NESTED_FIELDS, PLAIN_FIELDS, SCORE_RANGES

Record: TypeAlias = dict[str, Any]


class CutOffError(Exception):
    """A file ends in the middle of its last record."""


class Format(Protocol):
    header: str

    def line(self, record: Record) -> str: ...


class FileFormat(Format, Protocol):
    opening: str
    """How every file of this format begins."""
    line_end: str

    def read(self, lines: Iterator[str]) -> Iterator[Record]:
        """Yields at least each record's names, model, input hash, heatmap, rules and error code.

        Raises `CutOffError` at a last record that is not whole, and ValueError at any other fault.
        """


class JsonLines:
    header = ""
    opening = '{"file": '
    line_end = "\n"

    def line(self, record: Record) -> str:
        return json.dumps(record) + "\n"

    def read(self, lines: Iterator[str]) -> Iterator[Record]:
        for line in filter(str.strip, lines):
            try:
                yield json.loads(line)
            except ValueError as error:
                raise error if line.endswith("\n") else CutOffError from None


class Csv:
    # A spreadsheet runs a cell that starts with one of these. The quote is among them so that escaping can be undone.
    _ACTIVE = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
    line_end = "\r\n"

    def __init__(self, fitted: Sequence[str]) -> None:
        self._columns = (
            *PLAIN_FIELDS,
            *SCORE_RANGES,
            *(f"{name}{part}" for name in fitted for part in ("", "_low", "_high")),
            *(f"{name}_percentile" for name in SCORE_RANGES),
            *(f"{name}{part}" for name in ATTRIBUTE_LABELS for part in ("", "_probability")),
            *NESTED_FIELDS,
            *LAST_FIELDS,
        )
        self.header = self.opening = ",".join(self._columns) + self.line_end

    def line(self, record: Record) -> str:
        cells = {**record, **record.get("scores", {})}
        cells |= {f"{name}_percentile": place for name, place in record.get("percentiles", {}).items()}
        for name, (low, high) in record.get("intervals", {}).items():
            cells |= {f"{name}_low": low, f"{name}_high": high}
        for name, attribute in record.get("attributes", {}).items():
            cells |= {name: attribute["label"], f"{name}_probability": attribute["probability"]}
        cells |= {f"error_{part}": text for part, text in record.get("error", {}).items()}
        cells |= {name: json.dumps(record[name]) for name in NESTED_FIELDS if name in record}
        csv.writer(text := io.StringIO()).writerow(self._inert(cells.get(column, "")) for column in self._columns)
        return text.getvalue()

    def read(self, lines: Iterator[str]) -> Iterator[Record]:
        next(lines, None)
        line = ""
        try:
            for row in filter(None, csv.reader((line := each for each in lines), strict=True)):
                record: Record = {
                    name: cell.removeprefix("'") for name, cell in zip(self._columns, row, strict=True) if cell
                }
                yield record | ({"error": {"code": record["error_code"]}} if "error_code" in record else {})
        except (ValueError, csv.Error) as error:
            # A quoted cell may hold line ends, so a cut can also fall just after one.
            if not line.endswith("\n") or str(error) == "unexpected end of data":
                raise CutOffError from None
            raise ValueError(error) from error

    def _inert(self, cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(self._ACTIVE) else cell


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
    sys.stdout.buffer.write(os.fsencode(text))  # A file's name comes out as the bytes that it has on disk.
    sys.stdout.flush()


def _remarks(record: Record) -> Iterator[str]:
    if record["first_frame_only"]:
        yield f"(frame {record['frame_number']})"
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


# Each is made with the names of the model's fitted scores.
FILE_FORMATS: dict[str, Callable[[Sequence[str]], FileFormat]] = {"jsonl": lambda _: JsonLines(), "csv": Csv}
FORMATS: dict[str, Callable[[Sequence[str]], Format]] = {"table": Table, **FILE_FORMATS}
