"""What the report calls each score, stage and rule, in a designer's words."""

from typing import NamedTuple


class Term(NamedTuple):
    title: str
    meaning: str


class RuleWords(NamedTuple):
    fault: str
    passed: str
    failed: str


STATUSES = {
    "ready": Term("Ready", "No fault was found"),
    "needs-fixing": Term("Needs fixing", "Usable, but has a fault"),
    "failed": Term("Failed", "Should not run as it is"),
}
SCORES = {
    "conversion_intent": Term("Appeal", "How much people would say they like it. Not clicks or sales."),
    "aesthetic": Term("Looks", "How polished and attractive it is."),
    "advertising": Term("Clarity", "How well it tells who offers what, and why to want it."),
    "brand_attention": Term("Brand attention", "The share of attention on the logo, product and button."),
    "attention_capture": Term("Focus", "The share of attention on the elements at its focal point."),
    "memory": Term("Memorability", "How likely people are to recognise it later."),
}
STAGES = {
    "perceptual_attention": Term("Picture quality", "Is it clean and believable at a glance?"),
    "formal_interest": Term("Colour and layout", "Is it easy to take in?"),
    "desire_impact": Term("Message", "Does it invite, or push?"),
}
RULES = {
    "image_fidelity": RuleWords(
        "Unsharp picture", "The picture is sharp and clean.", "The picture looks soft or grainy."
    ),
    "integration_realism": RuleWords(
        "Pasted-in subject", "The subject belongs in its scene.", "The subject looks pasted in."
    ),
    "professional_polish": RuleWords(
        "Poor finish", "The details are well finished.", "Lettering, logos or textures look distorted or unfinished."
    ),
    "hue_adaptability": RuleWords(
        "Garish colours", "The colours are easy on the eye.", "The colours are garish or muddy."
    ),
    "color_harmonization": RuleWords("Clashing colours", "The colours go together.", "The colours clash."),
    "layout_adaptability": RuleWords(
        "Clutter", "The layout has a clear focus.", "The layout is cluttered or has no clear focus."
    ),
    "copywriting_tone": RuleWords("Pushy copy", "The copy is not pushy.", "The copy is pushy or baiting."),
    "promotional_iconography": RuleWords(
        "Confusing offers", "No offer is confusing.", "There are too many offers and badges, or confusing ones."
    ),
}
FIDELITY_FLAWS = {
    "blurred": "The picture is blurred.",
    "pixelated": "The picture is pixelated.",
    "over_compressed": "The picture is compressed too hard.",
}
AD_TYPES = {"in_feed": "feed post", "listing": "shop listing"}


def words(code: str) -> str:
    return code.replace("_", " ")


def score_term(name: str) -> Term:
    return SCORES.get(name) or Term(words(name), "Predicted from your own ads' results.")


def topic_title(code: str) -> str:
    """The codes of defects and advice are plain words already."""
    return RULES[code].fault if code in RULES else words(code).capitalize()
