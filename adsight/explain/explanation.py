"""The typed explanation. It travels as the JSON of the `explanation` output."""

import json
from dataclasses import dataclass, field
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
    """At most three fixes, worst first."""
    noise: dict[str, float] = field(repr=False)
    """By score: how far it moves when an ad is only saved again."""
    agreement: dict[str, str] = field(repr=False)
    """By score: how well this model agreed with its labels."""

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
        return cls(
            tuple(map(tuple, fields["scanpath"])),
            tuple(Gaze(**gaze) for gaze in fields["element_gaze"]),
            {name: Region(tuple(each["box"]), Gaze(**each["gaze"])) for name, each in fields["regions"].items()},
            fields["salient_overlap"],
            {name: Rule(**rule) for name, rule in fields["rules"].items()},
            tuple(Advice(**{**each, "box": tuple(each["box"])}) for each in fields["advice"]),
            fields["noise"],
            fields["agreement"],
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
            "advice": [{**vars(each), "box": [*each.box]} for each in self.advice],
        }
