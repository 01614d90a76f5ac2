"""Times each way to score beside FP32 ONNX Runtime, in one run: `python benchmarks/speed.py ADS...`."""

import argparse
import functools
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from adsight import Scorer
from adsight.concurrency import ConcurrentScorer, expect_result
from adsight.settings import Settings
from adsight.vocabulary import RULES
from adsight_client import Client
from harness import ADSIGHT, add_ads_argument, chosen_ads, seconds, serving, write_copies

BASELINE = "`Scorer`, ONNX Runtime FP32"
# The size, the format, and how many of the ads are used, as one in so many.
INPUTS = (((300, 250), "PNG", 1), ((1080, 1080), "JPEG", 1), ((1080, 1080), "WEBP", 2), ((4000, 4000), "JPEG", 5))
ROUNDS = 3


def score_all(scorer: ConcurrentScorer, ads: list[Path], explain: bool = False) -> None:
    for outcome in scorer.stream(ads, explain=explain):
        expect_result(outcome)


def command(*arguments: object) -> None:
    subprocess.run([ADSIGHT, *map(str, arguments)], check=True, capture_output=True)


def print_rates(ways: dict[str, ConcurrentScorer], inputs: dict[str, list[Path]], lone_ads: list[Path]) -> None:
    rates: dict[tuple[str, str], list[float]] = {(way, kind): [] for way in ways for kind in inputs}
    for _ in range(ROUNDS):  # Taking turns spreads the machine's drift over every way alike.
        for (way, kind), measured in rates.items():
            measured.append(len(inputs[kind]) / seconds(functools.partial(score_all, ways[way], inputs[kind])))
    median = {key: statistics.median(measured) for key, measured in rates.items()}

    print(f"| Ads a second | {' | '.join(inputs)} | One 1080x1080 JPEG alone |\n|{'---|' * (len(inputs) + 2)}")
    for way, scorer in ways.items():
        cells = [f"{median[way, kind]:.1f} ({median[way, kind] / median[BASELINE, kind]:.1f}x)" for kind in inputs]
        alone_s = statistics.median(seconds(functools.partial(scorer.score, ad)) for ad in lone_ads)
        print(f"| {way} | {' | '.join(cells)} | {1000 * alone_s:.0f} ms |", flush=True)


def print_explaining(ways: dict[str, ConcurrentScorer], inputs: dict[str, list[Path]]) -> None:
    print(f"\n| Time with `explain`, over time without | {' | '.join(inputs)} |\n|{'---|' * (len(inputs) + 1)}")
    for way, scorer in ways.items():
        ratios = [
            statistics.median(
                seconds(functools.partial(score_all, scorer, ads, explain=True))
                / seconds(functools.partial(score_all, scorer, ads))
                for _ in range(ROUNDS)
            )
            for ads in inputs.values()
        ]
        print(f"| {way} | {' | '.join(f'{ratio:.2f}x' for ratio in ratios)} |", flush=True)


def print_commands(model: str, address: str, ads: list[Path]) -> None:
    print(f"\n| Seconds, start to exit | One 1080x1080 JPEG | {len(ads)} of them |\n|---|---|---|")
    options = {
        "`adsight score --runtime onnxruntime --precision fp32`": [
            "score",
            "--model",
            model,
            "--runtime=onnxruntime",
            "--precision=fp32",
        ],
        "`adsight score`": ["score", "--model", model],
        "`adsight score --server`": ["score", "--server", address],
        "`adsight rank`": ["rank", "--model", model, *(f"--threshold={rule}=1" for rule in RULES)],
        "`adsight report`": ["report", "--model", model, "--out", str(ads[0].parent.with_name("report.html"))],
    }
    for name, flags in options.items():
        one, many = (
            min(seconds(functools.partial(command, *flags, path)) for _ in range(ROUNDS))
            for path in (ads[0], ads[0].parent)
        )
        print(f"| {name} | {one:.2f} | {many:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_ads_argument(parser, count=150)
    parser.add_argument("--model", default=Settings.model)
    arguments = parser.parse_args()
    ads, model = chosen_ads(arguments), arguments.model
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        inputs = {
            f"{width}x{height} {kind}": write_copies(ads[::every], folder / f"{width}{kind}", (width, height), kind)
            for (width, height), kind, every in INPUTS
        }
        _, address = stack.enter_context(serving("--model", model))
        ways: dict[str, ConcurrentScorer] = {
            BASELINE: Scorer(model, runtime="onnxruntime", precision="fp32"),
            "`Scorer`, ONNX Runtime int8": Scorer(model, runtime="onnxruntime"),
            "`Scorer`, OpenVINO FP32": Scorer(model, precision="fp32"),
            "**`Scorer`, OpenVINO int8 (default)**": Scorer(model),
            "**`Client` and `adsight serve`**": Client(address),
        }
        for scorer in ways.values():
            score_all(stack.enter_context(scorer), ads[:8])
        print(f"{ways[BASELINE].model_id}, {len(ads)} ads, {Settings().thread_count} cores\n", file=sys.stderr)
        print_rates(ways, inputs, inputs["1080x1080 JPEG"][:20])
        print_explaining(dict([*ways.items()][-2:]), inputs)
        print_commands(model, address, inputs["1080x1080 JPEG"])


if __name__ == "__main__":
    main()
