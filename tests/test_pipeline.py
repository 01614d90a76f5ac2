"""The executor: whatever goes wrong costs one ad its result, and no other."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from adsight import Ad, ErrorCode, Result, ScoringError
from adsight.pipeline import run_one, run_steps
from adsight.steps.base import as_batch, each_ad, only_if
from adsight.triton.listener import Listener
from adsight.triton.server import Server
from adsight_client import Client
from helpers import RECTANGLE


def ads(*values):
    return [{"x": np.array([[value]])} for value in values]


def inverse(tensors):
    if (tensors["x"] < 0).any():
        raise ScoringError(ErrorCode.INVALID_REQUEST, "negative")
    if not tensors["x"].all():
        raise OSError("/a/private/path")
    return {"y": 1 / tensors["x"]}


def test_no_ads_run_no_step():
    assert run_steps([as_batch(inverse)], []) == []


@pytest.mark.parametrize("step", [each_ad(inverse), each_ad(inverse, ThreadPoolExecutor(2)), as_batch(inverse)])
def test_an_ad_fails_alone_and_goes_no_further(step, caplog):
    doubling = each_ad(lambda tensors: {"z": 2 * tensors["y"]})
    first, unexpected, refused, last = run_steps([step, doubling], ads(2, 0, -1, 4))
    assert ({name: each.item() for name, each in first.items()}, last["z"].item()) == ({"x": 2, "y": 0.5, "z": 1}, 0.5)
    assert (unexpected.code, str(refused)) == ("internal", "invalid_request: negative")
    assert "/a/private/path" in caplog.text
    assert "/a/private/path" not in unexpected.message


def test_run_one_raises_its_ads_error():
    with pytest.raises(ScoringError, match="negative"):
        run_one([each_ad(inverse)], *ads(-1))


def test_a_step_for_some_ads_leaves_the_others_as_they_were():
    outcomes = run_steps([only_if(lambda ad: ad["x"].item() > 0, each_ad(inverse))], ads(0, 2, -1, 4))
    assert [each["y"].item() if "y" in each else None for each in outcomes] == [None, 0.5, None, 0.25]


def test_a_failed_ads_memory_is_freed_without_the_garbage_collector():
    [ad] = ads(-1)
    pixels = weakref.ref(ad["x"])
    gc.disable()
    try:
        [failure] = run_steps([each_ad(inverse)], [ad])
        del ad
        assert (failure.code, pixels()) == ("invalid_request", None)
    finally:
        gc.enable()


class Unreadable(list):
    def __iter__(self):
        raise RuntimeError


def test_an_unexpected_error_in_a_callers_objects_costs_one_ad(scorer):
    strange = [Ad(RECTANGLE, Unreadable([None])), Ad(RECTANGLE, [("logo", (0, 0, 10**400, 9))])]
    before, unexpected, huge, after = scorer.score_many([RECTANGLE, *strange, RECTANGLE])
    assert isinstance(before, Result)
    assert (after, unexpected.code) == (before, "internal")
    assert huge.code == "invalid_request"


def test_a_server_logs_an_unexpected_error_and_tells_the_caller_only_its_type(caplog):
    class Faulty(Server):
        def write_models(self, folder, settings):
            super().write_models(folder, settings)
            with (folder / "explain/1/model.py").open("a") as model:
                model.write("    load_step = staticmethod(lambda *_: lambda ads: open('/a/private/path'))\n")

    with Faulty(listener=Listener(port=0)) as server, Client(server.address) as client:
        [failure] = client.score_many([RECTANGLE], explain=True)
        assert client.score(RECTANGLE).width == 300
    assert (failure.code, failure.message) == ("internal", "an unexpected FileNotFoundError; the log has the traceback")
    assert "/a/private/path" in caplog.text
