"""HTTP against gRPC on one server, in alternating rounds: `python benchmarks/protocols.py ADS...`."""

import functools
import json
import statistics
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import psutil

from adsight.triton.listener import LOOPBACK, Listener
from adsight_client import Client
from adsight_client.client import DEFAULT_IN_FLIGHT
from harness import ads_parser, chosen_ads, print_table, seconds, serving

ROUNDS = 6
EXPLAINED_SHARE = 4


def processor_seconds() -> float:
    """Of this client and the whole server."""
    return sum(sum(each.cpu_times()[:2]) for each in [psutil.Process(), *psutil.Process().children(recursive=True)])


def compare(ways: Sequence[Callable[[], list[Any]]], count: int) -> list[str]:
    http_scores, grpc_scores = (way() for way in ways)  # It also warms the server.
    assert http_scores == grpc_scores
    rates, spent = (list[float](), list[float]()), [0.0, 0.0]
    for turn in range(ROUNDS):
        for side in (turn % 2, 1 - turn % 2):
            before = processor_seconds()
            rates[side].append(count / seconds(ways[side]))
            spent[side] += processor_seconds() - before
    shares = [http / grpc for http, grpc in zip(*rates, strict=True)]
    return [
        *(f"{statistics.median(each):.1f}" for each in rates),
        f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})",
        *(f"{1000 * each / count / ROUNDS:.0f}" for each in spent),
    ]


def main() -> None:
    ads = chosen_ads(ads_parser(__doc__, count=48).parse_args())
    port, own = Listener(port=0, http_port=0).checked().http_port, threading.local()

    def post(explain: bool, ad: Path) -> Any:
        own.connection = getattr(own, "connection", None) or HTTPConnection(LOOPBACK, port)
        own.connection.request("POST", f"/v1/score?explain={explain}", ad.read_bytes())
        return json.load(own.connection.getresponse())["scores"]

    def over_http(chosen: list[Path], explain: bool) -> list[Any]:
        return [*pool.map(functools.partial(post, explain), chosen)]

    def over_grpc(chosen: list[Path], explain: bool) -> list[Any]:
        return [outcome.to_dict()["scores"] for outcome in client.stream(chosen, explain=explain)]

    rows = []
    with (
        serving("--http-port", port) as (_, address),
        Client(address) as client,
        ThreadPoolExecutor(DEFAULT_IN_FLIGHT) as pool,
    ):
        for name, chosen, explain in (("Scored", ads, False), ("Explained", ads[::EXPLAINED_SHARE], True)):
            ways = [functools.partial(way, chosen, explain) for way in (over_http, over_grpc)]
            rows.append([name, *compare(ways, len(chosen))])
    print_table(["", "HTTP, ads/s", "gRPC, ads/s", "HTTP's share", "HTTP, processor ms", "gRPC, processor ms"], rows)


if __name__ == "__main__":
    main()
