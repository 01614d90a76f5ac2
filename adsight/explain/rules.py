"""A³-Law's eight rules: each one's probability of failure, its evidence and whether it passes."""

import math
from collections.abc import Mapping
from typing import Any

from adsight.explain.explanation import Rule
from adsight.explain.fidelity import FLAWS, FidelityModel
from adsight.explain.norms import Norms
from adsight.explain.observation import Observation
from adsight.vocabulary import RULES


def failure_probabilities(observed: Observation, fidelity: FidelityModel) -> dict[str, float]:
    """NaN for a rule that cannot be assessed."""
    chances = dict(observed.failure)
    # SSAT sees a reduced ad, and the crops see only a part of it; either may find the flaw.
    looks_clean = 1 if math.isnan(chances["image_fidelity"]) else 1 - chances["image_fidelity"]
    chances["image_fidelity"] = 1 - looks_clean * float(fidelity.probabilities(observed.detail.features)[0])
    tone = chances["copywriting_tone"]
    raised = tone * math.exp(observed.copy.log_odds) if observed.copy else math.nan
    chances["copywriting_tone"] = raised / (raised + 1 - tone)
    return chances


def judge_rules(observed: Observation, norms: Norms, overrides: Mapping[str, float]) -> dict[str, Rule]:
    chances, evidence, rules = failure_probabilities(observed, norms.fidelity), _evidence(observed, norms.fidelity), {}
    for name in RULES:
        threshold = overrides.get(name, norms.thresholds[name])
        chance = None if math.isnan(chances[name]) else round(chances[name], 4)
        passed = None if chance is None else chance <= threshold
        rules[name] = Rule(passed, chance, threshold, name in norms.gating or name in overrides, evidence[name])
    return rules


def _evidence(observed: Observation, fidelity: FidelityModel) -> dict[str, dict[str, Any]]:
    def measures(*names: str) -> dict[str, float]:
        return {name: round(observed.measures[name].value, 3) for name in names}

    def boxes(*kinds: str) -> list[list[int]]:
        return [[*element.box] for element in observed.of_kind(*kinds)]

    flaws, copy = fidelity.probabilities(observed.detail.features), observed.copy
    return {
        "image_fidelity": {"flaw": FLAWS[flaws.argmax()], **measures("edge_width", "blockiness")},
        "integration_realism": {"subjects": boxes("product", "face")},
        "professional_polish": {"logos": boxes("logo"), "lines_of_text": len(observed.of_kind("text"))},
        "hue_adaptability": {"hue_clusters": observed.hues, **measures("vivid_share")},
        "color_harmonization": {**measures("colourfulness"), "hues": [cluster["hue"] for cluster in observed.hues]},
        "layout_adaptability": measures("element_count"),
        "copywriting_tone": {"text": copy.lines, "pushy_phrases": copy.pushy_phrases, "exclamations": copy.exclamations}
        if copy
        else {},
        "promotional_iconography": {"promos": [[*each.box] for each in observed.elements if each.kind == "promo"]},
    }
