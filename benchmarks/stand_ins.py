"""The steps that `gpu_host.py` puts in Triton, whose Python has only the base install."""

import os
import time
from concurrent.futures import Executor

import numpy as np

from adsight.bundle import Bundle
from adsight.ensemble import GRAPH_STEPS, Step, Tensors
from adsight.pipeline import load_step
from adsight.settings import Settings
from adsight.steps.base import Outcome, RunStep


def stand_in(bundle: Bundle, step: Step, settings: Settings, pool: Executor | None) -> RunStep:
    """An engine gives every ad one real ad's outputs. Preprocess is real, and keeps count of its time."""
    if step.name in GRAPH_STEPS:
        outputs = dict(np.load("models/sample.npz"))
        return lambda ads: [outputs] * len(ads)
    run, spent_s = load_step(bundle, step, settings, pool), np.memmap(f"{os.getpid()}.spent", float, "w+", shape=1)

    def timed(ads: list[Tensors]) -> list[Outcome]:
        started = time.process_time()
        outcomes = run(ads)
        spent_s[0] += time.process_time() - started
        return outcomes

    return timed
