"""That the HTTP port is held to the gate's limits: silent callers, large files, overload, leaving and stopping."""

import contextlib
import gc
import json
import re
import socket
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, wait
from http.client import HTTPResponse

import pytest

from adsight.settings import Settings
from adsight.triton import callers, payload, progress
from adsight.triton.admission import MB
from adsight.triton.listener import Listener
from adsight.triton.repository import MAX_QUEUE
from adsight_client.cli import main
from adsight_client.report import pictures
from adsight_client.web import reporting, upload
from harness import ADSIGHT, memory_mb, serving
from helpers import FEED, RECTANGLE, metric, run, wait_until
from over_http import Caller, http_for, refusal
from test_ensemble import request
from test_gate import MEMORY_BOUND_MB, frozen, memory_under, padded, picture, stub_for

AD = RECTANGLE.read_bytes()
BOUND_WITH_HTTP_MB = MEMORY_BOUND_MB + 256
"""The gate holds a file until its answer, and draws reports."""


@pytest.fixture
def http(server):
    with http_for(server) as caller:
        yield caller


def head(length, path="/v1/score"):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


@contextlib.contextmanager
def sending(http, data, count=1):
    """Connections that send `data` and no more."""
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(socket.create_connection(http.address, 60)) for _ in range(count)]
        for connection in connections:
            connection.sendall(data)
        yield connections


def answer_on(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        record = json.load(response)
    return response.status, record["error"]["message"] if "error" in record else record["scores"]


def free_places(server):
    return server.gate.admission._places._free


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"POST /v1/score HTTP/1.1\r\nHost: loc",
        head(9000) + b"a start",
        head(2 * MB),
        head(60 * MB) + bytes(100_000),
    ],
    ids=["silence", "part of a header", "part of a body", "a length alone", "stalled uploads"],
)
def test_callers_that_bring_no_work_keep_nobody_out(http, expected, data):
    with sending(http, data, count=100):
        for file in (AD, padded(2)):
            assert http.post("/v1/score", data=file).json()["scores"] == expected[RECTANGLE].all_scores
        assert http.get("/health").json() == {"status": "ready"}


@pytest.mark.parametrize("in_one_burst", [False, True])
def test_unfinished_requests_are_ended_once_they_hold_too_much(server, http, monkeypatch, in_one_burst):
    monkeypatch.setattr(callers, "MAX_HELD_BYTES", MB // 2)
    with sending(http, b"GET / HTTP/1.1\r\nCookie: ") as [in_its_header]:
        assert http.get("/health").ok
        if in_one_burst:  # They are all read before any handler has begun.
            server.gate._loop.call_soon_threadsafe((all_sent := threading.Event()).wait, 30)
        with sending(http, head(200_000) + bytes(30_000), count=30) as [first, *_]:
            if in_one_burst:
                all_sent.set()
            assert answer_on(first) == (503, "the server holds too many unfinished calls; try again")
            assert in_its_header.recv(1) == b""
            assert http.post("/v1/score", data=AD).ok


def test_a_stalled_upload_gives_up_its_turn(http, monkeypatch):
    monkeypatch.setattr(callers, "UPLOAD_STEP_S", 0.1)
    with sending(http, head(64 * MB) + bytes(100_000)) as [stalled]:
        assert answer_on(stalled) == (503, "the upload has stalled; try again")
        monkeypatch.undo()
        assert http.post("/v1/score", data=padded(9)).ok


def test_idle_connections_make_way_and_old_ones_are_renewed(http, monkeypatch):
    monkeypatch.setattr(callers, "MAX_CONNECTIONS", 3)
    with sending(http, b"", count=5) as [first, *_]:
        assert first.recv(1) == b""
        assert "Connection" not in http.get("/health").headers
    monkeypatch.setattr(callers, "CONNECTION_AGE_S", 0)
    with Caller(http.url) as later:
        assert later.get("/health").headers["Connection"] == "close"


def test_a_request_over_the_limit_is_refused_unread(http, monkeypatch):
    with sending(http, head(66 * MB)) as [connection]:
        assert answer_on(connection) == (413, "the request is over the limit of 65 MB")
    monkeypatch.setattr(upload, "MAX_REQUEST_BYTES", 2 * MB)
    for body in (bytes(9 * MB), iter([bytes(MB)] * 9)):  # The caller hears why, though it goes on sending.
        assert refusal(http.post("/v1/score", data=body)).startswith("413 image_too_large")


def test_what_is_no_http_gets_400_and_stays_out_of_the_log(http, caplog):
    with sending(http, b"GET / HTTP/1.1\r\nno header\r\n\r\n") as [connection]:
        assert b" 400 " in connection.recv(99)
    assert not caplog.text


def test_both_ports_share_the_places_and_a_ranking_needs_only_one(server, http):
    refusals = metric(server, "adsight_overload_refusals_total")
    with stub_for(server.address) as stub, ThreadPoolExecutor() as pool:
        with frozen(server):
            calls = [stub.ModelInfer.future(request(b"fails fast")) for _ in range(MAX_QUEUE - 1)]
            wait_until(lambda: free_places(server) == 1)
            ranking = pool.submit(http.post, "/v1/rank?ocr=0", files=[("image", ("ad", AD))] * 3)
            wait_until(lambda: free_places(server) == 0)
            refused = http.post("/v1/score", data=AD)
        assert all(call.exception() for call in calls)
    assert refusal(refused) == "503 unavailable: the server already holds all the ads that it can; try again"
    assert refused.headers["Retry-After"] == "1"
    assert metric(server, "adsight_overload_refusals_total") == refusals + 1
    assert [each["rank"] for each in ranking.result().json()] == [1, 1, 1]
    assert free_places(server) == MAX_QUEUE


def test_the_ad_of_a_caller_that_has_left_is_skipped_and_a_stall_is_ill_health(server, http, monkeypatch):
    skipped = r'adsight_errors_total{code="deadline_exceeded",step="preprocess"}'
    before = metric(server, skipped)
    with frozen(server):
        with sending(http, head(2 * MB) + padded(2)):
            monkeypatch.setattr(progress, "STALL_S", 0)
            wait_until(server.gate.progress.has_stalled)
            assert refusal(http.get("/health")) == "503 unavailable: the models are not answering"
        wait_until(lambda: any(server.triton.spool.glob("*.abandoned")))
    wait_until(lambda: free_places(server) == MAX_QUEUE)
    assert metric(server, skipped) == before + 1
    assert [*server.triton.spool.iterdir()] == []


def test_a_ranking_is_refused_whole_if_the_server_cannot_take_one_of_its_ads(http, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(payload.Ticket, "put_images", full_disk)
    response = http.post("/v1/rank?ocr=0", files=[("image", ("a", AD)), ("image", ("b", padded(2)))])
    assert re.match("503 unavailable: .* No space left", refusal(response))


def test_pictures_that_do_not_fit_side_by_side_are_drawn_in_turn(server, http, monkeypatch):
    monkeypatch.setattr(server.gate.admission, "decoding_capacity", 30 * MB)
    monkeypatch.setattr(reporting, "Settings", lambda: Settings(threads=2))
    sizes, decode = [], pictures.decode
    monkeypatch.setattr(pictures, "decode", lambda file, side: sizes.append(decode(file).size) or decode(file, side))
    report = http.post("/v1/report?ocr=0", files=[("image", ("ad", picture(2100)))] * 2).text
    assert sizes == [(2048, 2048)] * 2
    assert "data:image/jpeg" in report


def test_a_stop_finishes_the_ads_in_flight_and_refuses_the_rest(server, http, expected):
    assert http.get("/health").ok
    with sending(http, head(len(AD)) + AD[:99], count=2) as [finishing, silent], ThreadPoolExecutor() as pool:
        wait_until(lambda: len(http.port._answering) == 2)
        pool.submit(server.gate.run, [http.port.stop(60)])
        wait_until(lambda: http.port.is_stopping)
        assert refusal(http.get("/health")) == "503 unavailable: the server is stopping; try again"
        finishing.sendall(AD[99:])
        assert answer_on(finishing) == (200, expected[RECTANGLE].all_scores)
        server.gate.run([http.port.stop(0)])
        assert answer_on(silent) == (503, "the server is stopping; try again")


@pytest.mark.parametrize("ending", ["scored", "unreadable", "invalid", "left while sending", "left while waiting"])
def test_a_large_file_is_held_once_and_freed_without_the_garbage_collector(server, http, ending):
    size = 8 * MB
    body = b"\xff" * size if ending == "unreadable" else padded(size / MB)
    data = head(size + (ending == "left while sending"), "/v1/score?a=b" if ending == "invalid" else "/v1/score") + body
    with contextlib.ExitStack() as stack:
        gc.disable()
        tracemalloc.start()
        stack.callback(gc.enable)
        stack.callback(tracemalloc.stop)
        with frozen(server) if "left" in ending else contextlib.nullcontext(), sending(http, data) as [connection]:
            if "left" not in ending:
                answer_on(connection)
            elif "waiting" in ending:
                wait_until(lambda: any(server.triton.spool.iterdir()))
        wait_until(lambda: tracemalloc.get_traced_memory()[0] < size / 4 and not http.port.connections, timeout_s=10)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * size


def test_http_alone_serves_a_triton_that_is_already_running(server, expected):
    """As in the GPU image. Such a Triton has no spool."""
    command = [ADSIGHT, "serve", "--http-port=0", "--triton", server.triton.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with Caller(process.stdout.readline().split("HTTP at ")[1].strip()) as http:
                assert http.post("/v1/score", data=padded(2)).json()["scores"] == expected[RECTANGLE].all_scores
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--http-name=ads.test"], "--http-name and --triton need --http-port"),
        (["--http-port=0", "--triton=127.0.0.1:1", "--model=large"], "--model has no effect with --triton"),
        (["--port=0", "--http-port=70000"], "check --host and --http-port"),
    ],
)
def test_a_wrong_option_is_explained(options, cause, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert main(["serve", *options]) == 2
    assert cause in capsys.readouterr().err


def test_a_missing_extra_prints_its_install_command():
    program = "import sys; sys.modules['multipart'] = None; from adsight_client.cli import main; sys.exit(main())"
    finished = run(sys.executable, "-c", program, "serve", "--port=0", "--http-port=0")
    assert 'multipart is not installed; run `pip install ".[http]"`' in finished.stderr


@pytest.mark.full
@pytest.mark.timeout(1200)
def test_memory_stays_within_its_bound_under_large_files_and_reports():
    port = Listener(http_port=0, port=0).checked().http_port
    largest = [picture(9000, mode="RGBA"), picture(6400, "WEBP"), picture(10_000, "JPEG", progressive=True)]
    calls = [("/v1/score", {"data": padded(60)})] * 12 + [("/v1/score?explain", {"data": padded(0.99)})] * 8
    calls += [("/v1/report", {"files": [("image", ("ad", each)) for each in largest], "data": {"ocr": 0}})] * 2

    def post(path, options):
        with Caller(f"http://127.0.0.1:{port}") as http:
            return http.post(path, **options)

    with serving("--threads", 2, "--http-port", port) as (process, address), ThreadPoolExecutor(len(calls)) as pool:
        *_, warm = memory_under(process, address, [([FEED] * 16, {}), ([FEED] * 4, {"explain": True})])
        answers, peak = [pool.submit(post, *call) for call in calls], 0
        while wait(answers, timeout=0.2).not_done:
            peak = max(peak, memory_mb(process))
        after = memory_mb(process)
    print(f"warm {warm:.0f} MB, peak {peak:.0f} MB, afterwards {after:.0f} MB")
    assert [answer.result().status_code for answer in answers] == [200] * len(calls)
    assert "image_too_large" not in answers[-1].result().text
    assert peak < BOUND_WITH_HTTP_MB
    assert after < warm + 300
