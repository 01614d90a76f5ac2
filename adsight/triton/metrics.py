"""What adsight adds to Triton's Prometheus metrics: batch sizes, errors by code and score distributions."""

import math

import numpy as np
import triton_python_backend_utils as backend

from adsight.ensemble import Step
from adsight.errors import ErrorCode
from adsight.steps.base import Outcome
from adsight.vocabulary import SCORE_RANGES

SCORE_BUCKETS = 20
STEP_ERRORS = (
    ErrorCode.DEADLINE_EXCEEDED,
    ErrorCode.UNREADABLE_IMAGE,
    ErrorCode.IMAGE_TOO_LARGE,
    ErrorCode.INVALID_REQUEST,
    ErrorCode.INTERNAL,
)


class StepMetrics:
    def __init__(self, step: Step, model_id: str) -> None:
        family = backend.MetricFamily
        batches = family("adsight_batch_size", "Ads that a step ran at once", family.HISTOGRAM)
        errors = family("adsight_errors_total", "Ads that a step refused, by code", family.COUNTER)
        scores = family("adsight_score", "Scores given", family.HISTOGRAM)

        self._batch_size = batches.Metric({"step": step.name}, buckets=[1, 2, 4, 8])
        self._errors = {code: errors.Metric({"step": step.name, "code": code.value}) for code in STEP_ERRORS}
        self._scores = {
            name: scores.Metric({"score": name, "bundle": model_id}, buckets=_bucket_bounds(name))
            for name in SCORE_RANGES.keys() & {tensor.name for tensor in step.outputs}
        }
        self._families = (batches, errors, scores)  # A metric stops working once its family is collected.

    def count_batch(self, ads: int) -> None:
        self._batch_size.observe(ads)

    def count_error(self, code: ErrorCode) -> None:
        self._errors[code].increment(1)

    def count_scores(self, outcomes: list[Outcome]) -> None:
        """Not those of a single pixel, which stands in for a failed ad or probes the server."""
        for name, histogram in self._scores.items():
            for ad in outcomes:
                if isinstance(ad, dict) and ad["frame"][0, 4:].max() > 1 and math.isfinite(score := ad[name].item()):
                    histogram.observe(score)


def _bucket_bounds(score: str) -> list[float]:
    return np.linspace(*SCORE_RANGES[score], SCORE_BUCKETS + 1)[1:].round(6).tolist()
