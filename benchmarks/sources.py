"""Each way in beside local files: `python benchmarks/sources.py ADS... [--memory]`.

The servers run on loopback, and on the same cores as the scorer.
"""

import functools
import itertools
import json
import os
import statistics
import subprocess
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from PIL import Image

from adsight import Result, Scorer
from adsight.images.sources import ImageFinder
from adsight.results import expect_result
from adsight.settings import Settings
from adsight.sources import remote
from adsight_client import cluster
from adsight_client.inputs import list_ads, unpacked
from adsight_client.jobs import Job
from adsight_client.manifests import Manifests
from adsight_client.parquet.results import ParquetResults
from harness import ADSIGHT, ads_parser, chosen_ads, print_table, write_copies
from services import Files, ray_cluster, s3_server, web_server

SIZE = (1080, 1080)
ROUNDS = 3
WEB_DELAY_S = 0.05
RAY_TASKS_A_CORE = 8
JOB_SIZES = (2_000, 20_000)

type Way = Callable[[], Iterable[Any]]


class DistantFiles(Files):
    def send_head(self) -> Any:
        time.sleep(WEB_DELAY_S)
        return super().send_head()


class Measured(NamedTuple):
    rate: float
    busy_ms: float
    """This process's processor time for an ad."""
    results: list[Result]


def measured(way: Way) -> Measured:
    started, busy = time.perf_counter(), time.process_time()
    results = [*map(expect_result, way())]
    count = len(results)
    return Measured(count / (time.perf_counter() - started), 1000 * (time.process_time() - busy) / count, results)


def write_tar(path: Path, files: Iterable[Path]) -> Path:
    with tarfile.open(path, "w") as archive:
        for number, file in enumerate(files):
            archive.add(file, f"{number:05}{file.suffix}")
    return path


def print_sources(scorer: Scorer, ads: list[Path], folder: Path) -> None:
    jpegs, pngs = (write_copies(ads, folder / kind, SIZE, kind) for kind in ("JPEG", "PNG"))
    tar = write_tar(folder / "ads.tar", jpegs)
    with zipfile.ZipFile(folder / "ads.zip", "w") as archive:
        for file in jpegs:
            archive.write(file, file.name)
    pictures = [Image.open(file).convert("RGB") for file in pngs]
    floats = [np.asarray(each).transpose(2, 0, 1).astype(np.float32, order="C") / 255 for each in pictures]

    def named(*paths: object) -> Way:
        finder = ImageFinder()
        return lambda: scorer.stream(unpacked(list_ads([*map(str, paths)], finder, Manifests()), finder))

    with s3_server() as environment, web_server(folder, DistantFiles) as site:
        os.environ.update(environment, no_proxy="*")
        (bucket := remote.filesystem("s3://ads")).mkdir("ads")
        bucket.put([*map(str, [*jpegs, tar])], [*(f"ads/new/{file.name}" for file in jpegs), "ads/ads.tar"])
        # Each group's first way is its baseline.
        groups: list[dict[str, Way]] = [
            {
                "Local JPEGs": named(folder / "JPEG"),
                "Local tar": named(tar),
                "Local zip": named(folder / "ads.zip"),
                f"URLs, {WEB_DELAY_S * 1000:.0f} ms away": named(*(f"{site}/JPEG/{file.name}" for file in jpegs)),
                "S3 prefix": named("s3://ads/new/"),
                "Tar in S3": named("s3://ads/ads.tar"),
            },
            {
                "Local PNGs": named(folder / "PNG"),
                "PIL images": lambda: scorer.stream(pictures),
                "Float arrays": lambda: scorer.stream(floats),
            },
        ]
        ways = {name: way for group in groups for name, way in group.items()}
        for way in ways.values():
            list(itertools.islice(way(), 2))
        rounds = [{name: measured(ways[name]) for name in [*ways][:: (-1) ** turn]} for turn in range(ROUNDS)]

    rows = []
    for group in groups:
        baseline = next(iter(group))
        for name in group:
            assert [each.scores for each in rounds[0][name].results] == [
                each.scores for each in rounds[0][baseline].results
            ]
            rate = statistics.median(each[name].rate for each in rounds)
            busy_ms = statistics.median(each[name].busy_ms for each in rounds)
            share = statistics.median(each[name].rate / each[baseline].rate for each in rounds)
            rows.append([name, f"{rate:.1f}", f"{share:.0%}", f"{busy_ms:.0f}"])
    print_table(["Way in", "Ads/s", "Of local files", "Processor ms an ad"], rows)


def print_ray(scorer: Scorer, model: str, folder: Path) -> None:
    """Local files are scored before the cluster starts and after it stops, so that they bear none of its cost."""
    cores = scorer.settings.thread_count
    files = itertools.cycle(map(str, sorted((folder / "JPEG").iterdir())))
    paths = [*itertools.islice(files, RAY_TASKS_A_CORE * cores * cluster.ADS_A_THREAD)]
    local = functools.partial(measured, lambda: scorer.stream(paths))
    before = local()
    with ray_cluster([cores]) as nodes, ExitStack() as stack:
        os.environ.update(nodes.environment)
        started = time.perf_counter()
        stack.enter_context(cluster.connected(nodes.address))
        worker = stack.enter_context(Scorer(model, threads=1))
        nothing = stack.enter_context(ParquetResults(str(folder / "none.parquet"), worker.model_id, None, str))

        def on_ray(some: list[str]) -> Iterator[cluster.Outcome]:
            ads = list_ads(some, finder := ImageFinder(), Manifests())
            return cluster.scored_on_cluster(Job(worker, worker.model_id, (), ads, None, None, finder), nothing, False)

        count = len([*on_ray(paths[: cores * cluster.ADS_A_THREAD])])
        first_s = time.perf_counter() - started
        busy_s = descendants_busy_s()
        rate, busy_ms, results = measured(lambda: on_ray(paths))
        busy_ms += 1000 * (descendants_busy_s() - busy_s) / len(paths)
    assert {each.file: each.scores for each in results} == {each.file: each.scores for each in before.results}
    after = local()
    local_rate, local_ms = (before.rate + after.rate) / 2, (before.busy_ms + after.busy_ms) / 2
    print(
        f"Ray scores {len(paths)} ads at {rate:.1f} a second, {rate / local_rate:.0%} of {local_rate:.1f} without it,"
    )
    print(f"with {busy_ms:.0f} processor ms an ad in all its processes, against {local_ms:.0f}.")
    print(f"It first takes {first_s - count / rate:.0f} s to connect and to load the model in each worker.")


def descendants_busy_s() -> float:
    return sum(sum(each.cpu_times()[:2]) for each in psutil.Process().children(recursive=True))


def print_memory(model: str, ads: list[Path], folder: Path) -> None:
    """The whole command, into Parquet. Half of the ads are URLs in a manifest, and half are in a tar on the web."""
    files = write_copies(ads, folder / "ads", (512, 512))
    with web_server(folder) as site:
        for size in JOB_SIZES:
            half = [*itertools.islice(itertools.cycle(files), size // 2)]
            write_tar(folder / "ads.tar", half)
            lines = [{"file": f"ads/{file.name}", "id": number} for number, file in enumerate(half)]
            (folder / "ads.jsonl").write_text("\n".join(map(json.dumps, [*lines, {"file": "ads.tar"}])))
            command = [ADSIGHT, "score", f"{site}/ads.jsonl", "--model", model, "--out", f"{folder}/{size}.parquet"]
            _, status, usage = os.wait4(subprocess.Popen(command, env=os.environ | {"no_proxy": "*"}).pid, 0)
            assert not status
            print(f"{size:,} ads: at most {usage.ru_maxrss / 1024:.0f} MB resident", flush=True)


def main() -> None:
    parser = ads_parser(__doc__, count=64)
    parser.add_argument("--model", default=Settings.model)
    parser.add_argument("--memory", action="store_true", help="measure a short and a long job's memory instead")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.memory:
            print_memory(arguments.model, chosen_ads(arguments), Path(folder))
            return
        with Scorer(arguments.model) as scorer:
            print_sources(scorer, chosen_ads(arguments), Path(folder))
            print_ray(scorer, arguments.model, Path(folder))


if __name__ == "__main__":
    main()
