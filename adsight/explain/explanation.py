"""The typed explanation. It travels as the JSON of the `explanation` output."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from adsight.images.geometry import Box
from adsight.vocabulary import RULE_STAGES


@dataclass(frozen=True)
class Gaze:
    """How an element or a region is looked at."""

    attention: float
    """Its share of all gaze."""
    relative_attention: float
    """That share over its share of the area; 1 is what even gaze would give it."""
    first_fixation: int | None
    """The first of the 20 fixations that lands on it, counted from 1."""
    fixations: int


@dataclass(frozen=True)
class Region:
    box: Box
    gaze: Gaze


@dataclass(frozen=True)
class Rule:
    passed: bool | None
    """None if the rule was not assessed."""
    probability: float | None
    """That the ad fails the rule."""
    threshold: float
    gates: bool
    """Otherwise it only advises, and fails no stage."""
    evidence: dict[str, Any]

    @property
    def status(self) -> str:
        return {True: "passed", False: "failed", None: "not_assessed"}[self.passed]


@dataclass(frozen=True)
class Advice:
    code: str
    box: Box
    """Where the fault is."""
    measure: str
    value: float
    target: float
    message: str


@dataclass(frozen=True)
class TextLine:
    text: str
    """Letter for letter, as it is drawn."""
    box: Box
    confidence: float


@dataclass(frozen=True)
class Defect:
    code: str
    probability: float
    box: Box
    message: str
    gates: bool
    """Otherwise it only advises, and fails no ad."""


@dataclass(frozen=True)
class BriefFault:
    code: str
    expected: str | None
    """None where nothing should be, as for a forbidden word."""
    found: str | None
    box: Box | None
    """Both are None if nothing like it was found."""
    message: str


@dataclass(frozen=True)
class BriefCheck:
    met: bool
    faults: tuple[BriefFault, ...]


@dataclass(frozen=True)
class Explanation:
    scanpath: tuple[tuple[int, int], ...]
    """Fixations in order, as x and y in pixels."""
    element_gaze: tuple[Gaze, ...]
    """One for each of the result's elements."""
    regions: dict[str, Region]
    salient_overlap: dict[str, bool | None]
    """Whether the first fixations reach the `product` and the `logo`; None where the ad shows none."""
    rules: dict[str, Rule]
    advice: tuple[Advice, ...]
    """Fixes, worst first."""
    text: tuple[TextLine, ...]
    """In reading order. Empty if the text was not read."""
    defects: tuple[Defect, ...]
    """Those that are likelier than their threshold, likeliest first."""
    defect_probabilities: dict[str, float]
    """For every defect that was assessed, found or not."""
    brief: BriefCheck | None
    """None without a brief."""
    fingerprint: str = field(repr=False)
    """A tiny copy of the ad, by which near-duplicates are told."""
    noise: dict[str, float] = field(repr=False)
    """By score: how far it moves when an ad is only saved again."""
    agreement: dict[str, str] = field(repr=False)
    """By score: how well this model agreed with its labels."""
    advice_by_style: dict[str, tuple[Advice, ...]] = field(default_factory=dict, repr=False)
    """The advice that follows for each `visual_style`, which the explain step cannot read. Empty in a result."""

    def for_style(self, style: str) -> "Explanation":
        return replace(self, advice=self.advice + self.advice_by_style.get(style, ()), advice_by_style={})

    @property
    def stages(self) -> dict[str, bool]:
        """Whether the ad passes each of A³-Law's stages."""
        return {stage: not self.failed_rules(stage) for stage in RULE_STAGES}

    def failed_rules(self, stage: str) -> list[str]:
        """Those that fail the stage."""
        return [name for name in RULE_STAGES[stage] if self.rules[name].gates and self.rules[name].passed is False]

    def encoded(self) -> bytes:
        return json.dumps(self, default=vars, allow_nan=False).encode()

    @classmethod
    def decoded(cls, encoded: bytes) -> "Explanation":
        fields = json.loads(encoded)
        brief = fields["brief"]
        return cls(
            tuple(map(tuple, fields["scanpath"])),
            tuple(Gaze(**gaze) for gaze in fields["element_gaze"]),
            {name: Region(tuple(each["box"]), Gaze(**each["gaze"])) for name, each in fields["regions"].items()},
            fields["salient_overlap"],
            {name: Rule(**rule) for name, rule in fields["rules"].items()},
            _boxed(Advice, fields["advice"]),
            _boxed(TextLine, fields["text"]),
            _boxed(Defect, fields["defects"]),
            fields["defect_probabilities"],
            brief and BriefCheck(brief["met"], _boxed(BriefFault, brief["faults"])),
            fields["fingerprint"],
            fields["noise"],
            fields["agreement"],
            {style: _boxed(Advice, advice) for style, advice in fields.get("advice_by_style", {}).items()},
        )

    def to_dict(self) -> dict[str, Any]:
        """What `--explain` adds to a record, apart from each element's gaze."""
        return {
            "scanpath": [[*fixation] for fixation in self.scanpath],
            "regions": {name: {"box": [*each.box], **vars(each.gaze)} for name, each in self.regions.items()},
            "salient_overlap": self.salient_overlap,
            "stages": self.stages,
            "rules": {
                name: {"passed": rule.passed, "status": rule.status, "stage": stage, **vars(rule)}
                for stage, names in RULE_STAGES.items()
                for name in names
                for rule in [self.rules[name]]
            },
            "advice": _records(self.advice),
            "text": _records(self.text),
            "defects": _records(self.defects),
            "defect_probabilities": self.defect_probabilities,
            **({"brief": {"met": self.brief.met, "faults": _records(self.brief.faults)}} if self.brief else {}),
        }


def _boxed[Boxed: (Advice, TextLine, Defect, BriefFault)](
    kind: Callable[..., Boxed], records: list[dict[str, Any]]
) -> tuple[Boxed, ...]:
    return tuple(kind(**each | {"box": each["box"] and tuple(each["box"])}) for each in records)


def _records(items: Iterable[Advice | TextLine | Defect | BriefFault]) -> list[dict[str, Any]]:
    return [vars(each) | {"box": [*each.box] if each.box else None} for each in items]
