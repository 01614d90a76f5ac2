"""Instruction-response pairs from a manifest's labels, with reasons taken from what was measured or labelled."""

import re
from dataclasses import dataclass

import numpy as np

from adsight.errors import AdsightError
from adsight.explain.fidelity import cut_crops, measure_detail
from adsight.images.decoding import stored_pixels
from adsight.vocabulary import KINDS, RATINGS, RULES
from adsight_training.align.protocol import BOXED_RULE, TOOLS, TOPICS, Answer, Response
from adsight_training.align.tools import call_tool
from adsight_training.data.examples import Example

MOST_BOXES = 4
# Under a tenth of ads fail a rule. Drawn as they come, they would teach the critic to pass everything.
FAILED_SHARE = 0.25
# A rating says more than a verdict does.
RATING_WEIGHT = 2
# About where advice on a real ad begins.
SOFT_EDGE_WIDTH, BLOCKY = 0.25, 0.26

_CONCLUSIONS = {
    "image_fidelity": ("The picture is clear.", "The picture is degraded."),
    "integration_realism": ("The parts share one light.", "The parts look pasted together."),
    "professional_polish": ("The finish is clean.", "The finish is rough."),
    "hue_adaptability": ("Their strength is pleasant.", "Their strength is harsh."),
    "color_harmonization": ("The palette holds together.", "The palette is scattered."),
    "layout_adaptability": ("The layout reads at a glance.", "The layout has no clear order."),
    "copywriting_tone": ("The tone suits an ad.", "The tone puts people off."),
    "promotional_iconography": ("The offer is not overdone.", "The offer is badly marked."),
}
_EVIDENT_KINDS = {
    "integration_realism": ("product", "face"),
    "professional_polish": ("logo",),
    "layout_adaptability": ("product", "promo"),
    "promotional_iconography": ("promo",),
    "advertising": ("logo", "product", "cta"),
}


@dataclass(frozen=True)
class Pair:
    example: Example
    topic: str

    @property
    def truth(self) -> Answer:
        if self.topic in RATINGS:
            return Answer(rating=self.example.scores[self.topic])
        return Answer(self.topic not in (self.example.failed_rules or ()), boxes=self._promos())

    def response(self) -> Response:
        """A rationale that the user wrote replaces the one made here."""
        tool = TOOLS.get(self.topic)
        result = call_tool(tool, self.example.path) if tool else ""
        reasoning = self.example.rationales.get(self.topic) or f"{self._evidence(result)} {self._conclusion()}".strip()
        return Response(self.truth, reasoning, tool, result)

    def _promos(self) -> tuple[tuple[float, ...], ...]:
        """The largest, widened to whole percents so that none is empty."""
        if self.topic != BOXED_RULE or not (boxes := self.example.boxes):
            return ()
        percents = (100 * boxes.xyxy[boxes.are("promo")].astype(float)).round(3)
        near, far = np.floor(percents[:, :2]), np.ceil(percents[:, 2:])
        largest = np.argsort(-(far - near).prod(axis=1))[:MOST_BOXES]
        return tuple(map(tuple, (np.c_[near, far][largest] / 100).tolist()))

    def _evidence(self, result: str) -> str:
        example = self.example
        if self.topic in TOOLS:
            finding = re.findall(r"\d+", result)[0]
            wording = {
                "hues": "It has {} main hues.",
                "colourfulness": "Colourfulness is {}.",
                "ocr": "It has {} pushy phrases.",
            }
            return wording[TOOLS[self.topic]].format(finding)
        if self.topic == "image_fidelity":
            pixels = stored_pixels(example.path.read_bytes())
            detail = measure_detail(cut_crops(pixels), pixels.size)
            edges = "soft" if detail.edge_width > SOFT_EDGE_WIDTH else "sharp"
            return f"Edges are {edges}{' and blocky' if detail.blockiness > BLOCKY else ''}."
        if self.topic == "aesthetic":
            labels = " ".join(filter(None, map(example.attributes.get, ("visual_style", "ad_type"))))
            return labels and f"This is a {labels.replace('_', '-')} ad."
        if not example.boxes:
            return ""
        counts = {kind: int((example.boxes.kinds == KINDS.index(kind)).sum()) for kind in _EVIDENT_KINDS[self.topic]}
        shown = (
            f"{('no', 'one', 'several')[min(count, 2)]} {kind}{'s' * (count > 1)}" for kind, count in counts.items()
        )
        return f"It shows {', '.join(shown).replace('cta', 'button')}."

    def _conclusion(self) -> str:
        truth = self.truth
        if truth.rating is None:
            return _CONCLUSIONS[self.topic][not truth.passed]
        return f"Overall it is {('poor', 'weak', 'fair', 'good', 'excellent')[int(truth.rating - 0.75)]}."


def labelled_pairs(examples: list[Example]) -> list[Pair]:
    def is_labelled(example: Example, topic: str) -> bool:
        if topic not in RULES:
            return topic in example.scores
        return example.failed_rules is not None and (topic != BOXED_RULE or example.boxes is not None)

    return [Pair(example, topic) for example in examples for topic in TOPICS if is_labelled(example, topic)]


def drawn_pairs(examples: list[Example], count: int, seed: int) -> list[Pair]:
    """`count` pairs in a random order. No pair comes twice until its like have all come once."""
    pools: dict[tuple[str, bool | None], list[Pair]] = {}
    for pair in labelled_pairs(examples):
        pools.setdefault((pair.topic, pair.truth.passed), []).append(pair)
    if not pools:
        raise AdsightError("no training image has failed_rules, aesthetic or advertising")
    weights = np.array(
        [{True: 1 - FAILED_SHARE, False: FAILED_SHARE, None: RATING_WEIGHT}[passed] for _, passed in pools]
    )
    rng, drawn = np.random.default_rng(seed), []
    for pool, share in zip(pools.values(), rng.multinomial(count, weights / weights.sum()), strict=True):
        drawn += [pool[index] for index in np.resize(rng.permutation(len(pool)), share)]
    return [drawn[index] for index in rng.permutation(count)]
