"""Puts every question of A³-Bench to a critic."""

import time

import numpy as np
from tqdm import tqdm

from adsight.vocabulary import KINDS, RATINGS, RULES
from adsight_training.align.critic import Critic
from adsight_training.align.protocol import BOXED_RULE, TOPICS, Answer, UnparsedError, parse
from adsight_training.data.examples import Example
from adsight_training.evaluation.a3_bench import Judgement, a3_bench
from adsight_training.evaluation.bootstrap import Figures

ADS_AT_ONCE = 32


def critic_figures(critic: Critic, ads: list[Example]) -> Figures:
    answers: dict[Example, dict[str, Answer]] = {ad: {} for ad in ads}
    started = time.perf_counter()
    for first in tqdm(range(0, len(ads), ADS_AT_ONCE), "critic"):
        batch = ads[first : first + ADS_AT_ONCE]
        for topic in TOPICS:  # Responses on one topic are about equally long, so none waits for another.
            for ad, rollout in zip(batch, critic.respond([(ad.path, topic) for ad in batch]), strict=True):
                try:
                    answers[ad][topic] = parse(rollout.text, topic).answer
                except UnparsedError:
                    answers[ad][topic] = Answer()
    return {
        "seconds_per_ad": round((time.perf_counter() - started) / len(ads), 3),
        "parsed": round(float(np.mean([each != Answer() for said in answers.values() for each in said.values()])), 4),
        "a3_bench": a3_bench([(ad, _judgement(said)) for ad, said in answers.items()]),
    }


def _judgement(answers: dict[str, Answer]) -> Judgement:
    # A critic gives no confidences, so its boxes rank in the order that it names them.
    rows = [(*box, 1 / (1 + place), KINDS.index("promo")) for place, box in enumerate(answers[BOXED_RULE].boxes)]
    return Judgement(
        {rule: answers[rule].passed for rule in RULES},
        {name: rating for name in RATINGS if (rating := answers[name].rating) is not None},
        np.array(rows, np.float32).reshape(-1, 6),
    )
