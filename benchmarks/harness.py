"""What the benchmarks share with each other and with the tests: ads, a stopwatch and real servers."""

import argparse
import io
import random
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from adsight.ads import ImageFile
from adsight.bundle import NORMS_FILE, Bundle, open_bundle, seal_bundle
from adsight.images.decoding import decode
from adsight.images.sources import ImageFinder
from adsight.results import expect_result
from adsight.scorer.base import ConcurrentScorer

ADSIGHT = str(Path(sys.executable).with_name("adsight"))


def ads_parser(description: str | None, count: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ads", nargs="+", metavar="ADS", help="files and folders of real ads")
    parser.add_argument("--count", type=int, default=count, help="how many of them to draw (default: %(default)s)")
    return parser


def chosen_ads(arguments: argparse.Namespace) -> list[Path]:
    ads = [Path(ad) for path in arguments.ads for ad in ImageFinder().expand(path)]
    return random.Random(0).sample(ads, min(arguments.count, len(ads)))


def another_version(folder: Path) -> Bundle:
    """A copy of the shipped bundle under a new id."""
    shipped = open_bundle()
    shutil.copytree(shipped.folder, folder)
    with (folder / NORMS_FILE).open("a") as norms:
        norms.write("\n")
    return seal_bundle(folder, shipped.preset, shipped.shapes, shipped.percentiles)


def encode(image: Image.Image, image_format: str, **options: Any) -> bytes:
    image.save(saved := io.BytesIO(), image_format, **options)
    return saved.getvalue()


def write_copies(ads: list[Path], folder: Path, size: tuple[int, int], image_format: str = "JPEG") -> list[Path]:
    """Each ad cropped and resized to `size`, at quality 90."""
    folder.mkdir()
    copies = [folder / f"{number:05}.{image_format.lower()}" for number in range(len(ads))]
    for ad, copy in zip(ads, copies, strict=True):
        ImageOps.fit(decode(ad.read_bytes()).image, size).save(copy, quality=90, compress_level=1, method=0)
    return copies


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def score_all(scorer: ConcurrentScorer, ads: Iterable[ImageFile], explain: bool = False) -> None:
    for outcome in scorer.stream(ads, explain=explain):
        expect_result(outcome)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(*(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)), "", sep="\n", flush=True)


def memory_mb(process: subprocess.Popen) -> float:
    """Proportional set size, which counts memory that the server's processes share once."""
    import psutil  # A machine that only checks its GPU need not have it.

    family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
    return sum(member.memory_full_info().pss for member in family) / 2**20


@contextmanager
def serving(
    *options: object, command: object = ADSIGHT, **popen_options: Any
) -> Iterator[tuple[subprocess.Popen, str]]:
    """Runs `adsight serve` on a free loopback port, and yields its process and its address."""
    arguments = [*map(str, [command, "serve", "--port", 0, *options])]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, **popen_options) as process:
        try:
            assert process.stdout
            ready = re.match(r"adsight is ready: \S+ on (\S+),", process.stdout.readline())
            assert ready, "the server did not start"
            yield process, ready[1]
        finally:
            process.terminate()
