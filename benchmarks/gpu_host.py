"""What would cap a GPU server, measured without a GPU: `python benchmarks/gpu_host.py ADS...`.

The GPU repository runs behind the gate on loopback, with Python steps that answer at once in place of its engines.
They keep every tensor in the host's memory, so Triton copies features here that would stay on a GPU.
"""

import math
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
import psutil
from google.protobuf.json_format import MessageToDict

from adsight.bundle import open_bundle
from adsight.ensemble import GRAPH_STEPS, MAX_REQUEST_ADS, graph_steps
from adsight.settings import Settings
from adsight.system import malloc
from adsight.triton.gpu import GpuServer, read_config
from adsight.triton.installation import Installation, find_installation
from adsight.triton.listener import Listener
from adsight.triton.repository import write_python_model
from adsight_client import Client
from harness import ads_parser, chosen_ads, print_table, score_all, write_copies

RATES = (2000, 5000)
CALLERS = 16
PARTS = ("Decoding", "The rest of preprocess", "Triton", "The gate", "The client", "Stand-ins' Python")
_STAND_IN = """
    import sys
    sys.path.append({benchmarks!r})
    import stand_ins
    load_step = staticmethod(stand_ins.stand_in)
"""
_SERVER = "import sys, gpu_host; gpu_host.serve(*sys.argv[1:])"


class StandInServer(GpuServer):
    def find_triton(self, settings: Settings) -> Installation:
        return find_installation()


def write_repository(folder: Path, model: str) -> None:
    """The GPU's, with stand-ins."""
    from adsight_export.engines import plan_path
    from adsight_export.gpu_repository import write_gpu_repository
    from adsight_export.probes import probe_tensors

    bundle = open_bundle(model)
    for step in graph_steps(bundle.shapes):
        plan_path(folder.parent, step).touch()
    write_gpu_repository(folder, Settings(model), folder.parent)
    sample = probe_tensors(bundle)[0]
    made = (tensor.name for step in graph_steps(bundle.shapes) for tensor in step.outputs)
    np.savez(folder / "sample.npz", **{name: sample[name] for name in made})  # type: ignore[arg-type]
    for name in GRAPH_STEPS:
        config = MessageToDict(read_config(folder, name), preserving_proto_field_name=True)
        del config["platform"], config["model_warmup"]
        write_python_model(folder, config, Settings(model, threads=1))
    for name in ("preprocess", *GRAPH_STEPS):
        with (folder / name / "1/model.py").open("a") as source:
            source.write(_STAND_IN.format(benchmarks=str(Path(__file__).parent)))


def serve(repository: str) -> None:
    """In a process of its own, whose time is the gate's. It stops when standard input closes."""
    malloc.return_large_blocks()  # As `adsight serve` does.
    with StandInServer(Path(repository), Settings(), Listener(port=0)) as server:
        print(server.address, flush=True)
        sys.stdin.read()


def processor_seconds(gate: psutil.Process) -> dict[str, float]:
    def of(process: psutil.Process) -> float:
        return sum(process.cpu_times()[:2])

    [guardian] = gate.children()
    [triton] = guardian.children()
    decoding = sum(np.fromfile(file)[0] for file in Path(triton.cwd()).glob("*.spent"))
    steps = {True: 0.0, False: 0.0}
    for step in triton.children():
        steps["/preprocess/" in step.cmdline()[1]] += of(step)
    spent = (decoding, steps[True] - decoding, of(triton), of(gate), time.process_time(), steps[False])
    return dict(zip(PARTS, spent, strict=True))


def measure(gate: psutil.Process, clients: list[Client], ads: list[Path], count: int) -> dict[str, float]:
    """Processor milliseconds for an ad, in each part."""
    share = [ads[number % len(ads)] for number in range(count // len(clients))]
    with ThreadPoolExecutor(len(clients)) as pool:
        [*pool.map(score_all, clients, [share[: len(share) // 4]] * len(clients))]
        before = processor_seconds(gate)
        [*pool.map(score_all, clients, [share] * len(clients))]
        after = processor_seconds(gate)
    return {part: 1000 * (after[part] - before[part]) / (len(share) * len(clients)) for part in PARTS}


def print_costs(columns: dict[str, dict[str, float]]) -> None:
    rows = [[part, *(f"{each[part]:.2f}" for each in columns.values())] for part in PARTS]
    servers = [sum(each[part] for part in PARTS[1:4]) for each in columns.values()]
    rows.insert(4, ["**The server, outside decoding**", *(f"{each:.2f}" for each in servers)])
    print_table(["Processor ms for an ad", *columns], rows)
    totals = [server + each["Decoding"] for server, each in zip(servers, columns.values(), strict=True)]
    rows = [
        [f"Server cores for {rate:,} ads a second", *(str(math.ceil(rate * each / 1000)) for each in totals)]
        for rate in RATES
    ]
    rows += [
        [
            f"Ads a second that fill a core with {part.lower()}",
            *(f"{1000 / each[part]:,.0f}" for each in columns.values()),
        ]
        for part in PARTS[3:5]
    ]
    print_table(["Projected, not measured", *columns], rows)


def main() -> None:
    parser = ads_parser(__doc__, count=64)
    parser.add_argument("--model", default=Settings.model)
    parser.add_argument("--scored", type=int, default=1024, help="ads for each column (default: %(default)s)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        ads = write_copies(chosen_ads(arguments), Path(folder, "ads"), (1080, 1080))
        write_repository(repository := Path(folder, "models"), arguments.model)
        command = [sys.executable, "-c", _SERVER, str(repository)]
        with Popen(command, cwd=Path(__file__).parent, text=True, stdin=PIPE, stdout=PIPE) as server:
            assert server.stdout
            gate, address, columns = psutil.Process(server.pid), server.stdout.readline().strip(), {}
            ways = {f"{MAX_REQUEST_ADS} ads a request": [4 * MAX_REQUEST_ADS], "One ad a request": [1] * CALLERS}
            for name, in_flights in ways.items():
                with ExitStack() as stack:
                    clients = [stack.enter_context(Client(address, in_flight=each)) for each in in_flights]
                    columns[name] = measure(gate, clients, ads, arguments.scored)
        print(f"1080x1080 JPEGs of {np.mean([ad.stat().st_size for ad in ads]) / 1000:.0f} kB\n")
    print_costs(columns)


if __name__ == "__main__":
    main()
