"""What the report says of one ad: its verdict, and the numbered things that are marked in its picture."""

import difflib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from adsight.explain.explanation import BriefFault, Explanation, Gaze
from adsight.images.geometry import Box
from adsight.placements import ADVISED_CONFIDENCE
from adsight.ranking import Standing
from adsight.results import Element, Result
from adsight.vocabulary import DRIVER_CODE, KIND_NAMES, SCORE_RANGES
from adsight_client.formats import score_text
from adsight_client.report import wording

LISTED_ELEMENTS, LISTED_LINES = 8, 3
TAG_SHARE = 0.1  # A number's tag is at most about this share of a picture's side.
PLACEMENT_FAULTS = ("wrong_size", "heavy_file", "hidden_element")
_WORD = re.compile(r"[^\s\u3000-\u9fff]+|\s+|.")  # Chinese has no spaces, so each character is one.


@dataclass(frozen=True)
class Finding:
    topic: str
    """What the gallery can be filtered by."""
    severity: str
    """`failed` if it fails the ad, `needs-fixing` if it does not, and `suggestion` if it is no fault."""
    message: str
    box: Box | None
    mismatch: BriefFault | None = None


@dataclass(frozen=True)
class SeenElement:
    label: str
    box: Box
    gaze: Gaze


@dataclass(frozen=True)
class Mark:
    """A numbered box in the picture."""

    number: int
    kind: str
    box: Box
    tag_x: int
    shift: int
    """Numbers that would cover each other stand in a row that starts at `tag_x`. This is its place there."""


@dataclass(frozen=True)
class Review:
    status: str
    verdict: str
    faults: list[Finding]
    """What the ad fell for comes first."""
    suggestions: list[Finding]
    elements: list[SeenElement]


def review(standing: Standing, by: str) -> Review:
    result = standing.outcome
    assert isinstance(result, Result)
    assert result.explanation
    findings = sorted(
        _findings(result.explanation), key=lambda each: (each.severity != "failed", not _fell_for(standing, each))
    )
    faults = [each for each in findings if each.severity != "suggestion"]
    suggestions = [each for each in findings if each.severity == "suggestion"]
    status = "failed" if standing.fell_at else "needs-fixing" if faults else "ready"
    if not faults:
        verdict = f"No fault found, {_standing_by(result, by)}."
    elif faults[0].topic in wording.RULES:
        verdict = rule_sentence(result.explanation, faults[0].topic)
    else:
        verdict = faults[0].message
    return Review(status, verdict, faults, suggestions, _seen_elements(result, result.explanation))


def marks(review: Review, result: Result) -> list[Mark]:
    """Faults, suggestions and elements share one series of numbers, so that no number stands for two boxes."""
    boxes = [(each.severity, each.box) for each in (*review.faults, *review.suggestions)]
    boxes += [("element", each.box) for each in review.elements]
    reach, marked = TAG_SHARE * math.sqrt(result.width * result.height), list[Mark]()
    for number, (kind, box) in enumerate(boxes, start=1):
        if box:
            near = [mark for mark in marked if math.dist(mark.box[:2], box[:2]) < reach]
            tag_x, shift = (near[-1].tag_x, near[-1].shift + 1) if near else (box[0], 0)
            marked.append(Mark(number, kind, box, tag_x, shift))
    return marked


def rule_sentence(explanation: Explanation, name: str) -> str:
    rule, words = explanation.rules[name], wording.RULES[name]
    if rule.passed is None:
        return f"Not checked: {words.fault.lower()}."
    return words.passed if rule.passed else wording.FIDELITY_FLAWS.get(rule.evidence.get("flaw", ""), words.failed)


def score_in_words(name: str, value: float) -> str:
    if name not in SCORE_RANGES:
        return score_text(name, value)
    highest = SCORE_RANGES[name][1]
    return f"{value:.0%}" if highest == 1 else f"{score_text(name, value)} of {highest:.0f}"


def differing_runs(text: str, other: str) -> list[tuple[str, bool]]:
    """`text` in runs of words, each with whether `other` lacks it. Case does not count, as in a brief."""
    words = _WORD.findall(text)
    edits = difflib.SequenceMatcher(None, [*map(str.lower, words)], _WORD.findall(other.lower())).get_opcodes()
    return [("".join(words[start:end]), edit != "equal") for edit, start, end, _, _ in edits if end > start]


def _findings(explanation: Explanation) -> Iterator[Finding]:
    mismatches = explanation.brief.faults if explanation.brief else ()
    for defect in explanation.defects:
        yield Finding(defect.code, "failed" if defect.gates else "needs-fixing", defect.message, defect.box)
    for fault in mismatches:
        yield Finding("off_brief", "failed", fault.message, fault.box, fault)
    # Advice repeats those two.
    told = {each.message for each in explanation.defects} | {each.message for each in mismatches}
    failing = {*PLACEMENT_FAULTS, *(name for name, rule in explanation.rules.items() if rule.gates)}
    for advice in explanation.advice:
        if advice.message not in told:
            severity = (
                "suggestion" if advice.code == DRIVER_CODE else "failed" if advice.code in failing else "needs-fixing"
            )
            yield Finding(advice.code, severity, advice.message, advice.box)
    advised = {advice.code for advice in explanation.advice}
    for name, rule in explanation.rules.items():
        if rule.gates and rule.passed is False and name not in advised:
            yield Finding(name, "failed", rule_sentence(explanation, name), None)


def _fell_for(standing: Standing, finding: Finding) -> bool:
    return (finding.mismatch.code if finding.mismatch else finding.topic) in standing.faults


def _standing_by(result: Result, by: str) -> str:
    title = wording.score_term(by).title
    if by in result.fitted:
        return f"and its predicted {title} is {score_in_words(by, result.fitted[by].value)}"
    beaten = getattr(result.percentiles, by)
    return f"{'and it beats' if beaten >= 50 else 'but it beats only'} {beaten:.0f}% of real ads on {title.lower()}"


def _seen_elements(result: Result, explanation: Explanation) -> list[SeenElement]:
    """The user's regions, then what draws most attention."""
    pairs = sorted(zip(result.elements, explanation.element_gaze, strict=True), key=lambda pair: -pair[1].attention)
    lines = [element for element, _ in pairs if element.kind == "text"][:LISTED_LINES]
    others = [element for element, _ in pairs if element.kind != "text"][:LISTED_ELEMENTS]
    return [SeenElement(name, region.box, region.gaze) for name, region in explanation.regions.items()] + [
        SeenElement(_label(element, explanation), element.box, gaze)
        for element, gaze in pairs
        if element in lines or element in others
    ]


def _label(element: Element, explanation: Explanation) -> str:
    x1, y1, x2, y2 = element.box
    inside = [
        line.text
        for line in explanation.text
        if x1 <= (line.box[0] + line.box[2]) / 2 <= x2 and y1 <= (line.box[1] + line.box[3]) / 2 <= y2
    ]
    if element.kind == "text":
        return f"“{' '.join(inside)}”" if inside else "Text"
    name = KIND_NAMES[element.kind]
    return name.capitalize() if element.confidence >= ADVISED_CONFIDENCE else f"Possible {name}"
