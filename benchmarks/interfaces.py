"""Every way to call adsight, on files of each format and size: `python benchmarks/interfaces.py ADS...`.

Each rate is followed by its share of the rate on 1080 px JPEGs. Those of the commands include their start-up.
"""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import ImageOps

from adsight import Scorer
from adsight.images.decoding import decode
from adsight.settings import Settings
from adsight_client import Client
from harness import ADSIGHT, ads_parser, chosen_ads, print_table, score_all, seconds, serving


@dataclass(frozen=True)
class Input:
    size: tuple[int, int]
    image_format: str
    options: dict[str, Any]
    mode: str = "RGB"
    stride: int = 1
    """One ad in so many is used."""


@dataclass(frozen=True)
class Way:
    run: Callable[[list[Path]], None]
    stride: int = 1
    rounds: int = 1


REFERENCE = "1080 JPEG"
# The PNGs have adaptive filters, and level 6 unless they say otherwise.
INPUTS = {
    REFERENCE: Input((1080, 1080), "JPEG", {"quality": 90}),
    "1024 PNG": Input((1024, 1024), "PNG", {}),
    "1024 PNG, RGBA, level 1": Input((1024, 1024), "PNG", {"compress_level": 1}, "RGBA"),
    "1024 WebP": Input((1024, 1024), "WEBP", {"quality": 90}),
    "1024 WebP, lossless": Input((1024, 1024), "WEBP", {"lossless": True}),
}
OTHER_SIZES = {
    f"{size[0]} {name}": Input(size, name.upper(), {"quality": 90, "compress_level": 1, "method": 0}, stride=stride)
    for size, stride in (((300, 250), 1), ((4000, 4000), 6))
    for name in ("JPEG", "PNG", "WebP")
}
SLOW_STRIDE = 6
ROUNDS = 3
COLD_ROUNDS = 7
# The least that any program must do to run these graphs.
BARE_START = """
import pathlib, sys
sys.modules["openvino.tools.ovc"] = None
import openvino
core = openvino.Core()
graphs = [core.import_model(path.read_bytes()[:-32], "CPU") for path in pathlib.Path(sys.argv[1]).glob("adsight/*")]
assert len(graphs) == 4
"""


def command(*arguments: object, **options: object) -> None:
    subprocess.run([*map(str, arguments)], check=True, capture_output=True, **options)  # type: ignore[call-overload]


def rank(model: str, ads: list[Path]) -> None:
    """It exits 1 if no ad passes, which is no fault here."""
    finished = subprocess.run([ADSIGHT, "rank", "--model", model, *ads], capture_output=True, text=True)
    scored = [line for line in finished.stdout.splitlines() if not json.loads(line).get("error")]
    assert len(scored) == len(ads), finished.stdout + finished.stderr


def write_inputs(ads: list[Path], folder: Path, kind: Input) -> list[Path]:
    def write(number: int, ad: Path) -> Path:
        copy = folder / f"{number:05}.{kind.image_format.lower()}"
        ImageOps.fit(decode(ad.read_bytes()).image, kind.size).convert(kind.mode).save(copy, **kind.options)
        return copy

    folder.mkdir()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [*pool.map(write, range(len(ads)), ads[:: kind.stride])]


def rates_of(way: Way, inputs: dict[str, list[Path]]) -> list[str]:
    """The inputs take turns, so that a slow spell of the machine falls on them all."""
    files = [ads[:: way.stride] for ads in inputs.values()]
    rounds = [[len(ads) / seconds(functools.partial(way.run, ads)) for ads in files] for _ in range(way.rounds)]
    rates = dict(zip(inputs, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    return [f"{rate:.1f} ({rate / rates[REFERENCE]:.0%})" for rate in rates.values()]


def print_interfaces(model: str, address: str, inputs: dict[str, list[Path]], folder: Path) -> None:
    def whole_command(*arguments: object) -> Callable[[list[Path]], None]:
        return lambda ads: command(ADSIGHT, *arguments, *ads)

    with (
        Scorer(model) as scorer,
        Scorer(model, runtime="onnxruntime", precision="fp32") as baseline,
        Client(address) as client,
    ):
        running = {
            "`Scorer`, FP32 ONNX Runtime": Way(functools.partial(score_all, baseline), SLOW_STRIDE),
            "`Scorer`": Way(functools.partial(score_all, scorer), rounds=ROUNDS),
            "`Scorer`, `explain`": Way(functools.partial(score_all, scorer, explain=True), SLOW_STRIDE),
            "`Client`": Way(functools.partial(score_all, client), rounds=ROUNDS),
            "`Client`, `explain`": Way(functools.partial(score_all, client, explain=True), SLOW_STRIDE),
        }
        rows = []
        for name, way in running.items():
            way.run(inputs[REFERENCE][:: way.stride])  # Graphs are loaded as the load asks for them.
            rows.append([name, *rates_of(way, inputs)])
    commands = {
        "`adsight score`": Way(whole_command("score", "--model", model)),
        "`adsight score --server`": Way(whole_command("score", "--server", address)),
        "`adsight rank`": Way(functools.partial(rank, model), SLOW_STRIDE),
        "`adsight report`": Way(whole_command("report", "--model", model, "--out", folder / "ads.html"), SLOW_STRIDE),
    }
    rows += [[name, *rates_of(way, inputs)] for name, way in commands.items()]
    cold = (seconds(functools.partial(command, ADSIGHT, "score", "--model", model, ads[0])) for ads in inputs.values())
    rows.append(["`adsight score`, one file: seconds", *(f"{each:.2f}" for each in cold)])
    weights = (statistics.mean(ad.stat().st_size for ad in ads) for ads in inputs.values())
    rows.append(["A file: kB", *(f"{each / 1000:.0f}" for each in weights)])
    print_table(["Ads a second", *inputs], rows)


def print_cold_start(model: str, ad: Path, cache: Path) -> None:
    score = functools.partial(
        command, ADSIGHT, "score", "--model", model, ad, env=os.environ | {"XDG_CACHE_HOME": str(cache)}
    )
    first = seconds(score)
    rounds = [
        (seconds(score), seconds(lambda: command(sys.executable, "-c", BARE_START, cache))) for _ in range(COLD_ROUNDS)
    ]
    cold, bare = map(statistics.median, zip(*rounds, strict=True))
    print(f"A cold `adsight score one.jpg` takes {cold:.2f} s, which is {cold / bare:.1f}x the {bare:.2f} s", end=" ")
    print(
        f"of importing OpenVINO and loading the compiled graphs. The first, which compiles them, takes {first:.1f} s."
    )


def main() -> None:
    parser = ads_parser(__doc__, count=48)
    parser.add_argument("--model", default=Settings.model)
    parser.add_argument("--other-sizes", action="store_true", help="add files of 300x250 and 4000x4000")
    arguments = parser.parse_args()
    ads, model = chosen_ads(arguments), arguments.model
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kinds = INPUTS | (OTHER_SIZES if arguments.other_sizes else {})
        inputs = {name: write_inputs(ads, folder / name, kind) for name, kind in kinds.items()}
        print_interfaces(model, stack.enter_context(serving("--model", model))[1], inputs, folder)
        print_cold_start(model, inputs[REFERENCE][0], folder / "cache")


if __name__ == "__main__":
    main()
