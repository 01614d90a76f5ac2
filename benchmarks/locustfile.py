"""Scores the files of a folder over gRPC, with no retries. `load.py` runs it, and so can `locust` itself."""

# Without this, before tritonclient is imported, the users silently run one at a time.
from grpc.experimental import gevent

gevent.init_gevent()

import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from locust import User, events, task

from adsight import Ad, ScoringError
from adsight.ensemble import Tensors, join_ads
from adsight.scorer.base import request_for
from adsight_client.client import DEFAULT_TIMEOUT_S
from adsight_client.replica import Replica
from arrivals import arrivals


@events.init_command_line_parser.add_listener
def add_options(parser: Any) -> None:
    parser.add_argument("--ads", required=True, help="a folder of images")
    parser.add_argument("--rate", type=float, default=0, help="requests a second from each process; 0 is flat out")
    parser.add_argument("--bursts", action="store_true", help="send twice the rate for a third of the time")
    parser.add_argument("--batch", type=int, default=1, help="ads in each request")
    parser.add_argument("--explain", action="store_true", help="also read, screen and explain each ad")


@events.test_start.add_listener
def prepare(environment: Any, **_: Any) -> None:
    options = environment.parsed_options
    explain, Caller.outputs = request_for(explain=options.explain)
    ads = itertools.cycle([Ad(path).to_tensors(explain) for path in sorted(Path(options.ads).iterdir())])
    Caller.ads = (join_ads([*itertools.islice(ads, options.batch)]) for _ in itertools.count())
    start = time.monotonic() + 0.1  # By then every user is waiting.
    offsets = arrivals(options.rate, options.bursts, seed=getattr(environment.runner, "worker_index", 0))
    Caller.schedule = (start + offset for offset in offsets) if options.rate else iter(time.monotonic, None)
    Caller.server = Replica(environment.host, tls=None)


class Caller(User):
    ads: Iterator[Tensors]
    schedule: Iterator[float]
    """Shared by all users, and blind to how the server is doing."""
    server: Replica
    outputs: list[str]
    """Without a status, so that a request fails if any of its ads does."""

    @task
    def score(self) -> None:
        due, failure = next(self.schedule), None
        time.sleep(max(0, due - time.monotonic()))
        try:
            self.server.infer(next(self.ads), self.outputs, time.monotonic() + DEFAULT_TIMEOUT_S)
        except ScoringError as error:
            failure = error
        # From when the ad was due, so that time spent waiting for a free user counts.
        latency_ms = 1000 * (time.monotonic() - due)
        events.request.fire(
            request_type="gRPC", name="score", response_time=latency_ms, response_length=0, exception=failure
        )
