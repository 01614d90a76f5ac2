"""What ships, beside the paper's stack and beside stock serving, in one run: `python benchmarks/speed.py ADS...`."""

import functools
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from adsight import Ad, Scorer
from adsight.bundle import open_bundle
from adsight.pipeline import run_one
from adsight.settings import Settings
from adsight.steps.base import RunStep
from adsight.triton.listener import Listener
from adsight_client import Client
from arithmetic import gigaflops, peak_gigaflops
from baselines import StockServer, eager_steps, steps_of
from harness import ads_parser, chosen_ads, print_table, score_all, seconds, serving, write_copies
from stock_steps import stock_step

ROUNDS, PAPER_ADS, PROFILED_ADS = 3, 12, 12
INT8_STEPS = ("detector", "saliency")
PAPER = "(a) `paper` in eager PyTorch, in process"
STOCK = "(b) Our networks on stock ONNX Runtime, over gRPC"
ONNX_RUNTIME = "`Scorer` on FP32 ONNX Runtime, with our decoding and threads"
IN_PROCESS = "`Scorer`, as shipped"
SHIPPED = "**(c) `adsight serve`, as shipped, over gRPC**"


def print_rates(ways: dict[str, tuple[Callable[[list[Path]], object], list[Path]]]) -> None:
    measured: dict[str, list[float]] = {name: [] for name in ways}
    for score, ads in ways.values():
        score(ads[:4])
    for _ in range(ROUNDS):  # Taking turns spreads the machine's drift over every way alike.
        for name, (score, ads) in ways.items():
            measured[name].append(len(ads) / seconds(functools.partial(score, ads)))
    rates = {name: statistics.median(each) for name, each in measured.items()}
    print_table(
        ["Way", "Ads a second", "Over (a)", "Over (b)"],
        (
            [name, f"{rate:.1f}", *(f"{rate / rates[each]:.1f}x" for each in (PAPER, STOCK))]
            for name, rate in rates.items()
        ),
    )
    print(f"gRPC keeps {rates[SHIPPED] / rates[IN_PROCESS]:.0%} of the rate in process.\n")


def processor_ms(steps: dict[str, RunStep], ads: list[Path]) -> Counter[str]:
    """Each step's time for one ad, summed over the threads that it keeps busy."""
    spent: Counter[str] = Counter()
    run_one(steps.values(), Ad(ads[0]).to_tensors())
    for ad in ads:
        tensors = Ad(ad).to_tensors()
        for name, run in steps.items():
            started = time.process_time()
            tensors = run_one([run], tensors)
            spent[name] += 1000 * (time.process_time() - started) / len(ads)  # type: ignore[assignment]
    return spent


def print_steps(model: str, paper: dict[str, RunStep], ads: list[Path]) -> None:
    bundle, peaks = open_bundle(model), {precision: peak_gigaflops(precision) for precision in ("fp32", "int8")}
    ours, theirs = gigaflops(bundle.preset, ads[0]), gigaflops("paper", ads[0])
    columns = [
        (processor_ms(paper, ads), theirs, ()),
        (processor_ms(steps_of(bundle, Settings(), stock_step), ads), ours, ()),
        (processor_ms(steps_of(bundle, Settings(threads=1)), ads), ours, INT8_STEPS),
    ]

    def cells(step: str) -> list[str]:
        return [
            cell
            for spent, work, in_int8 in columns
            for floor in [1000 * work[step] / peaks["int8" if step in in_int8 else "fp32"]]
            for cell in (f"{spent[step]:.1f} ({spent[step] / spent.total():.0%})", f"{floor:.1f}" if work[step] else "")
        ]

    header = ["Processor ms for an ad", *(name for way in "abc" for name in (f"({way})", "Floor"))]
    print_table(header, ([step, *cells(step)] for step in paper))
    print(f"(a) has {sum(theirs.values()):.0f} GFLOP and {bundle.preset} {sum(ours.values()):.1f}.", end=" ")
    print(f"One core peaks at {peaks['fp32']:.0f} GFLOP/s in FP32 and {peaks['int8']:.0f} in int8.")


def main() -> None:
    parser = ads_parser(__doc__, count=240)
    parser.add_argument("--model", default=Settings.model)
    arguments = parser.parse_args()
    model, paper = arguments.model, eager_steps("paper")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ads = write_copies(chosen_ads(arguments), folder / "ads", (1080, 1080))
        stock = stack.enter_context(StockServer(Settings(str(open_bundle(model).folder)), Listener(port=0)))
        scorers = {
            STOCK: Client(stock.address),
            ONNX_RUNTIME: Scorer(model, runtime="onnxruntime", precision="fp32"),
            IN_PROCESS: Scorer(model),
            SHIPPED: Client(stack.enter_context(serving("--model", model))[1]),
        }
        print(f"{scorers[SHIPPED].model_id}, {len(ads)} ads, {Settings().thread_count} cores\n")
        print_rates(
            {
                PAPER: (lambda some: [run_one(paper.values(), Ad(ad).to_tensors()) for ad in some], ads[:PAPER_ADS]),
                **{
                    name: (functools.partial(score_all, stack.enter_context(each)), ads)
                    for name, each in scorers.items()
                },
            }
        )
        print_steps(model, paper, ads[:PROFILED_ADS])


if __name__ == "__main__":
    main()
