"""When the ads of an open-loop load are due."""

import random
from collections.abc import Iterator

BURST_S, PERIOD_S = 10, 30


def arrivals(rate: float, bursts: bool, seed: int = 0) -> Iterator[float]:
    """Seconds from the start, as a Poisson process. A burst doubles the rate for the end of each period."""
    rng, due = random.Random(seed), 0.0
    while True:
        in_burst = bursts and due % PERIOD_S >= PERIOD_S - BURST_S
        due += rng.expovariate(2 * rate if in_burst else rate)
        yield due
