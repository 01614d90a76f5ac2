"""The served ensemble: its answers against FP32, and then under Locust."""

import functools
import math
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from adsight import AdsightError, Scorer
from adsight.bundle import shipped_presets, ships_whole
from adsight.settings import Settings
from adsight_client.client import DEFAULT_SERVER, Client
from gpu_parts.answers import check_answers
from gpu_parts.imports import ROOT
from gpu_parts.trial import Trial
from harness import serving
from load import Locust, print_profiles


def check(trial: Trial) -> None:
    in_flight = 4 * trial.largest_batch
    with _server(trial) as address:
        with (
            Client(address, in_flight=in_flight) as client,
            Scorer(trial.model, runtime="onnxruntime", precision="fp32") as fp32,
        ):
            check_answers(client, fp32, trial.ads, 4 * in_flight)
        seconds, processes = math.ceil(3 * trial.seconds), max(1, Settings().thread_count // 4)
        print_profiles(Locust(address, trial.ads[0].parent, Path("runs/gpu-load"), seconds, processes), in_flight)


@contextmanager
def _server(trial: Trial) -> Iterator[str]:
    if trial.server:
        yield trial.server
    elif trial.rehearsal:
        with serving("--model", trial.model) as (_, address):
            yield address
    else:
        with _container(trial.model):
            yield DEFAULT_SERVER


@contextmanager
def _container(model: str) -> Iterator[None]:
    if model not in shipped_presets():
        raise AdsightError("serve takes a preset; start your own bundle's container, and name it with --server")
    # A project of its own, so that stopping it leaves the user's containers alone.
    compose = ["docker", "compose", "--project-name=adsight-check", "--file", str(ROOT / "deploy/compose.yaml")]
    run = functools.partial(subprocess.run, check=True, env=os.environ | {"ADSIGHT_MODEL": model})
    run([*compose, "build", "gpu"])
    try:
        if not ships_whole(model):
            run([*compose, "run", "--rm", "gpu", "adsight-export", "bundle", model])
        run([*compose, "up", "--wait", "gpu"])
        yield
    finally:
        run([*compose, "logs", "--tail=40", "gpu"], check=False)
        run([*compose, "down", "--timeout=5", "gpu"])
