"""Starts the ensemble on a free port, scores the example ads over gRPC, writes their report and stops it."""

import os
import sys
from pathlib import Path

from adsight import AdsightError
from adsight.triton.listener import Listener
from adsight.triton.server import Server
from adsight_client.cli import main

if __name__ == "__main__":
    ads = os.path.relpath(Path(__file__).parent / "ads")
    try:
        with Server(listener=Listener(port=0)) as server:
            print(f"Triton is serving {server.model_id} on {server.address}", flush=True)
            job = [ads, "--server", server.address]
            sys.exit(main(["score", *job, "--format", "table"]) or main(["report", *job, "--out", "report.html"]))
    except AdsightError as error:
        sys.exit(str(error))
