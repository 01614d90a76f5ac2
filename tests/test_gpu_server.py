"""`adsight serve --repository`, as far as it runs without a GPU."""

import re
import shlex
import sys
from pathlib import Path

import pytest

import gpu_host
from adsight import Result
from adsight.triton import gpu
from adsight.triton.installation import find_installation
from adsight_client import Client
from adsight_client.cli import main
from harness import serving
from helpers import RECTANGLE, ROOT, run


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "is not for a GPU; write it with"),
        (["--model=large"], "--model has no effect with --repository"),
        (["--triton=127.0.0.1:1", "--http-port=0"], "not both"),
    ],
)
def test_a_wrong_repository_or_option_is_explained(options, cause, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert main(["serve", "--port=0", f"--repository={ROOT / 'model_repository'}", *options]) == 2
    assert cause in capsys.readouterr().err


def test_the_pools_hold_the_tensors_of_every_ad_that_is_admitted(scorer):
    shapes = scorer.bundle.shapes
    flags = " ".join(gpu.ContainersTriton(Path(), ROOT / "model_repository", cores=16).flags(Path()))
    on_gpu, pinned, threads = map(int, re.findall(r"[=:](\d+)(?!\S)", flags))
    features = 4 * (shapes.stage3_channels + shapes.stage4_channels) * shapes.feature_side**2
    assert gpu.PLACES * features < on_gpu < 2**30
    assert gpu.PLACES * 3 * shapes.canvas_side**2 < pinned < 2**30
    assert threads == 8


def test_triton_knows_the_flags_for_its_pools():
    wheel = find_installation()
    usage = run(wheel.server, "--help", env=wheel.environment()).stderr
    *pools, _ = gpu.ContainersTriton(Path(), ROOT / "model_repository", cores=2).flags(Path())
    assert [f"{flag.partition('=')[0]} " in usage for flag in pools] == [True, True]


@pytest.mark.full
def test_the_command_runs_the_tritonserver_on_path_and_admits_hundreds_of_ads(tmp_path, scorer):
    """That is the wheel's here, which knows every flag but the newer count of threads."""
    gpu_host.write_repository(repository := tmp_path / "models", "compact")
    wheel = find_installation()
    server, backends = (shlex.quote(str(each)) for each in (wheel.server, wheel.flags(tmp_path)[0]))
    drop_newer = (
        'for flag; do shift; case "$flag" in --grpc-infer-thread-count=*) ;; *) set -- "$@" "$flag";; esac; done'
    )
    (shim := tmp_path / "tritonserver").write_text(f'#!/bin/sh\n{drop_newer}\nexec {server} {backends} "$@"\n')
    shim.chmod(0o755)
    environment = wheel.environment()
    environment["PATH"] = f"{tmp_path}:{environment['PATH']}"
    with (
        serving("--repository", repository, env=environment) as (_, address),
        Client(address, in_flight=400, retries=0) as client,
    ):
        outcomes = client.score_many([RECTANGLE, RECTANGLE, RECTANGLE, b"broken"] * 150)
    assert [each.model if isinstance(each, Result) else each.code for each in outcomes] == (
        [scorer.model_id] * 3 + ["unreadable_image"]
    ) * 150


@pytest.mark.full
def test_the_benchmark_finds_time_in_every_part():
    finished = run(sys.executable, ROOT / "benchmarks/gpu_host.py", RECTANGLE, "--scored=256")
    assert finished.returncode == 0, finished.stderr
    for part in gpu_host.PARTS:
        assert float(re.search(rf"^\| {part} \| (\S+)", finished.stdout, re.MULTILINE)[1]) > 0
    assert "Server cores for 5,000 ads a second" in finished.stdout
