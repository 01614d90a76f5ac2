"""What to change: fixes, each with a place, a measured value and a target."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from adsight.ensemble import FIXATIONS
from adsight.explain.explanation import Advice, BriefCheck, Defect, Rule
from adsight.explain.norms import Norms
from adsight.explain.observation import Observation, ObservedElement
from adsight.images.geometry import Box, area, as_box, share_inside
from adsight.placements import MOST_HIDDEN, Placement, hidden_shares
from adsight.vocabulary import KIND_NAMES

type Ranked = tuple[float, Advice]
"""A fix and its severity: from 9 the image is degraded, which garbles its text too, from 7 the ad is broken or misses
its brief, from 4 the platform objects, and below that the design is flawed."""


@dataclass(frozen=True)
class Check:
    """A measure that should not be as low as in the worst `rarity` percent of the real ads that have it."""

    code: str
    rarity: float
    finding: str
    """A template with the `value` and the `typical` one."""
    unless_fixated: tuple[str, ...] = ()


CHECKS = {
    "logo_area": Check(
        "small_logo", 3, "Enlarge the logo: it covers {value:.2%} of the ad, and a typical one {typical:.1%}."
    ),
    "button_contrast": Check(
        "faint_button",
        6,
        "Make the button stand out: its contrast is {value:.1f}:1, and a typical one's {typical:.1f}:1.",
    ),
    "headline_contrast": Check(
        "faint_headline",
        2,
        "Darken or lighten the headline: its contrast is {value:.1f}:1, and a typical one's {typical:.1f}:1.",
    ),
    "headline_height": Check(
        "small_headline",
        10,
        "Enlarge the headline: it is {value:.1%} of the ad's size in height, and a typical one {typical:.0%}.",
    ),
    "button_gaze": Check(
        "unnoticed_button",
        6,
        "Move the button nearer to where people look: it draws {value:.1%} of gaze, and a typical one {typical:.1%}.",
        ("cta",),
    ),
    "brand_gaze": Check(
        "unnoticed_brand",
        3,
        "Move the brand nearer to where people look: it draws {value:.1%} of gaze, and a typical one {typical:.0%}.",
        ("logo", "product"),
    ),
}
# For a failed rule: the fix, where to look, and the measure that shows the fault if it is high.
RULE_FIXES = {
    "integration_realism": ("Match the subject's light, shadow and edges to the scene", ("product", "face"), None),
    "professional_polish": ("Look for distorted lettering, logos and textures", ("logo", "text"), None),
    "hue_adaptability": ("Tone down the strongest colours", (), "vivid_share"),
    "color_harmonization": ("Use fewer competing colours", (), "colourfulness"),
    "layout_adaptability": ("Remove or regroup elements around one focal point", (), "element_count"),
    "copywriting_tone": ("Reword the pushy or baiting copy", ("text",), None),
    "promotional_iconography": ("Keep to one clear offer", ("promo",), "promo_count"),
}
FIDELITY_FIXES = {
    "blurred": ("Replace the blurred image with a sharp original", (), "edge_width"),
    "pixelated": ("Replace the pixelated image with a larger original", (), "blockiness"),
    "over_compressed": ("Export the image again at a higher quality", (), "blockiness"),
    "none": ("Replace the soft or grainy picture with a cleaner original", ("product", "face"), None),
}
HIGH_MEASURES = {
    "vivid_share": "{value:.0%} of the ad is in full-strength colour, against {typical:.0%} in a typical one",
    "colourfulness": "colourfulness is {value:.0f}, against {typical:.0f} in a typical ad",
    "element_count": "it has {value:.0f} elements, against {typical:.0f} in a typical ad",
    "promo_count": "it shows {value:.0f} offers, against {typical:.0f} in a typical ad",
    "edge_width": "its sharpest edges span {value:.2f}% of its length, against {typical:.2f}% in a typical ad",
    "blockiness": "blockiness is {value:.2f}, against {typical:.2f} in a typical ad",
}
HIGH_PERCENTILE = 80


def advise(
    observed: Observation,
    rules: dict[str, Rule],
    defects: Sequence[Defect],
    brief: BriefCheck | None,
    norms: Norms,
    placement: tuple[str, Placement] | None,
    file_bytes: int,
) -> tuple[Advice, ...]:
    found = [*_for_screening(defects, brief, observed.size)]
    if not any(defect.code == "blank" and defect.gates for defect in defects):
        found += [*_for_measures(observed, norms), *_for_missing(observed, norms), *_for_rules(observed, rules, norms)]
    if placement:
        found += _for_placement(observed, *placement, file_bytes)
    return tuple(advice for _, advice in sorted(found, key=lambda pair: -pair[0]))


def _for_screening(defects: Sequence[Defect], brief: BriefCheck | None, size: tuple[int, int]) -> Iterator[Ranked]:
    for each in defects:
        severity = (8 if each.gates else 2) + each.probability
        yield severity, Advice(each.code, each.box, "probability", each.probability, 0, each.message)
    for fault in brief.faults if brief else ():
        yield 7, Advice(fault.code, fault.box or (0, 0, *size), "met", 0, 1, fault.message)


def _for_measures(observed: Observation, norms: Norms) -> Iterator[Ranked]:
    for name, check in CHECKS.items():
        measured, norm = observed.measures.get(name), norms.measures.get(name)
        if not (measured and norm) or measured.value >= norm.limit:
            continue
        if any(element.gaze.fixations for element in observed.of_kind(*check.unless_fixated)):
            continue
        message = check.finding.format(value=measured.value, typical=norm.typical)
        if check.unless_fixated:
            message += f" It is not among the first {FIXATIONS} fixations."
        # Being overlooked is often the effect of being small or faint, so the cause comes first.
        severity = (1 if check.unless_fixated else 2) + 0.5 * (1 - measured.value / norm.limit)
        yield severity, Advice(check.code, measured.box, name, round(measured.value, 4), norm.typical, message)


def _for_missing(observed: Observation, norms: Norms) -> Iterator[Ranked]:
    """Many sound ads are a picture that leaves the rest to the post around it. One with a button stands alone."""
    whole, shown = (0, 0, *observed.size), {element.kind for element in observed.elements}
    has_button, has_headline = bool(observed.of_kind("cta")), "headline_height" in observed.measures
    if (norm := norms.measures.get("logo_area")) and has_button and "logo" not in shown:
        message = f"Add a logo, or enlarge it: none can be made out, and a typical one covers {norm.typical:.1%}."
        yield 2, Advice("no_logo", whole, "logo_area", 0, norm.typical, message)
    if (norm := norms.measures.get("headline_height")) and has_button and observed.copy and not has_headline:
        message = "Add a headline, or make it larger and clearer: none can be made out."
        yield 2, Advice("no_headline", whole, "headline_height", 0, norm.typical, message)
    if has_button and "product" not in shown:
        yield 0.9, Advice("no_product", whole, "products", 0, 1, "Show the product: none can be made out.")
    if has_headline and "cta" not in shown and shown & {"logo", "product"}:
        message = "Add a button that says what to do, unless the platform adds its own."
        yield 0.8, Advice("no_button", whole, "buttons", 0, 1, message)


def _for_rules(observed: Observation, rules: dict[str, Rule], norms: Norms) -> Iterator[Ranked]:
    for name, rule in rules.items():
        if rule.passed is not False or rule.probability is None:
            continue
        flaw = rule.evidence.get("flaw", "none")
        fix, kinds, measure = FIDELITY_FIXES[flaw] if name == "image_fidelity" else RULE_FIXES[name]
        if measure in norms.measures and observed.measures[measure].value > norms.measures[measure].limit:
            value, target = round(observed.measures[measure].value, 4), norms.measures[measure].typical
            finding, support = ": " + HIGH_MEASURES[measure].format(value=value, typical=target), 0.5
        else:
            measure, value, target, support = "failure_probability", rule.probability, rule.threshold, 0
            finding = ""
        if phrases := rule.evidence.get("pushy_phrases"):
            fix += f" ({', '.join(phrases[:3])})"
        certainty = (rule.probability - rule.threshold) / (1 - rule.threshold)
        severity = 9.5 if flaw != "none" else 1 + support + 1.5 * math.sqrt(certainty)
        box = _around(observed.of_kind(*kinds), observed.size)
        yield severity, Advice(name, box, measure, value, target, f"{fix}{finding}.")


def _for_placement(observed: Observation, name: str, placement: Placement, file_bytes: int) -> Iterator[Ranked]:
    whole, (width, height) = (0, 0, *observed.size), observed.size
    safe_area = as_box(np.array(placement.safe_area(width, height), np.float32))
    hidden = [(observed.elements[index], share) for index, share in hidden_shares(observed.elements, safe_area).items()]
    holders = np.reshape([element.box for element, _ in hidden if element.kind != "text"], (-1, 4))
    for element, share in sorted(hidden, key=lambda pair: _hiding_order(*pair)):
        # A button's words move with it.
        if element.kind != "text" or share_inside(np.array([element.box]), holders).max(initial=0) < 0.6:
            message = f"Move the {KIND_NAMES[element.kind]} inside the safe area: {name} hides {share:.0%} of it."
            yield 4, Advice("hidden_element", element.box, "hidden_share", round(share, 2), 0, message)
    if not placement.takes_size(width, height):
        wanted = placement.nearest_size(width, height)
        message = f"Export it at {wanted[0]}x{wanted[1]}: {name} does not take {width}x{height}."
        axis = int(width == wanted[0])
        yield 6, Advice("wrong_size", whole, ("width", "height")[axis], observed.size[axis], wanted[axis], message)
    if not placement.takes_weight(file_bytes):
        kilobytes = math.ceil(file_bytes / 1024)
        message = f"Make the file lighter: it has {kilobytes} KB, and {name} takes {placement.max_kb:g}."
        yield 5.5, Advice("heavy_file", whole, "kilobytes", kilobytes, placement.max_kb, message)


def _hiding_order(element: ObservedElement, hidden_share: float) -> tuple[float, float]:
    """Lost words come before a cropped picture, and then the largest loss."""
    return MOST_HIDDEN[element.kind], -hidden_share * float(area(np.array(element.box, np.float32)))


def _around(elements: list[ObservedElement], size: tuple[int, int]) -> Box:
    corners = np.reshape([element.box for element in elements] or [(0, 0, *size)], (-1, 2))
    return as_box(np.r_[corners.min(axis=0), corners.max(axis=0)])
