"""The OpenAPI description. Whatever has a dataclass is described from it."""

import dataclasses
import types
import typing
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from adsight import Advice, Attribute, BriefCheck, Defect, Element, ErrorCode, Gaze, PlacementFit, Rule, TextLine
from adsight.explain.options import SALIENCY_SOURCES
from adsight.images.geometry import Box
from adsight.ranking import HURDLES
from adsight.vocabulary import KINDS, RULES
from adsight_client.web.errors import STATUSES
from adsight_client.web.fields import RANK_FIELDS, SCORE_FIELDS
from adsight_client.web.upload import MAX_ADS

type Schema = dict[str, Any]

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", types.NoneType: "null"}
_FILE = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}


def describe_api(placements: Sequence[str]) -> Schema:
    fields = _fields(placements)
    several = {"image": _list(_FILE) | {"minItems": 1, "maxItems": MAX_ADS}, "id": _list(_of(str))}
    score = _call("score", "Score one ad", {name: fields[name] for name in SCORE_FIELDS} | {"image": _FILE})
    score["parameters"] = [
        {"name": name, "in": "query", "schema": fields[name]}
        for name in SCORE_FIELDS
        if name != "logo" and fields[name]["type"] in ("string", "boolean")
    ]
    score["requestBody"]["content"]["application/octet-stream"] = {"schema": _FILE}
    ranked = {name: fields[name] for name in RANK_FIELDS} | several
    rank = _call("rank", "Screen ads, and list them best first", ranked)
    report = _call("report", "The page that `adsight report` writes", ranked)
    health = {"operationId": "health", "summary": "Whether ads can be scored"}
    page = {"description": "The report", "content": {"text/html": {"schema": _of(str)}}}
    errors = {str(status.value): _json(code, _ref("Failure")) for code, status in STATUSES.items()}
    errors["403"] = _json("Another host's name, or another site's page", _ref("Failure"))
    return {
        "openapi": "3.1.0",
        "info": {"title": "adsight", "version": version("adsight"), "description": "Scores advertisement images."},
        "paths": {
            path: {method: operation | {"responses": {"200": answer, **errors}}}
            for path, method, operation, answer in (
                ("/v1/score", "post", score, _json("The record of `adsight score`", _ref("Result"))),
                ("/v1/rank", "post", rank, _json("The records of `adsight rank`", _list(_ref("Standing")))),
                ("/v1/report", "post", report, page),
                ("/health", "get", health, _json("Ready", _object({"status": {"const": "ready"}}))),
            )
        },
        "components": {"schemas": _records()},
    }


def _fields(placements: Sequence[str]) -> dict[str, Schema]:
    box = _of(tuple[float, float, float, float]) | {"description": "x1, y1, x2, y2 in pixels or fractions"}
    phrases = _list(_of(str))
    brief = {
        "copy": phrases,
        "brand": _of(str),
        "logo": {"type": "string", "contentEncoding": "base64"},
        "require": _list(_one_of(KINDS)),
        "forbid": phrases,
        "languages": phrases,
    }
    return {
        "explain": _of(bool) | {"description": "Any option of an explanation implies it"},
        "by": _of(str) | {"description": "The score to rank by"},
        "id": _of(str) | {"description": "Repeated in the result"},
        "placement": _one_of(placements),
        "boxes": _list(_object({"kind": _one_of(KINDS), "box": box})),
        "regions": _map(box),
        "brief": _object({}, brief) | {"additionalProperties": False},
        "logo": _FILE | {"description": "Stands in for the brief's"},
        "ocr": _of(bool) | {"description": "Whether an explanation reads the text, as it does by default"},
        "saliency": _one_of(SALIENCY_SOURCES),
        "thresholds": _map(_of(float) | {"minimum": 0, "maximum": 1}) | {"propertyNames": _one_of(RULES)},
    }


def _records() -> dict[str, Schema]:
    names, gaze = {"file": _of(str | None)}, _of(Gaze)["properties"]
    always = {
        **dict.fromkeys(("model", "input_hash", "scored_with"), _of(str)),
        **dict.fromkeys(("width", "height", "frame_number"), _of(int)),
        **dict.fromkeys(("scores", "percentiles"), _of(dict[str, float | None])),
        "first_frame_only": _of(bool),
        "attributes": _of(dict[str, Attribute]),
        "elements": _list(_object(_of(Element)["properties"], gaze)),
    }
    if_asked = {
        "id": _of(str),
        "intervals": _of(dict[str, tuple[float, float]]),
        "placement": _of(PlacementFit),
        "scanpath": _of(tuple[tuple[int, int], ...]),
        "regions": _map(_object({"box": _of(Box), **gaze})),
        "salient_overlap": _of(dict[str, bool | None]),
        "stages": _of(dict[str, bool]),
        "rules": _map(_object({**_of(Rule)["properties"], "status": _of(str), "stage": _of(str)})),
        "advice": _list(_of(Advice)),
        "text": _list(_of(TextLine)),
        "defects": _list(_of(Defect)),
        "defect_probabilities": _of(dict[str, float]),
        "brief": _of(BriefCheck),
    }
    standing = {
        "rank": _of(int | None),
        "tied": _of(bool),
        "score": _of(float | None),
        "passed": _of(bool),
        "fell_at": {"enum": [*HURDLES, None]},
        "faults": _list(_of(str)),
    }
    repeat = {"duplicate_of": _of(int | None) | {"description": "The place, from 1, of an ad that it nearly repeats"}}
    error = _object({"code": _one_of([*ErrorCode]), "message": _of(str)})
    return {
        "Result": _object(names | always, if_asked),
        "Failure": _object(names | {"error": error}, {"id": _of(str)}),
        "Standing": {"allOf": [_object(standing, repeat), {"oneOf": [_ref("Result"), _ref("Failure")]}]},
    }


def _call(name: str, summary: str, fields: dict[str, Schema]) -> Schema:
    form = {
        "schema": _object({}, fields) | {"required": ["image"], "additionalProperties": False},
        "encoding": {name: {"contentType": "application/json"} for name in ("boxes", "regions", "brief", "thresholds")},
    }
    body = {"required": True, "content": {"multipart/form-data": form}}
    return {"operationId": name, "summary": summary, "requestBody": body}


def _of(kind: Any) -> Schema:
    if isinstance(kind, typing.TypeAliasType):
        return _of(kind.__value__)
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        return _object({name: _of(each) for name, each in typing.get_type_hints(kind).items()})
    if origin is types.UnionType:
        return {"anyOf": [*map(_of, parts)]}
    if origin is tuple:
        return _list(_of(parts[0])) | ({} if ... in parts else {"minItems": len(parts), "maxItems": len(parts)})
    if origin is dict:
        return _map(_of(parts[1]))
    return {} if kind is Any else {"type": _TYPES[kind]}


def _object(required: dict[str, Schema], optional: dict[str, Schema] | None = None) -> Schema:
    return {"type": "object", "properties": required | (optional or {}), "required": [*required]}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _map(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def _one_of(names: Sequence[str]) -> Schema:
    return {"type": "string", "enum": [*names]}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
