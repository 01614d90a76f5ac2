"""The rewards of the A³ paper's section 3.3. Each is from 0 to 1."""

import math
import re
from collections.abc import Mapping, Sequence

import torch
from scipy.optimize import linear_sum_assignment

from adsight.networks.overlaps import pairwise_iou
from adsight.vocabulary import RATINGS
from adsight_training.align import REWARDS
from adsight_training.align.protocol import BOXED_RULE, RESULT, TOOLS, Answer, Fractions, Response, UnparsedError, parse

SIGMA = 1.237
MATCHING_IOU = 0.5
# The paper gives neither the length of its n-grams nor its weights.
GRAM_WORDS = 3
EQUAL_WEIGHTS = dict.fromkeys(REWARDS, 1.0)


def total_reward(text: str, topic: str, truth: Answer, weights: Mapping[str, float] = EQUAL_WEIGHTS) -> float:
    """Eq. 2, over the rewards that apply to `topic`. A weight of 0 switches one off."""
    try:
        response = parse(text, topic)
    except UnparsedError:
        response = None
    answer = response.answer if response else Answer()
    earned = {"format": float(response is not None), "non-repeat": non_repeat_reward(text)}
    if topic in RATINGS:
        earned["score"] = score_reward(answer.rating, truth.rating)
    else:
        earned["accuracy"] = float(answer.passed == truth.passed)
    if topic in TOOLS:
        earned["tool"] = tool_reward(response, TOOLS[topic])
    if topic == BOXED_RULE:
        earned["iou"] = iou_reward(answer.boxes, truth.boxes) if response else 0
    return sum(weights[name] * each for name, each in earned.items()) / (sum(weights[name] for name in earned) or 1)


def non_repeat_reward(text: str) -> float:
    """The mean of the shares of sentences and of n-grams that are new, in the model's own words."""
    own = re.sub("<[^<>]*>", " ", RESULT.sub("", text)).lower()
    sentences = [tuple(each.split()) for each in re.split(r"[.!?](?:\s|$)", own) if each.strip()]
    words = [word for sentence in sentences for word in sentence]
    grams = [*zip(*(words[start:] for start in range(GRAM_WORDS)), strict=False)]
    return sum(len(set(parts)) / len(parts) if parts else 1 for parts in (sentences, grams)) / 2


def tool_reward(response: Response | None, tool: str) -> float:
    """The rule's tool was called, and the reasoning after it repeats one of its numbers."""
    if not response or response.tool != tool:
        return 0
    return float(bool({*re.findall(r"\d+", response.tool_result)} & {*re.findall(r"\d+", response.reasoning)}))


def iou_reward(predicted: Sequence[Fractions], labelled: Sequence[Fractions]) -> float:
    """Pairs that overlap enough after Hungarian matching, over the longer list, so that guessing many does not pay."""
    if not (predicted and labelled):
        return float(len(predicted) == len(labelled))
    iou = pairwise_iou(torch.tensor(predicted), torch.tensor(labelled)).numpy()
    return float((iou[linear_sum_assignment(iou, maximize=True)] > MATCHING_IOU).sum() / max(iou.shape))


def score_reward(rating: float | None, labelled: float | None) -> float:
    """Eq. 1."""
    return 0 if rating is None or labelled is None else math.exp(-((rating - labelled) ** 2) / (2 * SIGMA**2))
