"""The one schema: the JSON record, typed. It is the same for every model and option; what a row lacks is null."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from adsight.vocabulary import ATTRIBUTE_LABELS, RULE_STAGES, RULES, SCORE_RANGES
from adsight_client.formats import Record

_TEXT, _NUMBER, _WHOLE, _FLAG = pa.string(), pa.float64(), pa.int32(), pa.bool_()
_BOX = pa.list_(_WHOLE)


def _struct(**fields: pa.DataType) -> pa.DataType:
    return pa.struct(fields)


def _each(names: Any, kind: pa.DataType) -> pa.DataType:
    return pa.struct(dict.fromkeys(names, kind))


def _list(**fields: pa.DataType) -> pa.DataType:
    return pa.list_(pa.struct(fields))


_GAZE = {"attention": _NUMBER, "relative_attention": _NUMBER, "first_fixation": _WHOLE, "fixations": _WHOLE}
_RULE = _struct(
    passed=_FLAG, status=_TEXT, stage=_TEXT, probability=_NUMBER, threshold=_NUMBER, gates=_FLAG, evidence=_TEXT
)
SCHEMA = pa.schema(
    {
        "file": _TEXT,
        "id": _TEXT,
        "model": _TEXT,
        "input_hash": _TEXT,
        "width": _WHOLE,
        "height": _WHOLE,
        "first_frame_only": _FLAG,
        "frame_number": _WHOLE,
        "scored_with": _TEXT,
        "scores": _each(SCORE_RANGES, _NUMBER),
        "percentiles": _each(SCORE_RANGES, _NUMBER),
        "fitted": pa.map_(_TEXT, _struct(value=_NUMBER, low=_NUMBER, high=_NUMBER)),
        "attributes": _each(ATTRIBUTE_LABELS, _struct(label=_TEXT, probability=_NUMBER)),
        "elements": _list(kind=_TEXT, box=_BOX, confidence=_NUMBER, **_GAZE),
        "placement": _struct(
            name=_TEXT, size_ok=_FLAG, weight_ok=_FLAG, safe_area=_BOX, hidden_elements=pa.list_(_WHOLE)
        ),
        "scanpath": pa.list_(pa.list_(_WHOLE)),
        "regions": pa.map_(_TEXT, _struct(box=_BOX, **_GAZE)),
        "salient_overlap": _each(("product", "logo"), _FLAG),
        "stages": _each(RULE_STAGES, _FLAG),
        "rules": _each(RULES, _RULE),
        "advice": _list(code=_TEXT, box=_BOX, measure=_TEXT, value=_NUMBER, target=_NUMBER, message=_TEXT),
        "text": _list(text=_TEXT, box=_BOX, confidence=_NUMBER),
        "defects": _list(code=_TEXT, probability=_NUMBER, box=_BOX, message=_TEXT, gates=_FLAG),
        "defect_probabilities": pa.map_(_TEXT, _NUMBER),
        "brief": _struct(met=_FLAG, faults=_list(code=_TEXT, expected=_TEXT, found=_TEXT, box=_BOX, message=_TEXT)),
        "heatmap": _TEXT,
        "error": _struct(code=_TEXT, message=_TEXT),
    }
)


def as_table(records: Sequence[Record]) -> pa.Table:
    rows = [*map(_row, records)]
    try:
        return pa.Table.from_pylist(rows, SCHEMA)
    except UnicodeEncodeError:  # Parquet's text is UTF-8, which a file's name need not be.
        return pa.Table.from_pylist(_escaped(rows), SCHEMA)


def _row(record: Record) -> Record:
    if "error" in record:
        return record
    intervals = record.get("intervals", {}).items()
    fitted = {name: {"value": record["scores"][name], "low": low, "high": high} for name, (low, high) in intervals}
    # Each rule has evidence of its own shape.
    rules = {name: rule | {"evidence": json.dumps(rule["evidence"])} for name, rule in record.get("rules", {}).items()}
    return record | {"fitted": fitted, "rules": rules or None}


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {_escaped(name): _escaped(each) for name, each in value.items()}
    if isinstance(value, list):
        return [*map(_escaped, value)]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
