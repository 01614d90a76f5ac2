"""Locust over gRPC, from one request at a time to saturation: `python benchmarks/load.py ADS... [--server HOST:PORT]`.

Without --server it starts one on loopback. It scores 1080 px JPEGs, and then screens (explains) 1024 px PNGs.
Each profile stops by itself, and leaves a page of plots in --out.
"""

import csv
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from adsight.ensemble import MAX_REQUEST_ADS
from adsight.settings import Settings
from adsight_client import Client
from harness import ads_parser, chosen_ads, memory_mb, print_table, score_all, serving, write_copies

DAY_S = 86_400
MILLION_A_DAY = 1e6 / DAY_S
SCREENED_ADS = 100


@dataclass(frozen=True)
class Measured:
    rate: float
    failures: int
    latencies_ms: tuple[float, ...]
    """p50, p95 and p99."""

    def cells(self) -> list[str]:
        latencies = (f"{each:.0f}" for each in self.latencies_ms)
        return [f"{self.rate:.1f}", f"{self.rate * DAY_S / 1e6:.2f} million", *latencies, str(self.failures)]


@dataclass(frozen=True)
class Locust:
    address: str
    ads: Path
    out: Path
    seconds: int
    processes: int = 1
    explain: bool = False

    def run(self, name: str, users: int, rate: float = 0, bursts: bool = False, batch: int = 1) -> Measured:
        """`batch` is the ads in each request."""
        name = "screening-" * self.explain + name
        processes = min(self.processes, users)
        options = {
            "locustfile": Path(__file__).with_name("locustfile.py"),
            "host": self.address,
            "ads": self.ads,
            "users": users,
            "spawn-rate": users,
            "rate": rate / processes,
            "batch": batch,
            "run-time": self.seconds,
            "csv": self.out / name,
            "html": self.out / f"{name}.html",
            "exit-code-on-error": 0,
            "loglevel": "ERROR",
            # Its workers would otherwise be awaited on every interface.
            **({"processes": processes, "master-bind-host": "127.0.0.1"} if processes > 1 else {}),
        }
        flags = [
            "--headless",
            "--only-summary",
            *["--bursts"] * bursts,
            *["--explain"] * self.explain,
            *(f"--{key}={each}" for key, each in options.items()),
        ]
        finished = subprocess.run([sys.executable, "-m", "locust", *flags], capture_output=True, text=True)
        if finished.returncode:
            sys.exit(finished.stderr)
        with (self.out / f"{name}_stats.csv").open() as file:
            *_, total = csv.DictReader(file)
        if not int(total["Request Count"]):
            sys.exit(f"no request was answered in {self.seconds} s\n{finished.stderr}")
        scored = batch * (float(total["Requests/s"]) - float(total["Failures/s"]))
        return Measured(
            scored, int(total["Failure Count"]), tuple(float(total[each]) for each in ("50%", "95%", "99%"))
        )


def print_profiles(locust: Locust, users: int) -> None:
    locust.out.mkdir(parents=True, exist_ok=True)
    with Client(locust.address) as client:
        score_all(client, sorted(locust.ads.iterdir())[:16], locust.explain)
        work = "Screening" if locust.explain else "Scoring"
        print(f"\n{work} with {client.model_id} on {locust.address}, {locust.seconds} s for each profile\n")
    lone, saturated = locust.run("lone", 1), locust.run("saturation", users)
    half = locust.run("half", users, saturated.rate / 2)
    rows = {
        "One request at a time": lone,
        f"Saturation, {users} in flight": saturated,
        "Open loop at half of that": half,
    }
    if not locust.explain:
        batch = max(1, min(users // 2, MAX_REQUEST_ADS))
        rows[f"Saturation, {batch} ads a request"] = locust.run("batches", users // batch, batch=batch)
        rows["Open loop, a million a day with 2x bursts"] = locust.run("million", users, MILLION_A_DAY, bursts=True)
    header = ["Profile", "Ads a second", "Ads a day", "p50, ms", "p95", "p99", "Failures"]
    print_table(header, ([name, *each.cells()] for name, each in rows.items()))
    print(
        f"At half load, p99 is {half.latencies_ms[2] / lone.latencies_ms[0]:.1f}x a lone request. Plots: {locust.out}"
    )


def main() -> None:
    parser = ads_parser(__doc__, count=300)
    parser.add_argument("--server", metavar="HOST:PORT", help="one that is yours to load")
    parser.add_argument("--model", default=Settings.model, help="for the server that is started otherwise")
    parser.add_argument("--seconds", type=int, default=60, help="for each profile (default: %(default)s)")
    parser.add_argument("--users", type=int, default=16, help="the most ads in flight (default: %(default)s)")
    parser.add_argument(
        "--processes", type=int, default=1, help="of Locust; raise it past some hundreds of ads a second"
    )
    parser.add_argument("--only", choices=("scoring", "screening"))
    parser.add_argument("--out", type=Path, default=Path("runs/load"), help="default: %(default)s")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        ads = Path(stack.enter_context(tempfile.TemporaryDirectory()), "ads")
        server, address = (
            (None, arguments.server) if arguments.server else stack.enter_context(serving("--model", arguments.model))
        )
        locust = Locust(address, ads, arguments.out, arguments.seconds, arguments.processes)
        if arguments.only != "screening":
            write_copies(chosen_ads(arguments), ads, (1080, 1080))
            print_profiles(locust, arguments.users)
        if arguments.only != "scoring":
            write_copies(chosen_ads(arguments)[:SCREENED_ADS], pngs := ads.with_name("pngs"), (1024, 1024), "PNG")
            print_profiles(replace(locust, ads=pngs, explain=True), arguments.users)
        if server:
            print(f"Afterwards the server's processes hold {memory_mb(server):.0f} MB in all.")


if __name__ == "__main__":
    main()
