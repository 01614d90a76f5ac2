"""Reads a manifest, or a data folder that holds one (docs/training.md describes both)."""

import codecs
import csv
import difflib
import hashlib
import json
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adsight.errors import AdsightError
from adsight.vocabulary import (
    ATTRIBUTE_LABELS,
    DEFECTS,
    KINDS,
    LEARNT_SCORES,
    RATINGS,
    RULES,
    SCORE_RANGES,
    SOCIAL_WEIGHTS,
)
from adsight_training.data.boxes import Boxes
from adsight_training.data.examples import UNKNOWN, Example, Split
from adsight_training.data.gaze_offset import with_gaze_raised

LIKING_RANGE = (1, 7)
# By source: how far below its targets a tracker reported gaze, as a share of the height.
GAZE_OFFSETS = {"saleci": 0.02}
_KEYS = {
    *("file", "split", "group", "source", "industry", "is_ad", "human", "model_labelled"),
    *(
        *LEARNT_SCORES,
        "liking",
        "liking_forecast",
        *ATTRIBUTE_LABELS,
        "failed_rules",
        "rationales",
        "elements",
        "text_boxes",
    ),
    *("usable", "defects", "headline"),
    *("gaze_map", "fixations", "scanpaths"),
}


def load_examples(data: Path) -> list[Example]:
    if not data.is_dir():
        return [*_read_manifest(data)]
    ads, photos, scanpaths = _label_files(data)
    return [
        *_read_manifest(ads),
        *(_read_memorability(photos) if photos.exists() else ()),
        *(_read_manifest(scanpaths, source="scanpaths", is_ad=False) if scanpaths.exists() else ()),
    ]


def data_digest(data: Path, examples: Iterable[Example]) -> str:
    """Changes with any label, and with any pixel of `examples`. Where the files lie does not matter."""
    labels = _label_files(data) if data.is_dir() else [data]
    pictures = [path for example in examples for path in (example.path, example.gaze_map) if path]
    digest = hashlib.sha256()
    for path in filter(Path.exists, (*labels, *pictures, *product_pictures(data))):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


def _label_files(folder: Path) -> list[Path]:
    """Of the ads, which may have either of two names; the memorability photos; and the scanpath photos."""
    names = [folder / "ads/manifest.jsonl", folder / "ads/ads.jsonl"]
    ads = next(filter(Path.exists, names), names[0])
    return [ads, folder / "memorability/memorability.csv", folder / "scanpaths/scanpaths.jsonl"]


def product_pictures(data: Path) -> list[Path]:
    return sorted((data / "parts/products").glob("*.webp"))


def _read_manifest(path: Path, **defaults: Any) -> Iterator[Example]:
    if not path.is_file():
        raise AdsightError(f"{path} is missing; docs/training.md describes the manifest")
    lines_by_file: dict[Path, int] = {}
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if not line.removeprefix(codecs.BOM_UTF8).strip():
            continue
        try:
            example = _example({**defaults, **json.loads(line.decode("utf-8-sig"))}, path.parent)
        except KeyError as error:
            raise AdsightError(f"{path}, line {number}: {error} is missing") from error
        except (TypeError, ValueError, AttributeError) as error:
            raise AdsightError(f"{path}, line {number}: {error}") from error
        # Twice in a manifest could mean once in train and once in val.
        if (first := lines_by_file.setdefault(example.path.resolve(), number)) != number:
            raise AdsightError(f"{path}, line {number}: {example.path.name} is also on line {first}")
        yield example


def _example(row: dict[str, Any], folder: Path) -> Example:
    """Labels stand in the row itself, or in a group that says who made them. A null label is no label."""
    merged = row | (row.get("model_labelled") or {}) | (row.get("human") or {})
    labels = {name: value for name, value in merged.items() if value is not None}
    # Other keys are the user's own, but a misspelt label that was passed over would train the wrong model.
    for key in labels.keys() - _KEYS:
        for meant in difflib.get_close_matches(key.lower(), _KEYS, 1, cutoff=0.85):
            raise ValueError(f"{key!r} is not a label; did you mean {meant}?")
    boxes = _boxes(labels["elements"]) if "elements" in labels else None
    attributes = {
        name: _one_of(known, labels[name], name) for name, known in ATTRIBUTE_LABELS.items() if name in labels
    }
    if boxes:
        attributes.setdefault("social_type", next((kind for kind in SOCIAL_WEIGHTS if boxes.are(kind).any()), "none"))
    scanpaths = tuple(np.array(path, np.float32)[:, :2].clip(0, 1) for path in labels.get("scanpaths", ()))
    fixations = _fractions(labels["fixations"], 2, "fixations") if labels.get("fixations") else None
    group = str(labels.get("group", labels["file"]))
    example = Example(
        _file(folder, labels["file"]),
        str(labels.get("source", "manifest")),
        _split(labels.get("split", "train"), group),
        group=group,
        is_ad=_one_of((True, False), labels.get("is_ad", True), "is_ad"),
        industry=str(labels.get("industry", UNKNOWN)),
        scores=_scores(labels),
        liking_forecast=_as_intent(labels, "liking_forecast") if "liking_forecast" in labels else None,
        attributes=attributes,
        failed_rules=frozenset(_one_of(RULES, rule, "a failed rule") for rule in labels["failed_rules"])
        if "failed_rules" in labels
        else None,
        usable=_one_of((True, False), labels["usable"], "usable") if "usable" in labels else None,
        defects=frozenset(_one_of(DEFECTS, each, "a defect") for each in labels["defects"])
        if "defects" in labels
        else None,
        headline=str(labels.get("headline", "")),
        rationales=_rationales(labels.get("rationales", {})),
        boxes=boxes,
        gaze_map=_file(folder, labels["gaze_map"]) if "gaze_map" in labels else None,
        fixations=np.concatenate(scanpaths) if scanpaths else fixations,
        label_text_boxes=Boxes.all_of_kind("text", labels["text_boxes"]) if "text_boxes" in labels else None,
        scanpaths=scanpaths,
    )
    return with_gaze_raised(example, GAZE_OFFSETS[example.source]) if example.source in GAZE_OFFSETS else example


def _scores(labels: dict[str, Any]) -> dict[str, float]:
    scores = {name: _within(SCORE_RANGES[name], labels[name], name) for name in LEARNT_SCORES if name in labels}
    if "liking" in labels:
        scores.setdefault("conversion_intent", _as_intent(labels, "liking"))
    return scores


def _as_intent(labels: dict[str, Any], name: str) -> float:
    liking = _within(LIKING_RANGE, labels[name], name)
    return float(np.interp(liking, LIKING_RANGE, SCORE_RANGES["conversion_intent"]))


def _rationales(texts: dict[str, str | None]) -> dict[str, str]:
    return {
        _one_of((*RULES, *RATINGS), name, "a rationale's key"): text.strip() for name, text in texts.items() if text
    }


def _boxes(elements: list[dict[str, Any]]) -> Boxes:
    xyxy = _fractions([element["box"] for element in elements], 4, "boxes")
    if (xyxy[:, 2:] <= xyxy[:, :2]).any():
        raise ValueError("a box must be x1, y1, x2, y2, with x2 past x1 and y2 past y1")
    return Boxes.of(xyxy, [KINDS.index(_one_of(KINDS, element["kind"], "kind")) for element in elements])


def _fractions(rows: list[list[float]], width: int, name: str) -> NDArray[np.float32]:
    values = np.array(rows, np.float32).reshape(len(rows), width)
    if not ((values >= 0) & (values <= 1)).all():
        raise ValueError(f"{name} must be in fractions of the image's width and height, from 0 to 1")
    return values


def _within(bounds: tuple[float, float], value: Any, name: str) -> float:
    if not bounds[0] <= float(value) <= bounds[1]:
        raise ValueError(f"{name} must be from {bounds[0]:g} to {bounds[1]:g}, not {value}")
    return float(value)


def _one_of(known: Collection[Any], value: Any, name: str) -> Any:
    if value not in known:
        raise ValueError(f"{name} must be one of {', '.join(map(str, known))}, not {value!r}")
    return value


def _file(folder: Path, name: str) -> Path:
    path = folder / name.replace("\\", "/")
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _split(declared: str, group: str) -> Split:
    """A fixed tenth of `train` is held out to choose checkpoints and thresholds."""
    if _one_of(("train", "val"), declared, "split") == "val":
        return "val"
    return "holdout" if zlib.crc32(group.encode()) % 10 == 0 else "train"


def _read_memorability(path: Path) -> Iterator[Example]:
    for row in csv.DictReader(path.read_text("utf-8-sig").splitlines()):
        # Photos of one concept look alike and score alike, so they stay on one side of the split.
        split = _split(row["split"], row["concept"])
        scores = {"memory": SCORE_RANGES["memory"][1] * float(row["memorability"])}
        yield Example(path.parent / row["file"], "memorability", split, False, row["concept"], scores=scores)
