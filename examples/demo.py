"""Starts the ensemble on a free port, scores ads and ranks variants over gRPC, writes a report and stops it."""

import os
import sys
from pathlib import Path

from adsight import AdsightError
from adsight.triton.listener import Listener
from adsight.triton.server import Server
from adsight_client.cli import main

if __name__ == "__main__":
    ads, variants, brief = (
        os.path.relpath(Path(__file__).with_name(name)) for name in ("ads", "variants", "brief.json")
    )
    try:
        with Server(listener=Listener(port=0)) as server:
            print(f"Triton is serving {server.model_id} on {server.address}", flush=True)
            served, table, screened = ["--server", server.address], ["--format", "table"], [variants, "--brief", brief]
            sys.exit(
                main(["score", ads, *served, *table])
                or main(["rank", *screened, *served, *table])
                or main(["report", *screened, *served, "--out", "report.html"])
            )
    except AdsightError as error:
        sys.exit(str(error))
