"""`adsight serve` as a process: how it starts, fails and ends."""

import os
import re
import signal
import socket
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import requests
import trustme

from adsight import AdsightError, Result
from adsight.triton import installation, progress
from adsight.triton.listener import Listener
from adsight.triton.server import Server
from adsight_client import Client, Tls
from harness import ADSIGHT, serving
from helpers import EXAMPLES, RECTANGLE, ROOT, records, run, wait_until
from over_http import Caller


@contextmanager
def leaving_no_trace():
    """Yields an environment with a temporary folder of its own, and what lists the files of a server started in it."""
    with tempfile.TemporaryDirectory() as folder:

        def traces():
            # Shared memory is named after its server's scratch folder. Other tests' servers have theirs elsewhere.
            others = tuple(path.name for path in Path(tempfile.gettempdir()).glob("adsight-*"))
            shared = (path for path in Path("/dev/shm").glob("adsight-*") if not path.name.startswith(others))
            return {*shared, *Path(folder).glob("adsight-*")}

        before = traces()
        yield {**os.environ, "TMPDIR": folder}, lambda: traces() - before
        wait_until(lambda: traces() <= before, timeout_s=5)


@contextmanager
def serving_without_a_trace():
    with leaving_no_trace() as (environment, traces), serving(env=environment) as (process, address):
        family = psutil.Process(process.pid).children(recursive=True)
        assert len({path.parent for path in traces()}) == 2
        yield process, address, family
        wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in family))


def test_the_demo_prints_a_table():
    finished = run(sys.executable, "examples/demo.py", cwd=ROOT)
    assert finished.returncode == 0, finished.stderr
    assert len(re.findall(r"^ +\d\.\d\d .* examples/ads/", finished.stdout, re.MULTILINE)) == len(EXAMPLES)


def test_it_listens_on_loopback_only(server):
    family = [psutil.Process(), *server.triton.family]
    sockets = [each for process in family for each in process.net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}
    assert {each.laddr.port for each in sockets} == {
        server.listener.port,
        server.listener.metrics_port,
        server.triton.metrics_port,
    }


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_ends_every_call_as_a_score_or_a_retryable_error(server, stop):
    with serving_without_a_trace() as (process, address, _), Client(address, retries=0) as client:
        assert address != server.address
        outcomes = []
        for outcome in client.stream([RECTANGLE] * 400):
            outcomes.append("score" if isinstance(outcome, Result) else outcome.code)
            if len(outcomes) == 20:
                process.send_signal(stop)
        assert set(outcomes) <= {"score", "unavailable"}
        assert process.wait(30) == 0


def test_a_killed_launcher_leaves_nothing():
    with serving_without_a_trace() as (process, _, family):
        assert len(family) == 8
        process.kill()


@pytest.mark.parametrize("victim", [0, 1, -1], ids=["guardian", "triton", "step"])
def test_the_death_of_any_process_ends_the_server(victim, capfd):
    with serving_without_a_trace() as (process, _, family):
        family[victim].kill()
        assert process.wait(30) == 1
        assert "a process of the server died" in capfd.readouterr().err


def test_a_frozen_step_is_noticed_and_its_ads_go_to_another_replica(server, expected, monkeypatch):
    monkeypatch.setattr(progress, "STALL_S", 1)
    with Server(listener=Listener(port=0)) as frozen, Client([frozen.address, server.address]) as client:
        frozen.triton.family[-1].suspend()
        stuck = client.submit(RECTANGLE)
        assert frozen.wait_for_a_fault() == "the server has stopped answering"
        frozen.close()
        assert stuck.result() == expected[RECTANGLE]


def test_a_taken_port_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        finished = run(ADSIGHT, "serve", "--port", taken.getsockname()[1])
    assert finished.returncode == 2
    assert re.search(r"cannot listen on port \d+ .*already in use; check .*--port", finished.stderr)


def test_a_missing_libpython_is_explained(tmp_path):
    broken = replace(real := installation.find_installation(), root=tmp_path / "pytriton/tritonserver")
    broken.stub.parent.mkdir(parents=True)
    broken.stub.write_bytes(real.stub.read_bytes().replace(b"libpython3.", b"libpython9."))
    with pytest.raises(AdsightError, match="needs a shared libpython"):
        broken.check_libraries()


WITH_A_BROKEN_STEP = """
import dataclasses, sys
from adsight.triton import server
from adsight_client.cli import main
real = server.find_installation()
server.find_installation = lambda _: dataclasses.replace(real, import_path=[".", *real.import_path])
sys.exit(main(["serve", "--port", "0"]))
"""


def test_a_step_that_cannot_load_is_explained(tmp_path):
    (tmp_path / "openvino.py").write_text("raise ImportError('a broken install')")
    with leaving_no_trace() as (environment, _):
        finished = run(sys.executable, "-P", "-c", WITH_A_BROKEN_STEP, env=environment)
    assert finished.returncode == 2
    assert "a broken install" in finished.stderr


def test_the_steps_import_nothing_from_the_working_folder(expected):
    Path("openvino.py").write_text("raise ImportError('a file of the user')")
    with serving() as (_, address), Client(address) as client:
        assert client.score(RECTANGLE) == expected[RECTANGLE]


def test_tls_with_client_certificates(tmp_path, expected):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(cert := tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(key := tmp_path / "key.pem")

    port = Listener(port=0, http_port=0).checked().http_port
    with serving("--tls-cert", cert, "--tls-key", key, "--tls-client-ca", ca, "--http-port", port) as (_, address):
        with Caller(f"https://127.0.0.1:{port}") as https, Caller(f"http://127.0.0.1:{port}") as plain:
            record = https.post("/v1/score", data=RECTANGLE.read_bytes(), verify=ca, cert=(cert, key)).json()
            assert record["scores"] == expected[RECTANGLE].all_scores
            for refused in (https, plain):
                with pytest.raises(requests.ConnectionError):
                    refused.get("/health", verify=ca)
        finished = run(
            ADSIGHT, "score", RECTANGLE, "--server", address, "--tls-ca", ca, "--tls-cert", cert, "--tls-key", key
        )
        assert records(finished.stdout) == [expected[RECTANGLE].to_dict()]
        for too_little in (None, Tls(ca), Tls(None, cert, key)):
            with Client(address, tls=too_little, retries=0) as client:
                assert client.score_many([RECTANGLE])[0].code == "unavailable"


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--tls-client-ca", "ca.pem"], "both --tls-cert and --tls-key"), (["--tls-cert", "a", "--tls-key", "b"], "PEM")],
)
def test_half_configured_tls_never_serves_in_the_clear(options, cause):
    finished = run(ADSIGHT, "serve", "--port", 0, *options)
    assert finished.returncode == 2
    assert cause in finished.stderr
