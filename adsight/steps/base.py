"""A step maps a list of ads to a list of outcomes. These make one from a function of tensors."""

import functools
import logging
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

from adsight.ensemble import Tensors, join_ads, one_ad
from adsight.errors import ErrorCode, ScoringError

type Outcome = Tensors | ScoringError
type RunStep = Callable[[list[Tensors]], list[Outcome]]
"""Takes each ad's tensors so far, and returns for each its new ones or its error. Threads may share it."""
type Forward = Callable[[Tensors], Tensors]
"""Takes at least a step's inputs and returns its outputs, or raises."""

WANTED = "wanted_outputs"
"""Travels with an ad's tensors, and names the outputs that its caller will read."""
DECODED = "decoded_image"
"""May travel with them within one process, and is `Decoded.at_another_size`. It is too large for Triton's memory."""

log = logging.getLogger("adsight")


def each_ad(forward: Forward, pool: Executor | None = None) -> RunStep:
    """Every ad runs alone, so that its numbers do not depend on its batch. With `pool`, they run side by side."""
    run = functools.partial(attempt, forward)
    return lambda ads: [*(pool.map(run, ads) if pool and len(ads) > 1 else map(run, ads))]


def as_batch(forward: Forward) -> RunStep:
    """The ads, which must hold the same tensors, run as one batch."""

    def run(ads: list[Tensors]) -> list[Outcome]:
        outputs = forward(join_ads(ads))
        return [one_ad(outputs, row) for row in range(len(ads))]

    return run


def only_if(applies: Callable[[Tensors], bool], step: RunStep) -> RunStep:
    """The other ads pass through."""

    def run(ads: list[Tensors]) -> list[Outcome]:
        outcomes = iter(step([*filter(applies, ads)]))
        return [next(outcomes) if applies(ad) else {} for ad in ads]

    return run


def attempt[Value](function: Callable[..., Value], *arguments: Any) -> Value | ScoringError:
    """Returns what `function` raises. The error is a new one, because a traceback would keep the ad's pixels alive."""
    try:
        return function(*arguments)
    except ScoringError as error:
        return ScoringError(error.code, error.message)
    except Exception as error:
        log.exception("scoring failed unexpectedly")
        # Its own text could show a server's paths to the caller.
        return ScoringError(ErrorCode.INTERNAL, f"an unexpected {type(error).__name__}; the log has the traceback")
