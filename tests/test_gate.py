"""What the gate admits, and what that costs: silent callers, large files, large pictures and callers that leave."""

import asyncio
import base64
import contextlib
import functools
import gc
import itertools
import json
import re
import shutil
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import h2.connection
import h2.events
import pytest
from PIL import Image, ImageDraw
from tritonclient.grpc import service_pb2, service_pb2_grpc

from adsight import Explain, Result
from adsight.settings import Settings
from adsight.triton import callers, progress, transport
from adsight.triton.admission import MB
from adsight.triton.budget import Budget, OverloadError
from adsight.triton.footprint import decoding_bytes
from adsight.triton.gate import _to_its_end
from adsight.triton.listener import Listener
from adsight.triton.payload import prepare
from adsight.triton.server import Server
from adsight_client import Client
from harness import ADSIGHT, encode, memory_mb, serving
from helpers import FEED, RECTANGLE, metric, run, wait_until
from test_ensemble import executions, request

MEMORY_BOUND_MB = 2048
ORDINARY = request(RECTANGLE.read_bytes(), outputs=["memory"])


@contextlib.contextmanager
def stub_for(address):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


@pytest.fixture(scope="module")
def small_server():
    """It has room to decode one of `picture(3000)` at a time."""
    with Server(Settings(threads=2), Listener(port=0), decode_mb=60) as started:
        yield started


@contextlib.contextmanager
def unfinished_calls(address, count, method="ModelInfer", body=b""):
    """Calls that send `body` and no more. Yields what returns the statuses of those that have ended."""
    host, _, port = address.partition(":")
    http2, statuses = h2.connection.H2Connection(), []
    headers = {":method": "POST", ":scheme": "http", ":path": f"/inference.GRPCInferenceService/{method}"}

    def exchange():
        http2.ping(b"all read")
        connection.sendall(http2.data_to_send())
        events = []
        while not any(isinstance(event, h2.events.PingAckReceived) for event in events):
            events += http2.receive_data(connection.recv(MB))
        statuses.extend(dict(each.headers)[b"grpc-message"].decode() for each in events if hasattr(each, "headers"))
        return statuses

    with socket.create_connection((host, int(port)), timeout=60) as connection:
        http2.initiate_connection()
        exchange()
        for stream in range(1, 2 * count, 2):
            http2.send_headers(stream, [*headers.items(), (":authority", address)])
            for start in range(0, len(body), 2**14):
                http2.send_data(stream, body[start : start + 2**14])
        exchange()
        yield exchange


def prefix(length):
    return struct.pack(">?I", False, length)


def padded(megabytes):
    """An ad with the same pixels in a larger file."""
    return RECTANGLE.read_bytes().ljust(int(megabytes * MB), b"\0")


@functools.cache
def picture(side, image_format="PNG", mode="RGB", frames=1, **options):
    """White artwork, on transparency if the mode has any, which is what costs the decoder most."""
    image = Image.new("RGBA", (side, side), (255, 255, 255, 0) if mode.endswith("A") else "navy")
    ImageDraw.Draw(image).ellipse((9, 9, side * 0.6, side * 0.6), "white")
    image = image.convert(mode)
    if frames > 1:
        options |= {"save_all": True, "append_images": [image.rotate(90 * turn) for turn in range(1, frames)]}
        options |= {"duration": [*range(100, 100 * frames + 1, 100)]}
    fast = {"compress_level": 1, "method": 0, "speed": 10, "enc_params": {"preset": "ultrafast"}}
    return encode(image, image_format, **fast, **options)


@pytest.mark.parametrize(
    ("method", "body"),
    [
        ("ModelStreamInfer", b""),
        ("ModelInfer", b""),
        ("ServerReady", b""),
        ("ModelInfer", prefix(9000) + b"a start"),
        ("ModelInfer", prefix(2 * MB)),
        ("ModelInfer", prefix(60 * MB) + bytes(100_000)),
    ],
    ids=["idle streams", "no body", "no question", "part of a body", "a length alone", "stalled uploads"],
)
def test_calls_that_bring_no_work_keep_nobody_out(server, expected, method, body):
    with unfinished_calls(server.address, 100, method, body), Client(server.address, retries=0) as client:
        small, large = client.score_many([RECTANGLE, padded(2)])
        with stub_for(server.address) as stub:
            assert stub.ServerReady(service_pb2.ServerReadyRequest(), timeout=30).ready
            assert next(stub.ModelStreamInfer(iter([ORDINARY]), timeout=30)).infer_response.outputs
    assert small.scores == large.scores == expected[RECTANGLE].scores


def test_unfinished_calls_are_ended_once_they_hold_too_much(server, client, expected, monkeypatch):
    monkeypatch.setattr(callers, "MAX_HELD_BYTES", MB)
    with unfinished_calls(server.address, 30, body=prefix(200_000) + bytes(100_000)) as ended:
        assert client.score(RECTANGLE) == expected[RECTANGLE]
        assert len(ended()) >= 20
        assert set(ended()) == {"the server holds too many unfinished calls; try again"}


def test_a_stalled_upload_gives_up_its_turn(server, client, expected, monkeypatch):
    monkeypatch.setattr(callers, "UPLOAD_STEP_S", 0.1)
    with unfinished_calls(server.address, 1, body=prefix(64 * MB) + bytes(100_000)) as ended:
        wait_until(ended)
        assert ended() == ["the upload has stalled; try again"]
        monkeypatch.undo()
        assert client.score(padded(9)).scores == expected[RECTANGLE].scores


def test_idle_connections_make_way(server, expected, monkeypatch):
    monkeypatch.setattr(callers, "MAX_CONNECTIONS", 3)
    with contextlib.ExitStack() as idle, Client(server.address) as client:
        first, *_ = (idle.enter_context(socket.create_connection(("127.0.0.1", server.listener.port))) for _ in "12345")
        assert client.score(RECTANGLE) == expected[RECTANGLE]
        first.settimeout(10)
        wait_until(lambda: not first.recv(MB))


def test_connections_are_renewed_without_losing_a_call(server, monkeypatch):
    monkeypatch.setattr(callers, "CONNECTION_AGE_S", 0.2)
    opened, adopt = [], transport.GrpcServer.adopt
    monkeypatch.setattr(transport.GrpcServer, "adopt", lambda *arguments: opened.append(1) or adopt(*arguments))
    with Client(f"localhost:{server.listener.port}", in_flight=4, retries=0) as client:
        for outcome in client.stream(itertools.takewhile(lambda _: len(opened) < 4, [RECTANGLE] * 500)):
            assert isinstance(outcome, Result)
    assert len(opened) >= 4


def test_busy_streams_leave_places_for_other_calls(server):
    with stub_for(server.address) as stub:
        streams = [stub.ModelStreamInfer(iter([ORDINARY] * 8)) for _ in range(6)]
        first = next(streams[0])
        assert stub.ModelInfer(ORDINARY).outputs
        answers = [first, *itertools.chain(*streams)]
    assert [answer.error_message for answer in answers] == [""] * 48


def test_a_bad_request_in_a_stream_fails_alone_and_by_its_id(server):
    requests = [request(image, outputs=["size"]) for image in (padded(2), b"broken", RECTANGLE.read_bytes())]
    for each, name in zip(requests, "abc", strict=True):
        each.id = name
    with stub_for(server.address) as stub:
        answers = [*stub.ModelStreamInfer(iter(requests))]
    assert [answer.infer_response.id for answer in answers] == [*"abc"]
    assert [len(answer.infer_response.outputs) for answer in answers] == [1, 0, 1]
    assert answers[1].error_message.startswith("in ensemble 'adsight', unreadable_image")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_another_http2_library_gets_the_same_answer(server):
    message = request(padded(2), outputs=["memory"]).SerializeToString()
    Path("request").write_bytes(prefix(len(message)) + message)
    url = f"http://{server.address}/inference.GRPCInferenceService/ModelInfer"
    options = ["--noproxy", "*", "--http2-prior-knowledge", "-H", "content-type: application/grpc"]
    assert "grpc-status: 0" in run("curl", *options, "--data-binary", "@request", "-D", "-", "-o", "answer", url).stdout
    with stub_for(server.address) as stub:
        assert service_pb2.ModelInferResponse.FromString(Path("answer").read_bytes()[5:]) == stub.ModelInfer(ORDINARY)


@pytest.mark.parametrize("compression", grpc.Compression)
def test_large_and_compressed_requests_get_the_same_answer(server, compression):
    files = [RECTANGLE.read_bytes(), FEED.read_bytes()]
    with stub_for(server.address) as stub:
        plain = stub.ModelInfer(request(*files, outputs=["memory"]))
        for first in (files[0], padded(3)):
            assert stub.ModelInfer(request(first, files[1], outputs=["memory"]), compression=compression) == plain
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            stub.ModelInfer(request(bytes(66 * MB)), compression=compression)
    assert [*server.triton.spool.iterdir()] == []


def test_only_an_image_may_be_large(server):
    boxes = {"name": "boxes", "datatype": "FP32", "shape": [1, MB, 4]}
    with stub_for(server.address) as stub, pytest.raises(grpc.RpcError, match="invalid_request: the inputs besides"):
        stub.ModelInfer(
            service_pb2.ModelInferRequest(model_name="adsight", inputs=[boxes], raw_input_contents=[bytes(16 * MB)])
        )


def test_large_pictures_take_turns_and_one_that_cannot_fit_is_told_why(small_server):
    with Client(small_server.address, retries=0) as client:
        *scored, refused = client.score_many([picture(3000)] * 4 + [picture(3000, mode="RGBA")])
    assert [(result.width, result.height) for result in scored] == [(3000, 3000)] * 4
    assert refused.code == "image_too_large"
    assert re.search(r"takes 8\d MB, and this server's --decode-memory is 60", refused.message)


@contextlib.contextmanager
def frozen(server):
    triton = server.triton.family[1]
    triton.suspend()
    try:
        yield
    finally:
        triton.resume()


@pytest.mark.parametrize(
    ("side", "reach_triton"), [(3000, 1), (300, 3)], ids=["waiting at the gate", "waiting in Triton"]
)
def test_work_that_nobody_waits_for_is_skipped(small_server, side, reach_triton):
    skipped = r'adsight_errors_total{code="deadline_exceeded",step="preprocess"}'
    with stub_for(small_server.address) as stub:
        before, skipped_before = executions(stub), metric(small_server, skipped)
        with frozen(small_server):
            calls = [stub.ModelInfer.future(request(picture(side), outputs=["memory"]), timeout=1) for _ in range(12)]
            assert {call.code() for call in calls} == {grpc.StatusCode.DEADLINE_EXCEEDED}
            for _ in range(2):  # After two round trips, the gate has dealt with their leaving.
                assert stub.LogSettings.future(service_pb2.LogSettingsRequest()).exception()
        assert stub.ModelInfer(ORDINARY).outputs
        wait_until(lambda: not any(small_server.triton.spool.iterdir()))
        after = executions(stub)
    assert [after[step] - before[step] for step in ("preprocess", "detector")] == [reach_triton + 1, 1]
    assert metric(small_server, skipped) - skipped_before == reach_triton


def test_a_stream_that_gets_no_answer_is_a_stall_and_an_idle_one_is_not(small_server, monkeypatch):
    monkeypatch.setattr(progress, "STALL_S", 0)
    with unfinished_calls(small_server.address, 1, "ModelStreamInfer"):
        assert not small_server.gate.progress.has_stalled()
    with stub_for(small_server.address) as stub:
        with frozen(small_server):
            stream = stub.ModelStreamInfer(iter([ORDINARY]))
            assert small_server.wait_for_a_fault() == "the server has stopped answering"
        assert next(stream).infer_response.outputs


def test_a_budget_is_shared_in_order_and_survives_cancellation():
    async def play():
        budget, holders = Budget(10, "bytes"), [contextlib.ExitStack() for _ in range(4)]
        claims = [asyncio.create_task(budget.take(*each)) for each in zip((6, 10, 1, 5), holders, strict=True)]
        await asyncio.wait(claims, timeout=0.01)
        assert [claim.done() for claim in claims] == [True, False, False, False]
        with pytest.raises(OverloadError):
            budget.check_room()
        claims[1].cancel()
        await claims[2]
        holders[0].close()
        claims[3].cancel()  # Just as its turn has come.
        await asyncio.wait(claims)
        holders[2].close()
        budget.check_room(10)

    asyncio.run(play())


KINDS = {
    "jpeg": ("JPEG", "CMYK", {}),
    "progressive": ("JPEG", "RGB", {"progressive": True, "subsampling": 0}),
    "progressive cmyk": ("JPEG", "CMYK", {"progressive": True}),
    "png": ("PNG", "P", {}),
    "png alpha": ("PNG", "RGBA", {}),
    "png key colour": ("PNG", "RGB", {"transparency": (0, 0, 128)}),
    "apng": ("PNG", "RGBA", {"frames": 3, "disposal": 2, "blend": 1}),
    "gif": ("GIF", "RGBA", {"frames": 3, "disposal": 3}),
    "webp": ("WEBP", "RGB", {}),
    "webp lossless": ("WEBP", "RGBA", {"lossless": True, "quality": 0}),
    "webp animated": ("WEBP", "RGBA", {"frames": 3}),
    "avif": ("AVIF", "RGBA", {"subsampling": "4:4:4"}),
    "avif animated": ("AVIF", "RGBA", {"frames": 3}),
    "heic": ("HEIF", "RGBA", {"chroma": 444}),
    "bmp": ("BMP", "RGB", {}),
    "tiff": ("TIFF", "RGBA", {"compression": "tiff_lzw", "strip_size": 2**30}),
    "tiff float": ("TIFF", "F", {"compression": "tiff_lzw"}),
}
PEAK_OF_DECODING = """
import re, sys
from adsight.images.decoding import decode, stored_pixels
def kilobytes(name):
    return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
encoded, before = open(sys.argv[1], "rb").read(), kilobytes("VmRSS")
for step in (lambda: decode(encoded, 512), lambda: stored_pixels(encoded), lambda: decode(encoded, 2048)):
    step()
    print(1024 * (kilobytes("VmHWM") - before))
"""


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("kind", KINDS)
def test_a_pictures_pixels_are_counted_from_its_header(kind):
    image_format, mode, options = KINDS[kind]
    encoded = picture(200, image_format, mode, **options)
    assert 4 * 200**2 < decoding_bytes(encoded) - 3 * len(encoded) < 30 * 200**2
    assert decoding_bytes(encoded[:10]) == 30


def with_logo(side):
    return json.dumps({"ocr": False, "brief": {"logo": base64.b64encode(picture(side)).decode()}})


@pytest.mark.parametrize(
    ("outputs", "options", "added_mb"),
    [
        (["memory"], None, 0),
        (["memory"], '{"ocr": true}', 0),
        ([], None, 50),
        (["memory", "advice_codes"], None, 50),
        (["explanation"], "", 50),
        (["explanation"], '{"saliency": "network"}', 50),
        ([], '{"ocr": false}', 0),
        ([], "[not options", 0),
        ([], with_logo(1024), 6),
        ([], with_logo(3000), 24),
    ],
    ids=lambda value: str(value)[:24],
)
def test_reading_text_and_a_logo_are_counted_when_the_explain_step_will_run(outputs, options, added_mb):
    message = request(encoded := picture(3000), outputs=outputs)
    if options is not None:
        contents = {"bytes_contents": [options.encode()]}
        message.inputs.add(name="explain_options", datatype="BYTES", shape=[1, 1], contents=contents)
    prepared = prepare(bytearray(message.SerializeToString()), is_compressed=False, new_ticket=lambda: None, part_ads=1)
    assert [part.decoding_bytes for part in prepared.parts] == [decoding_bytes(encoded) + added_mb * MB]


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.full] * (kind not in ("png alpha", "webp"))) for kind in KINDS]
)
def test_the_decoder_takes_no_more_than_the_gate_expects(kind, monkeypatch):
    image_format, mode, options = KINDS[kind]
    Path("ad").write_bytes(encoded := picture(3000, image_format, mode, **options))
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", str(MB))
    peaks = run(sys.executable, "-c", PEAK_OF_DECODING, "ad").stdout.split()
    _, explaining, reading = (int(peak) - 10 * MB for peak in peaks)  # A picture of any size costs that much.
    assert explaining < decoding_bytes(encoded)
    assert reading < decoding_bytes(encoded, reads_text=True)


def memory_under(process, address, loads):
    """Sends each list of files at once, with its options. Returns the outcomes, the peak in MB and what stays."""
    peak, is_over = [0], threading.Event()

    def watch():
        while not is_over.wait(0.1):
            peak[0] = max(peak[0], memory_mb(process))

    def send(files, options):
        with Client(address, in_flight=len(files), timeout_s=600, retries=100) as client:
            return client.score_many(files, **options)

    with ThreadPoolExecutor(len(loads) + 1) as pool:
        pool.submit(watch)
        try:
            outcomes = [*itertools.chain(*pool.map(send, *zip(*loads, strict=True)))]
        finally:
            is_over.set()
    return outcomes, peak[0], memory_mb(process)


def with_64_mb_of_shared_memory():
    """A command that runs `adsight` as Docker would."""
    script = Path("confined").resolve()
    mount = "mount -t tmpfs -o size=64m tmpfs /dev/shm"
    script.write_text(f'#!/bin/sh\nexec unshare -Urm sh -c \'{mount} && exec "$0" "$@"\' {ADSIGHT} "$@"\n')
    script.chmod(0o755)
    if subprocess.run([script, "--help"], capture_output=True, check=False).returncode:
        pytest.skip("this system allows no private mount")
    return script


def test_large_files_need_little_memory_and_no_more_shared_memory_than_docker_gives(expected):
    with serving("--threads", 2, command=with_64_mb_of_shared_memory()) as (process, address):
        inline, _, warm = memory_under(process, address, [([padded(0.99)] * 16, {"explain": True})])
        large, peak, after = memory_under(process, address, [([padded(48)] * 4, {"explain": True})])
        outcomes = inline + large
        assert [getattr(outcome, "scores", outcome) for outcome in outcomes] == [expected[RECTANGLE].scores] * 20
        assert peak < warm + 350
        assert after < warm + 100


def test_full_shared_memory_is_named(capfd):
    with serving("--threads", 2, command=with_64_mb_of_shared_memory()) as (process, address):
        with pytest.raises(OSError, match="No space"):
            Path(f"/proc/{process.pid}/root/dev/shm/another-programs").write_bytes(bytes(64 * MB))
        with stub_for(address) as stub, pytest.raises(grpc.RpcError, match="/dev/shm is full"):
            stub.ModelInfer(request(*[padded(0.12)] * 8))
    assert "shared memory" in capfd.readouterr().err


def test_the_error_of_an_abandoned_ad_is_not_logged(caplog):
    async def abandon():
        work = asyncio.get_running_loop().create_future()
        waiting = asyncio.create_task(_to_its_end(work, lambda: work.set_exception(OSError("the caller has left"))))
        await asyncio.sleep(0)
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting

    asyncio.run(abandon())
    gc.collect()
    assert caplog.text == ""


def test_a_full_temporary_folder_is_named(small_server, caplog, monkeypatch):
    opener = Path.open
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, mode="r", **options: opener(Path("/dev/full") if mode == "wb" else path, mode, **options),
    )
    with Client(small_server.address, retries=0) as client:
        (failure,) = client.score_many([padded(2)])
    assert failure.code == "unavailable"
    assert failure.message.endswith("in its temporary folder: No space left on device")
    assert "TMPDIR" in caplog.text


@pytest.mark.full
@pytest.mark.timeout(1200)
def test_memory_stays_within_its_bound_under_every_costly_load_at_once():
    loads = [
        ([padded(60)] * 31, {}),
        ([picture(9400, mode="RGBA"), picture(6800, "WEBP"), picture(10_000, "JPEG", progressive=True)], {}),
        ([padded(7), padded(0.99), picture(2000)] * 12, {"explain": True}),
    ]
    with serving("--threads", 2) as (process, address):
        idle = memory_mb(process)
        # What these load stays loaded: each thread's buffers, and the text reader.
        *_, warm = memory_under(process, address, [([FEED] * 32, {}), ([FEED] * 4, {"explain": Explain(ocr=True)})])
        with unfinished_calls(address, 200, body=prefix(MB) + bytes(200_000)):
            outcomes, peak, after = memory_under(process, address, loads)
    print(f"idle {idle:.0f} MB, warm {warm:.0f} MB, peak {peak:.0f} MB, afterwards {after:.0f} MB")
    assert all(isinstance(outcome, Result) for outcome in outcomes)
    assert peak < MEMORY_BOUND_MB
    assert after < warm + 300
