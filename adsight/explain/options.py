"""What a caller may ask of the explain step. It travels as the JSON of the `explain_options` input."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from adsight.brief import Brief
from adsight.errors import ErrorCode, ScoringError
from adsight.images.geometry import as_coordinates
from adsight.vocabulary import RULES

SALIENCY_SOURCES = ("network", "itti-koch")
MAX_REGIONS = 64
MAX_OPTION_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Explain:
    saliency: str = SALIENCY_SOURCES[0]
    """Where the heatmap, the scanpath and the shares of gaze come from. Scores always use the network."""
    ocr: bool = True
    """Read the text, which most defects, a brief's words and `copywriting_tone` need."""
    thresholds: Mapping[str, float] = field(default_factory=dict)
    """By rule, in place of the bundle's: the probability of failure above which the rule fails."""
    regions: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """By name: `x1, y1, x2, y2` in pixels, or in fractions if none is above 1.1."""
    brief: Brief | None = None
    """For every ad. An ad's own brief replaces the keys that it has."""

    def __post_init__(self) -> None:
        if self.brief is not None:
            object.__setattr__(self, "brief", brief := Brief.of(self.brief))
            if not self.ocr and (brief.copy or brief.brand or brief.forbid):
                raise _invalid("a brief's copy, brand and forbidden words cannot be checked without reading the text")
        if self.saliency not in SALIENCY_SOURCES:
            raise _invalid(f"saliency must be {' or '.join(SALIENCY_SOURCES)}, not {str(self.saliency)[:40]!r}")
        if not isinstance(self.ocr, bool):
            raise _invalid("ocr must be true or false")
        for rule, threshold in self.thresholds.items():
            if rule not in RULES:
                raise _invalid(f"rule {rule[:40]!r} is not one of {', '.join(RULES)}")
            if not 0 <= threshold <= 1:
                raise _invalid(f"the threshold of {rule} must be from 0 to 1, not {threshold}")
        if len(self.regions) > MAX_REGIONS:
            raise _invalid(f"{len(self.regions)} regions are over the limit of {MAX_REGIONS}")
        for name, box in self.regions.items():
            as_coordinates(f"region {name[:40]!r}", box)
            if len(box) != 4 or not (box[2] - box[0] > 0 and box[3] - box[1] > 0):
                raise _invalid(f"region {name[:40]!r} needs x1, y1, x2, y2, with x2 past x1 and y2 past y1")

    def encoded(self) -> bytes:
        regions = {name: [*map(float, box)] for name, box in self.regions.items()}
        thresholds = {rule: float(value) for rule, value in sorted(self.thresholds.items())}
        options = {"saliency": self.saliency, "ocr": self.ocr, "thresholds": thresholds, "regions": regions}
        return json.dumps(options | ({"brief": self.brief.to_request()} if self.brief else {})).encode()

    @classmethod
    def decoded(cls, encoded: bytes) -> "Explain":
        if len(encoded) > MAX_OPTION_BYTES:
            raise _invalid(f"explain_options is over the limit of {MAX_OPTION_BYTES // 1024} KB")
        try:
            options = json.loads(encoded or b"{}")
            brief = options.pop("brief", None)
            return cls(**options, brief=None if brief is None else Brief.from_request(brief))
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
            raise _invalid(
                "explain_options must be a JSON object with any of saliency, ocr, thresholds, regions and brief"
            ) from None


def _invalid(message: str) -> ScoringError:
    return ScoringError(ErrorCode.INVALID_REQUEST, message)
