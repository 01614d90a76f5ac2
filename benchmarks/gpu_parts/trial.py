"""What every part is given, and how it repeats work for a set time."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from adsight.ensemble import GPU_BATCHES
from adsight.scorer import BATCH_WORKERS


@dataclass(frozen=True)
class Trial:
    ads: list[Path]
    """JPEGs of 1080x1080, alone in their folder."""
    model: str
    seconds: float
    server: str | None = None
    rehearsal: bool = False

    @property
    def device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"

    @property
    def largest_batch(self) -> int:
        return 2 if self.rehearsal else GPU_BATCHES[-1]

    @property
    def files(self) -> list[bytes]:
        return [ad.read_bytes() for ad in self.ads]

    def repeated[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Round and round, for `seconds`."""
        deadline = time.monotonic() + self.seconds
        for item in itertools.cycle(items):
            yield item
            if time.monotonic() > deadline:
                return

    def batches[Item](self, items: list[Item], size: int) -> Iterator[list[Item]]:
        endless = itertools.cycle(items)
        return ([*itertools.islice(endless, size)] for _ in self.repeated([None]))


def on_every_worker[Item](work: Callable[[int], Item]) -> list[Item]:
    """As many at once as `Scorer` has. Each is given its number."""
    with ThreadPoolExecutor(BATCH_WORKERS) as pool:
        return [*pool.map(work, range(BATCH_WORKERS))]


def print_rate(name: str, run: Callable[[], int]) -> None:
    """`run` returns how many ads it has finished."""
    started, count = time.perf_counter(), run()
    print(f"{name}: {count / (time.perf_counter() - started):.1f} ads a second")
