"""The typed result, which is the same in process and from a server."""

import json
import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adsight.ads import Ad, input_hash
from adsight.ensemble import Tensors
from adsight.errors import ErrorCode, ScoringError
from adsight.explain.explanation import Explanation
from adsight.images.geometry import Box, as_box
from adsight.images.pixels import Pixels
from adsight.placements import hidden_shares
from adsight.vocabulary import ATTRIBUTE_LABELS, KINDS, SCORE_RANGES

DECIMALS = 4


@dataclass(frozen=True)
class Scores:
    """A score is NaN in a bundle that was trained without labels for it."""

    attention_capture: float
    brand_attention: float
    memory: float
    conversion_intent: float
    aesthetic: float
    advertising: float


@dataclass(frozen=True)
class Prediction:
    """A score that was fitted to the user's own outcomes."""

    value: float
    low: float
    high: float
    """Nine in ten held-out outcomes lay between `low` and `high`."""


@dataclass(frozen=True)
class Attribute:
    label: str
    probability: float


@dataclass(frozen=True)
class Element:
    kind: str
    box: Box
    confidence: float
    attention: float
    """The element's share of predicted gaze."""


@dataclass(frozen=True)
class PlacementFit:
    name: str
    size_ok: bool
    weight_ok: bool | None
    """None for pixels, which have no file to weigh."""
    safe_area: Box
    """What is neither cropped away nor covered by the platform's controls."""
    hidden_elements: tuple[int, ...]
    """Indices of the elements that lie too far outside the safe area."""


@dataclass(frozen=True)
class Result:
    file: str | None
    """None for an image that was given in memory or as an open file. A URL is without its secrets."""
    id: str | None
    model: str
    input_hash: str
    """Changes when the bytes or pixels, the caller's boxes, the placement or the options of an explanation do."""
    width: int
    height: int
    first_frame_only: bool
    """The file is an animation or has several pages, and only one was scored."""
    frame_number: int
    """Which one, from 1: the frame that is shown longest, or the first page."""
    scored_with: str
    """The precision, then a hash of the placement's rules if there is a placement."""
    scores: Scores
    percentiles: Scores
    """For each score, the percentage of real ads that score lower."""
    fitted: dict[str, Prediction]
    attributes: dict[str, Attribute]
    elements: tuple[Element, ...]
    placement: PlacementFit | None
    explanation: Explanation | None = None
    """If asked for."""
    heatmap: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)
    """If asked for: gaze density, rows by columns, on a square grid stretched over the image. It sums to 1."""
    embedding: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def from_tensors(cls, ad: Ad, inputs: Tensors, outputs: Tensors) -> "Result":
        row = {name: tensor[0] for name, tensor in outputs.items()}
        width, height = row["size"].tolist()
        scores = {name: _number(row[name]) for name in SCORE_RANGES}
        # Adding 0 times a score keeps the percentile of a missing one missing.
        percentiles = [
            round(place + 0 * score, 1)
            for place, score in zip(row["percentiles"].tolist(), scores.values(), strict=True)
        ]
        elements = _elements(row)
        explanation = Explanation.decoded(row["explanation"].item()) if "explanation" in row else None
        explanation = explanation and explanation.for_style(
            ATTRIBUTE_LABELS["visual_style"][row["visual_style"].argmax()]
        )
        if explanation and json.loads(inputs["explain_options"].item())["saliency"] != "network":
            gazes = zip(elements, explanation.element_gaze, strict=True)
            elements = [replace(element, attention=gaze.attention) for element, gaze in gazes]
        fit = _placement_fit(ad.placement, row, elements) if ad.placement else None
        if fit and isinstance(inputs["image"].item(), Pixels):
            # A server has weighed the file in which they travelled.
            fit = replace(fit, weight_ok=None)
            if explanation:
                advice = tuple(each for each in explanation.advice if each.code != "heavy_file")
                explanation = replace(explanation, advice=advice)
        return cls(
            file=ad.file,
            id=ad.id,
            model=row["model"].item().decode(),
            input_hash=input_hash(inputs),
            width=width,
            height=height,
            first_frame_only=row["first_frame_only"].item(),
            frame_number=row["frame_number"].item(),
            scored_with=row["scored_with"].item().decode(),
            scores=Scores(**scores),
            percentiles=Scores(*percentiles),
            fitted={
                name.decode(): Prediction(*map(significant, values.tolist()))
                for name, values in zip(row["fitted_names"], row["fitted_scores"], strict=True)
                if name
            },
            attributes={
                name: Attribute(labels[row[name].argmax()], _number(row[name].max()))
                for name, labels in ATTRIBUTE_LABELS.items()
            },
            elements=tuple(elements),
            placement=fit,
            explanation=explanation,
            heatmap=row.get("scanpath_heatmap", row.get("heatmap")),
            embedding=row.get("embedding"),
        )

    @property
    def all_scores(self) -> dict[str, float]:
        """The built-in scores, then the fitted ones."""
        return vars(self.scores) | {name: prediction.value for name, prediction in self.fitted.items()}

    def to_dict(self) -> dict[str, Any]:
        """The JSON record that `adsight score` prints."""
        record = {
            **_names(self),
            "model": self.model,
            "input_hash": self.input_hash,
            "width": self.width,
            "height": self.height,
            "first_frame_only": self.first_frame_only,
            "frame_number": self.frame_number,
            "scored_with": self.scored_with,
            "scores": _with_nulls(self.all_scores),
            "percentiles": _with_nulls(vars(self.percentiles)),
            "attributes": {name: asdict(attribute) for name, attribute in self.attributes.items()},
            "elements": [{**vars(element), "box": list(element.box)} for element in self.elements],
        }
        if self.fitted:
            record["intervals"] = {name: [each.low, each.high] for name, each in self.fitted.items()}
        if fit := self.placement:
            record["placement"] = {
                **vars(fit),
                "safe_area": [*fit.safe_area],
                "hidden_elements": [*fit.hidden_elements],
            }
        if self.explanation:
            for element, gaze in zip(record["elements"], self.explanation.element_gaze, strict=True):
                element.update(vars(gaze), attention=element["attention"])
            record |= self.explanation.to_dict()
        return record


@dataclass(frozen=True)
class Failure:
    """Stands in for the result of an ad that could not be scored."""

    file: str | None
    id: str | None
    code: ErrorCode
    message: str

    @classmethod
    def of(cls, ad: Ad, error: ScoringError) -> "Failure":
        return cls(ad.file, ad.id, error.code, error.message)

    def to_dict(self) -> dict[str, Any]:
        return {**_names(self), "error": {"code": self.code.value, "message": self.message}}


def _with_nulls(scores: dict[str, float]) -> dict[str, float | None]:
    return {name: None if math.isnan(value) else value for name, value in scores.items()}


def _names(outcome: Result | Failure) -> dict[str, Any]:
    return {"file": outcome.file} if outcome.id is None else {"file": outcome.file, "id": outcome.id}


def _elements(row: Tensors) -> list[Element]:
    """Column by column: one at a time, they would hold Python's lock longer than a GPU takes to score the ad."""
    count = row["element_count"].item()
    kinds = (KINDS[kind] for kind in row["element_kinds"][:count].tolist())
    boxes = row["element_boxes"][:count].round().astype(int).tolist()
    shares = np.array([row["element_confidences"][:count], row["element_attention"][:count]], float).round(DECIMALS)
    return [*map(Element, kinds, map(tuple, boxes), *shares.tolist())]


def _placement_fit(name: str, row: Tensors, elements: list[Element]) -> PlacementFit:
    safe_area = as_box(row["safe_area"])
    hidden = tuple(hidden_shares(elements, safe_area))
    return PlacementFit(name, row["size_ok"].item(), row["weight_ok"].item(), safe_area, hidden)


def significant(value: float) -> float:
    """Five digits, wherever the decimal point is."""
    return float(f"{value:.5g}")


def _number(value: Any) -> float:
    return round(value.item(), DECIMALS)


def expect_result(outcome: Result | Failure) -> Result:
    if isinstance(outcome, Failure):
        raise ScoringError(outcome.code, outcome.message)
    return outcome
