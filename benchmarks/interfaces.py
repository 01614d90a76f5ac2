"""Every way to call adsight, on small and large files of each format: `python benchmarks/interfaces.py ADS...`."""

import functools
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from adsight import Scorer
from adsight.settings import Settings
from adsight.vocabulary import RULES
from adsight_client import Client
from harness import ADSIGHT, ads_parser, chosen_ads, print_table, score_all, seconds, serving, write_copies

# Each size, and how many of the ads are used at it, as one in so many.
SIZES = {(300, 250): 1, (1080, 1080): 1, (4000, 4000): 6}
FORMATS = ("JPEG", "PNG", "WEBP")
COLD_ROUNDS = 7
# The least that any program must do to run these graphs.
BARE_START = """
import pathlib, sys
sys.modules["openvino.tools.ovc"] = None
import openvino
core = openvino.Core()
graphs = [core.import_model(path.read_bytes()[32:], "CPU") for path in pathlib.Path(sys.argv[1]).glob("adsight/*")]
assert len(graphs) == 4
"""


def command(*arguments: object, **options: object) -> None:
    subprocess.run([*map(str, arguments)], check=True, capture_output=True, **options)  # type: ignore[call-overload]


def print_interfaces(model: str, address: str, inputs: dict[str, list[Path]], folder: Path) -> None:
    def whole_command(*arguments: object) -> Callable[[list[Path]], None]:
        return lambda ads: command(ADSIGHT, *arguments, *ads)

    with (
        Scorer(model) as scorer,
        Scorer(model, runtime="onnxruntime", precision="fp32") as baseline,
        Client(address) as client,
    ):
        ways: dict[str, Callable[[list[Path]], None]] = {
            "`Scorer`, FP32 ONNX Runtime": functools.partial(score_all, baseline),
            "`Scorer`": functools.partial(score_all, scorer),
            "`Scorer`, `explain`": functools.partial(score_all, scorer, explain=True),
            "`Client`": functools.partial(score_all, client),
            "`Client`, `explain`": functools.partial(score_all, client, explain=True),
            "`adsight score`": whole_command("score", "--model", model),
            "`adsight score --server`": whole_command("score", "--server", address),
            "`adsight rank`": whole_command("rank", "--model", model, *(f"--threshold={rule}=1" for rule in RULES)),
            "`adsight report`": whole_command("report", "--model", model, "--out", folder / "report.html"),
        }
        for way in ways.values():
            way(next(iter(inputs.values()))[:4])
        # By input first, so that the ways that are compared run close together.
        rates = {
            (name, kind): len(ads) / seconds(functools.partial(way, ads))
            for kind, ads in inputs.items()
            for name, way in ways.items()
        }
    rows = [[name, *(f"{rates[name, kind]:.1f}" for kind in inputs)] for name in ways]
    cold = (seconds(functools.partial(command, ADSIGHT, "score", "--model", model, ads[0])) for ads in inputs.values())
    print_table(
        ["Ads a second", *inputs], [*rows, ["`adsight score`, one file: seconds", *(f"{each:.2f}" for each in cold)]]
    )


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
    parser = ads_parser(__doc__, count=60)
    parser.add_argument("--model", default=Settings.model)
    arguments = parser.parse_args()
    ads, model = chosen_ads(arguments), arguments.model
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        inputs = {
            f"{size[0]} {kind}": write_copies(ads[:: SIZES[size]], folder / f"{size[0]}{kind}", size, kind)
            for size, kind in itertools.product(SIZES, FORMATS)
        }
        print_interfaces(model, stack.enter_context(serving("--model", model))[1], inputs, folder)
        print_cold_start(model, inputs["1080 JPEG"][0], folder / "cache")


if __name__ == "__main__":
    main()
