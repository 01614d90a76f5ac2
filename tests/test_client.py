"""Deadlines, overload, retries and failover, against real servers."""

import asyncio
import socket
import subprocess
from collections import Counter

import psutil
import pytest

from adsight import AdsightError, Result, ScoringError
from adsight_client import AsyncClient, Client
from adsight_client.replica import Replica
from harness import ADSIGHT, serving
from helpers import EXAMPLES, FEED, RECTANGLE, metric


@pytest.fixture
def nobody():
    """An address of ours on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls that are made, and lets them through."""
    made, infer = [], Replica.infer
    monkeypatch.setattr(Replica, "infer", lambda *arguments: made.append(1) or infer(*arguments))
    return made


def tally(outcomes):
    return Counter("score" if isinstance(each, Result) else each.code for each in outcomes)


@pytest.mark.parametrize("address", ["", "localhost", "http://localhost:8001", "127.0.0.1:8001,", []])
def test_a_wrong_address_is_explained(address):
    with pytest.raises(AdsightError, match=r"HOST:PORT|needs a server"):
        Client(address)


def test_a_name_is_resolved(server, expected):
    with Client(f"localhost:{server.listener.port}") as client:
        assert client.score(RECTANGLE) == expected[RECTANGLE]


def test_a_bad_file_is_not_retried(client, calls):
    assert tally(client.score_many([b"broken"])) == {"unreadable_image": 1}
    assert len(calls) == 1


def test_retries_are_bounded_and_stop_once_nothing_answers(nobody, calls):
    with Client(nobody, retries=3, in_flight=1) as client:
        assert tally(client.score_many([RECTANGLE] * 5)) == {"unavailable": 5}
    assert len(calls) == 4 + 4


def test_overload_is_refused_and_a_retrying_client_gets_through(server):
    with Client(server.address, in_flight=150, retries=0) as impatient:
        assert tally(impatient.score_many([RECTANGLE] * 300)).keys() == {"score", "unavailable"}
    assert metric(server, "adsight_overload_refusals_total") > 0
    with Client(server.address, in_flight=100, retries=40) as patient:
        assert tally(patient.score_many([RECTANGLE] * 150)) == {"score": 150}


def test_missed_deadlines_and_killed_callers_do_no_harm(server, client, expected):
    with Client(server.address, timeout_s=0.01, retries=0) as hasty:
        assert tally(hasty.score_many([FEED] * 200))["deadline_exceeded"]
    with subprocess.Popen(
        [ADSIGHT, "score", *[FEED] * 200, "--server", server.address], stdout=subprocess.PIPE
    ) as caller:
        caller.stdout.readline()
        caller.kill()
    assert client.score_many(EXAMPLES) == [expected[path] for path in EXAMPLES]


@pytest.mark.parametrize("victim", [1, -1], ids=["triton", "step"])
def test_a_killed_replica_costs_no_ad(server, expected, victim):
    outcomes = []
    with serving() as (process, doomed), Client([doomed, server.address]) as client:
        family = psutil.Process(process.pid).children(recursive=True)
        for outcome in client.stream(EXAMPLES * 25):
            outcomes.append(outcome)
            if len(outcomes) == 30:
                family[victim].kill()
    assert outcomes == [expected[path] for path in EXAMPLES] * 25


def test_a_client_waits_out_a_restart_on_another_bundle(other_bundle, scorer):
    with serving() as (_, address):
        client = Client(address, retries=40)
        assert client.score(RECTANGLE).model == scorer.model_id
    waiting = client.submit(RECTANGLE)
    with client, serving("--port", address.partition(":")[2], "--model", other_bundle.folder):
        assert waiting.result().model == other_bundle.id


def test_the_asyncio_client_gives_the_same_outcomes(server, client):
    images = [*EXAMPLES, b"broken"] * 4

    async def use():
        async with AsyncClient(server.address, in_flight=2) as twin:
            with pytest.raises(ScoringError, match="unreadable_image"):
                await twin.score(b"broken")
            return await asyncio.gather(twin.score(FEED), twin.score_many(images))

    assert asyncio.run(use()) == [client.score(FEED), client.score_many(images)]
