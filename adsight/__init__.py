"""Scores advertisement images: where people will look, and how well an ad captures, sticks and persuades."""

import os

from adsight.ads import Ad
from adsight.brief import Brief
from adsight.errors import AdsightError, ErrorCode, ScoringError
from adsight.explain.explanation import (
    Advice,
    BriefCheck,
    BriefFault,
    Defect,
    Explanation,
    Gaze,
    Region,
    Rule,
    TextLine,
)
from adsight.explain.options import Explain
from adsight.results import Attribute, Element, Failure, PlacementFit, Prediction, Result, Scores
from adsight.scorer import Scorer

# ONNX Runtime and the model hub's client read these when they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__all__ = [
    "Ad",
    "AdsightError",
    "Advice",
    "Attribute",
    "Brief",
    "BriefCheck",
    "BriefFault",
    "Defect",
    "Element",
    "ErrorCode",
    "Explain",
    "Explanation",
    "Failure",
    "Gaze",
    "PlacementFit",
    "Prediction",
    "Region",
    "Result",
    "Rule",
    "Scorer",
    "Scores",
    "ScoringError",
    "TextLine",
]
