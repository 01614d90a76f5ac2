"""Requests of several ads: each gets its own outcome, and our clients send them when ads are waiting."""

import threading
import time
from concurrent.futures import Future

import grpc
import numpy as np
import pytest

from adsight import Ad, Explain, ScoringError
from adsight.ads import ONE_PIXEL_GIF
from adsight.scorer.base import request_for
from adsight.scorer.batcher import Batcher
from adsight.sources.reading import Fetched
from adsight.steps.base import WANTED
from adsight.triton.messages import outputs_of
from adsight.triton.repository import MAX_QUEUE
from adsight_client.batches import FILE, batched_rows
from adsight_client.replica import Replica
from helpers import LEADERBOARD, RECTANGLE, metric, noise, wait_until
from test_ensemble import request
from test_gate import frozen, padded, picture, stub_for
from test_http_limits import free_places

AD = RECTANGLE.read_bytes()


@pytest.fixture
def sizes(monkeypatch):
    """How many ads each request has held."""
    sent, infer = [], Replica.infer
    monkeypatch.setattr(Replica, "infer", lambda *given: sent.append(len(given[1]["image"])) or infer(*given))
    return sent


def ask(server, message):
    with stub_for(server.address) as stub:
        return outputs_of(stub.ModelInfer(message, timeout=60).SerializeToString())


def together(client, ads, **extras):
    """Submitted while no worker can take one."""
    with client._batcher._taking:
        futures = [client.submit(ad, **extras) for ad in ads]
    return [future.result() for future in futures]


@pytest.mark.parametrize("is_raw", [False, True])
def test_32_ads_get_a_status_each_and_keep_their_order(server, monkeypatch, is_raw):
    monkeypatch.setattr(server.gate.admission, "decoding_capacity", 30 * 2**20)
    files = [picture(side) for side in range(20, 52)]
    files[0], files[9], files[20], files[31] = b"", picture(3000), padded(2) if is_raw else AD, b"broken"
    message = request(*files, outputs=["size", "status"])
    if is_raw:
        message.inputs[0].ClearField("contents")
        message.raw_input_contents.append(b"".join(len(file).to_bytes(4, "little") + file for file in files))
    outputs = ask(server, message)
    faults = {row: text.partition(b": ")[0] for row, text in enumerate(outputs["status"][:, 0]) if text}
    assert faults == {0: b"unreadable_image", 9: b"image_too_large", 31: b"unreadable_image"}
    widths = {row: width for row, (width, _) in enumerate(outputs["size"]) if row not in faults}
    assert widths == {row: row + 20 for row in widths} | {20: 300}
    assert [*server.triton.spool.iterdir()] == []


@pytest.mark.parametrize("outputs", [[], ["size"], ["status", "scanpath"]])
@pytest.mark.parametrize("good", [1, 9])
def test_a_caller_who_would_not_see_the_status_gets_an_error(server, outputs, good):
    message = request(b"broken", *[ONE_PIXEL_GIF] * good, outputs=outputs)
    message.parameters["fail_alone"].bool_param = True
    with pytest.raises(grpc.RpcError, match="unreadable_image"):
        ask(server, message)


def test_ads_that_share_a_request_get_what_each_gets_in_process(client, scorer, sizes):
    ads = [
        Ad(RECTANGLE, [("logo", (0, 0, 50, 50)), ("cta", (9, 9, 90, 90))], placement="meta-feed"),
        Ad(b"broken"),
        Ad(LEADERBOARD, [("logo", (0, 0, 50, 50))]),
        Ad(RECTANGLE, [("no kind", (0, 0, 9, 9))]),
        Ad(RECTANGLE, [("", (0, 0, 9, 9))]),
        Ad(RECTANGLE, placement="nowhere"),
        Ad(noise(40, 30)),
        Ad("absent.png"),
    ]
    outcomes, alone = together(client, ads, heatmap=True), scorer.score_many(ads, heatmap=True)
    assert (outcomes, sizes) == (alone, [6])
    assert np.array_equal(outcomes[2].heatmap, alone[2].heatmap)


def test_explained_ads_share_a_request_of_their_own_and_fail_alone(server, client, scorer, sizes):
    unread, refusals = Explain(ocr=False), r'adsight_errors_total{code="unreadable_image",step="explain"}'
    ads = [
        Ad(LEADERBOARD, explain=unread),
        Ad(RECTANGLE),
        Ad(b"broken", explain=unread),
        Ad(RECTANGLE, regions={"outside": (900, 900, 999, 999)}, explain=unread),
        Ad(RECTANGLE, regions={"top": (0, 0, 1, 0.5)}, explain=unread),
    ]
    outcomes = together(client, ads)
    assert (outcomes, sorted(sizes)) == (scorer.score_many(ads), [1, 4])
    assert (outcomes[3].code, metric(server, refusals)) == ("invalid_request", 0)


def test_an_ad_that_spoils_its_whole_request_is_found(client, expected, sizes):
    good, spoiler = together(client, [RECTANGLE, Ad(RECTANGLE, placement="x" * 2**21)])
    assert (good, spoiler.code, sizes) == (expected[RECTANGLE], "invalid_request", [2, 1, 1])


def test_an_ad_that_is_still_downloading_holds_up_no_other(client):
    download = Future()
    with client._batcher._taking:
        slow, *others = (client.submit(each) for each in (Ad(Fetched(None, download)), b"a", b"b"))
    assert [each.result(30).code for each in others] == ["unreadable_image"] * 2
    download.set_result(b"")
    assert slow.result().code == "unreadable_image"


@pytest.mark.parametrize(
    ("file_mb", "option_kb", "rows"),
    [(0.2, 1, [[0, 1, 2]]), (3, 1, [[0, 1], [2]]), (9, 1, [[0], [1], [2]]), (0.2, 200, [[0, 1], [2]])],
)
def test_a_request_stays_within_the_servers_limits(file_mb, option_kb, rows):
    parts = {FILE: bytes(int(file_mb * 2**20)), "explain_options": bytes(option_kb * 2**10), WANTED: "memory"}
    assert batched_rows([{name: np.array([[value]], object) for name, value in parts.items()}] * 3) == rows


def test_a_lone_job_starts_at_once_and_a_backlog_goes_in_full_batches():
    batches, may_end = [], threading.Semaphore(0)
    batcher = Batcher(lambda jobs: batches.append(jobs) or (may_end.acquire() and jobs), 2, workers=4, in_flight=4)
    for job in range(4):
        batcher.submit(job)
        wait_until(lambda job=job: batches[job:] == [[job]])
    backlog = [batcher.submit(job) for job in range(4, 8)]
    for _ in range(6):
        may_end.release()
    assert [each.result() for each in backlog] == [4, 5, 6, 7]
    assert sorted(batches[4:]) == [[4, 5], [6, 7]]
    batcher.close()


def test_admission_counts_ads_and_a_long_request_needs_only_one_free_place(server):
    with stub_for(server.address) as stub:
        with frozen(server):
            calls = []
            for count, free in ((MAX_QUEUE - 1, 1), (32, -31)):
                calls.append(stub.ModelInfer.future(request(*[b"a"] * count, outputs=["status"])))
                wait_until(lambda free=free: free_places(server) == free)
            with pytest.raises(grpc.RpcError, match="already holds all the ads"):
                stub.ModelInfer(request(AD))
        assert [call.result().outputs[0].shape[0] for call in calls] == [31, 32]
        answers = stub.ModelStreamInfer(iter([request(*[b"a"] * 32, outputs=["status"])] * 4))
        assert [answer.error_message for answer in answers] == [""] * 4
    assert free_places(server) == MAX_QUEUE
    assert metric(server, r'nv_inference_queue_duration_us{model="gate",version="1"}') > 0


def test_a_replica_that_lacks_an_output_is_passed_over_as_an_older_one(server):
    replica = Replica(server.address, tls=None)
    with pytest.raises(ScoringError, match=r"unavailable: .* runs an older adsight"):
        replica.infer(Ad(AD).to_tensors(), [*request_for()[1], "of_a_later_release"], time.monotonic() + 60)
    replica.close()


def test_a_long_backlog_leaves_no_tasks_to_pile_up():
    turn, queued = threading.Semaphore(0), []
    batcher = Batcher(lambda jobs: turn.acquire() and jobs, size=8, workers=1)
    futures = [*map(batcher.submit, range(24))]
    for _ in range(50):
        futures += map(batcher.submit, range(8))
        turn.release()
        queued.append(batcher._pool._work_queue.qsize())
        futures[-32].result(timeout=10)
    turn.release(len(futures))
    assert [future.result() for future in futures] == [*range(24), *[*range(8)] * 50]
    assert max(queued) < 64
    batcher.close()
