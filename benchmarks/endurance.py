"""Overload, crashes and long jobs against real servers on loopback: `python benchmarks/endurance.py ADS...`.

It takes about a quarter of an hour on two cores, stops by itself, and exits 1 if a promise was broken.
"""

import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil

from adsight import Failure, Result
from adsight.bundle import open_bundle
from adsight_client import Client
from harness import ADSIGHT, ads_parser, another_version, chosen_ads, memory_mb, seconds, serving, write_copies

Checks = Iterator[tuple[bool, str]]
OVERLOAD, OVERLOAD_S, JOB_ADS, LONG_JOB_ADS = 5, 60, 2000, 10_000
WARM_UP_ADS = 100


def codes(outcomes: list[Result | Failure]) -> Counter[str]:
    return Counter("scored" if isinstance(each, Result) else each.code.value for each in outcomes)


def linked_copies(ads: list[Path], count: int) -> Path:
    folder = Path(tempfile.mkdtemp(dir=ads[0].parent.parent))
    for number in range(count):
        os.link(ads[number % len(ads)], folder / f"{number:05}.jpg")
    return folder


def start_job(folder: Path, *addresses: str) -> subprocess.Popen:
    command = [ADSIGHT, "score", str(folder), "--out", f"{folder}.jsonl", "--server", ",".join(addresses)]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


def wait_for_lines(job: subprocess.Popen, folder: Path, count: int) -> None:
    out = Path(f"{folder}.jsonl")
    while job.poll() is None and not (out.exists() and out.read_bytes().count(b"\n") >= count):
        time.sleep(0.1)


def each_scored_once(folder: Path, what_happened: str) -> tuple[bool, str]:
    rows = [json.loads(line) for line in Path(f"{folder}.jsonl").read_text().splitlines()]
    scored = [row["file"] for row in rows if "scores" in row]
    whole = len(rows) == len(scored) and scored == sorted(map(str, folder.iterdir()))
    return whole, f"{what_happened}: {len(rows)} results, {len(set(scored))} different ads scored"


def overload(ads: list[Path], scale: float) -> Checks:
    with serving() as (server, address), Client(address) as client, Client(address, in_flight=200, retries=0) as flood:
        client.score_many(ads)
        capacity = len(ads) / seconds(lambda: client.score_many(ads))
        normal_s = statistics.median(seconds(lambda: client.score(ads[0])) for _ in range(20))
        rate, started, calls, memory = OVERLOAD * capacity, time.monotonic(), [], [memory_mb(server)]
        for number in range(round(rate * OVERLOAD_S * scale)):
            time.sleep(max(0, started + number / rate - time.monotonic()))
            calls.append(flood.submit(ads[number % len(ads)]))
            if number % round(5 * rate) == 0:
                memory.append(memory_mb(server))
        ended = time.monotonic()
        answers = codes([call.result(timeout=60) for call in calls])
        yield (
            answers.keys() == {"scored", "unavailable"} and server.poll() is None,
            f"{len(calls) / (ended - started):.0f} ads a second for {ended - started:.0f} s against a capacity of "
            f"{capacity:.0f}: {dict(answers)}",
        )
        yield (
            max(memory) < 1.25 * memory[0],
            f"server memory before the overload {memory[0]:.0f} MB, at its peak {max(memory):.0f} MB",
        )
        while seconds(lambda: client.score(ads[0])) > 1.5 * normal_s and time.monotonic() < ended + 10:
            pass
        recovery_s = time.monotonic() - ended
        yield (
            recovery_s < 5,
            f"latency was back within 1.5x of its normal {1000 * normal_s:.0f} ms after {recovery_s:.1f} s",
        )


def kills(ads: list[Path], scale: float) -> Checks:
    count = round(JOB_ADS * scale)
    with serving() as (_, survivor), serving() as (doomed, other):
        job = start_job(folder := linked_copies(ads, count), survivor, other)
        wait_for_lines(job, folder, count // 3)
        for member in [parent := psutil.Process(doomed.pid), *parent.children(recursive=True)[1:]]:
            member.kill()
        job.wait()
        yield each_scored_once(folder, "one of two replicas killed")

        folder = linked_copies(ads, count)
        for quarter in (1, 2, 3):
            wait_for_lines(job := start_job(folder, survivor), folder, quarter * count // 4)
            job.kill()
            job.wait()
        start_job(folder, survivor).wait()
        yield each_scored_once(folder, "the job killed three times")


def rollout(ads: list[Path], _scale: float) -> Checks:
    newer = another_version(ads[0].parent.with_name("bundle"))
    with ExitStack() as stack:
        replicas = [stack.enter_context(serving()) for _ in range(2)]
        client = stack.enter_context(Client([address for _, address in replicas]))
        is_over, pool = threading.Event(), stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(is_over.set)
        feed = itertools.takewhile(lambda _: not is_over.is_set(), itertools.cycle(ads))
        job = pool.submit(client.score_many, feed)
        for server, address in replicas:
            time.sleep(1)
            server.terminate()
            server.wait()
            stack.enter_context(serving("--port", address.partition(":")[2], "--model", newer.folder))
            time.sleep(2)  # A client tries a lost replica again within a second.
        is_over.set()
        models = Counter(each.model if isinstance(each, Result) else each.code for each in job.result())
    yield models.keys() == {open_bundle().id, newer.id}, f"a new bundle rolled out across two replicas: {dict(models)}"


def damage(ads: list[Path], _scale: float) -> Checks:
    rng = random.Random(0)
    whole = [ad.read_bytes() for ad in ads]
    damaged = [rng.choice([file[: rng.randrange(len(file))], rng.randbytes(999)]) for file in whole[: len(whole) // 9]]
    rng.shuffle(mixed := whole + damaged)
    with serving() as (_, address), Client(address) as client:
        alone = {file: client.score(file) for file in whole}
        outcomes = client.score_many(mixed)
    same = sum(alone.get(file) == outcome for file, outcome in zip(mixed, outcomes, strict=True))
    as_promised = same == len(whole) and codes(outcomes)["unreadable_image"] == len(damaged)
    yield as_promised, f"{dict(codes(outcomes))}; {same} of {len(whole)} good ads scored exactly as they do alone"


def memory(ads: list[Path], scale: float) -> Checks:
    short, long = round(LONG_JOB_ADS * scale / 10), round(LONG_JOB_ADS * scale)
    with serving() as (server, address):
        with Client(address) as client:  # Each thread loads its graphs and buffers when it is first needed.
            client.score_many(ads * max(1, WARM_UP_ADS // len(ads)))
        client_mb, server_mb = [], []
        for count in (short, long, long):
            job = start_job(linked_copies(ads, count), address)
            peak_bytes, watched = 0, psutil.Process(job.pid)
            while job.poll() is None:
                peak_bytes = max(peak_bytes, watched.memory_info().rss)
                time.sleep(0.2)
            assert job.returncode == 0
            client_mb.append(peak_bytes / 2**20)
            server_mb.append(memory_mb(server))
    yield (
        server_mb[2] < 1.05 * server_mb[0],
        f"server memory after {short:,} ads {server_mb[0]:.0f} MB, after {2 * long:,} more {server_mb[2]:.0f} MB",
    )
    yield (
        client_mb[1] < 1.05 * client_mb[0],
        f"client's peak memory for {short:,} files {client_mb[0]:.0f} MB, for {long:,} {client_mb[1]:.0f} MB",
    )


TRIALS = {trial.__name__: trial for trial in (overload, kills, rollout, damage, memory)}


def main() -> int:
    parser = ads_parser(__doc__, count=270)
    parser.add_argument("--only", choices=TRIALS, action="append")
    parser.add_argument("--scale", type=float, default=1, help="of each trial's length (default: %(default)s)")
    arguments = parser.parse_args()
    broken = 0
    with tempfile.TemporaryDirectory() as folder:
        ads = write_copies(chosen_ads(arguments), Path(folder, "ads"), (1080, 1080))
        for name in arguments.only or TRIALS:
            for held, finding in TRIALS[name](ads, arguments.scale):
                print(f"{'ok    ' if held else 'BROKEN'} {name}: {finding}", flush=True)
                broken += not held
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
