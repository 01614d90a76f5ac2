"""The whole screen of 1024 px PNGs beside stock RapidOCR, which only reads them: `python benchmarks/reading.py ADS`."""

import functools
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rapidocr import RapidOCR

from adsight import Scorer
from adsight.system.command_line import add_settings_options, chosen_settings
from adsight_client import Client
from harness import ads_parser, chosen_ads, print_table, score_all, seconds, serving, write_copies

ROUNDS = 3


def main() -> None:
    parser = ads_parser(__doc__, 48)
    add_settings_options(parser)
    arguments = parser.parse_args()
    settings = chosen_settings(arguments)
    options = [part for name, value in settings.items() for part in (f"--{name}", value)]
    with (
        tempfile.TemporaryDirectory() as folder,
        Scorer(**settings) as scorer,
        serving(*options) as (_, address),
        Client(address) as client,
    ):
        ads, cores = (
            write_copies(chosen_ads(arguments), Path(folder, "ads"), (1024, 1024), "PNG"),
            scorer.settings.thread_count,
        )
        quiet = {"Global.log_level": "error"}
        stock = RapidOCR(params=quiet)
        engines = [RapidOCR(params=quiet | {"EngineConfig.onnxruntime.intra_op_num_threads": 1}) for _ in range(cores)]

        def on_each_core(part: list[Path]) -> None:
            with ThreadPoolExecutor(cores) as pool:
                [*pool.map(lambda core: [*map(engines[core], part[core::cores])], range(cores))]

        ways: dict[str, Callable[[list[Path]], object]] = {
            "Stock RapidOCR, reading only": lambda part: [*map(stock, part)],
            "... with an engine for each core": on_each_core,
            "adsight's whole screen, in process": functools.partial(score_all, scorer, explain=True),
            "... over gRPC": functools.partial(score_all, client, explain=True),
        }
        for way in [*ways.values()][2:]:
            way(ads[: 8 * cores])
        for way in [*ways.values()][:2]:
            way(ads[:cores])
        # The ways take turns, so that a change in the machine's speed falls on all alike.
        times = [
            [seconds(functools.partial(way, ads[turn::ROUNDS])) for way in ways.values()] for turn in range(ROUNDS)
        ]
    rates = [len(ads) / ROUNDS / statistics.mean(column) for column in zip(*times, strict=True)]
    rows = [[name, f"{rate:.1f}", f"{rate / rates[0]:.1f}x"] for name, rate in zip(ways, rates, strict=True)]
    print_table([scorer.model_id, "Ads a second", "Over stock"], rows)


if __name__ == "__main__":
    main()
