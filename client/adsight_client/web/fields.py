"""What a request's fields ask for."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from adsight import Ad, Brief, Explain
from adsight_client.web.errors import invalid
from adsight_client.web.upload import Upload

_COMMON_FIELDS = ("id", "placement", "boxes", "regions", "brief", "logo", "ocr", "saliency", "thresholds")
SCORE_FIELDS, RANK_FIELDS = ("explain", *_COMMON_FIELDS), ("by", *_COMMON_FIELDS)
_BOOLEANS = {"": True, "true": True, "1": True, "false": False, "0": False}
_JSON_EXAMPLES = {
    "boxes": [{"kind": "logo", "box": [40, 32, 260, 120]}],
    "regions": {"headline": [0, 0.3, 1, 0.5]},
    "thresholds": {"image_fidelity": 0.8},
    "brief": {"brand": "Sunpress"},
}


@dataclass(frozen=True)
class Job:
    ads: list[Ad]
    """They differ only in their files and ids."""
    files: list[bytes]
    names: list[str | None]
    explain: Explain | None
    by: str | None


def read_job(upload: Upload, known_fields: Collection[str]) -> Job:
    fields = _Fields(upload, known_fields)
    if not upload.images:
        raise invalid("the form has no image")
    names, files = [name for name, _ in upload.images], [file for _, file in upload.images]
    try:
        boxes = [(element["kind"], element["box"]) for element in fields.json("boxes") or []]
    except (KeyError, TypeError):
        raise _malformed("boxes") from None
    placement = fields.text("placement")
    ads = [Ad(file, boxes, ad_id, placement) for file, ad_id in zip(files, _ids(fields.ids, names), strict=True)]
    return Job(ads, files, names, _explain(fields, is_ranked="by" in known_fields), fields.text("by"))


class _Fields:
    def __init__(self, upload: Upload, known: Collection[str]) -> None:
        self.ids = [value.decode(errors="replace") for name, value in upload.fields if name == "id"]
        self.values: dict[str, bytes] = {}
        for name, value in upload.fields:
            # A misspelt "brief" that was passed over would let every ad pass.
            if name not in known:
                raise invalid(f"unknown field {name[:40]!r}; besides a form's image, there are {', '.join(known)}")
            if name in self.values and name != "id":
                raise invalid(f"{name} is given twice")
            self.values[name] = value

    def text(self, name: str) -> str | None:
        return self.values.get(name, b"").decode(errors="replace").strip() or None

    def boolean(self, name: str) -> bool | None:
        try:
            return _BOOLEANS[(self.text(name) or "").lower()] if name in self.values else None
        except KeyError:
            raise invalid(f"{name} must be true or false") from None

    def json(self, name: str) -> Any:
        try:
            value = json.loads(self.values.get(name, b"null"))
        except UnicodeDecodeError:
            raise invalid(f"save the {name} as UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise _malformed(
                name, f" ({error}); curl sends a file with -F {name}=@FILE, and text with --form-string"
            ) from None
        if not isinstance(value, type(_JSON_EXAMPLES[name]) | None):
            raise _malformed(name)
        return value


def _ids(given: list[str], names: list[str | None]) -> list[str] | list[None]:
    """A ranking is in another order, so ads whose names do not tell them apart are numbered."""
    if given and len(given) != len(names):
        raise invalid(f"give one id for each image, or none; there are {len(given)} for {len(names)}")
    if given or len(set(names)) < len(names):
        return given or [str(number) for number in range(1, len(names) + 1)]
    return [None] * len(names)


def _explain(fields: _Fields, is_ranked: bool) -> Explain | None:
    """As on the command line, any option of an explanation asks for one."""
    saliency, ocr, brief = fields.text("saliency"), fields.boolean("ocr"), _brief(fields)
    thresholds, regions = fields.json("thresholds") or {}, fields.json("regions") or {}
    if not any((fields.boolean("explain"), is_ranked, saliency, ocr, brief, thresholds, regions)):
        return None
    if not all(isinstance(each, int | float) for each in thresholds.values()):
        raise _malformed("thresholds")
    try:
        return Explain(saliency or Explain.saliency, ocr is not False, thresholds, regions, brief)
    except (KeyError, TypeError):
        raise _malformed("regions") from None


def _brief(fields: _Fields) -> Brief | None:
    """A logo that comes as a file stands in for the one that a saved brief names."""
    keys = fields.json("brief")
    if "logo" not in fields.values:
        if isinstance(logo := (keys or {}).get("logo"), str) and "." in logo:  # Base64 has no dot.
            raise invalid(
                f"the brief names the logo {logo[:80]!r}; add that file as the logo, since a server opens none"
            )
        return None if keys is None else Brief.from_request(keys)
    if not fields.values["logo"]:
        raise invalid("the logo's file is empty")
    return replace(Brief.from_request({**(keys or {}), "logo": None}), logo=fields.values["logo"])


def _malformed(name: str, detail: str = "") -> Exception:
    return invalid(f"{name} must be JSON such as {json.dumps(_JSON_EXAMPLES[name])}{detail}")
