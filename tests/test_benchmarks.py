"""That the benchmarks measure what they say. Nothing here depends on how fast the machine is."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest

from adsight import Ad
from adsight.bundle import open_bundle
from adsight.pipeline import run_one
from adsight.settings import Settings
from adsight.triton.listener import Listener
from adsight_client import Client
from arrivals import BURST_S, PERIOD_S, arrivals
from baselines import StockServer, eager_steps, steps_of
from helpers import FEED, RECTANGLE
from load import Locust
from stock_steps import stock_step


def test_bursts_double_the_rate():
    due = np.array([*itertools.takewhile(lambda time: time < 100 * PERIOD_S, arrivals(10, bursts=True))])
    in_burst = due % PERIOD_S >= PERIOD_S - BURST_S
    rates = in_burst.sum() / (100 * BURST_S), (~in_burst).sum() / (100 * (PERIOD_S - BURST_S))
    assert rates == pytest.approx((20, 10), rel=0.05)


def test_locust_counts_failures_and_the_time_that_an_ad_waits_to_be_sent(server):
    Path("ads").mkdir()
    shutil.copy(RECTANGLE, "ads")
    Path("ads/broken.jpg").write_text("no image")
    # One user falls ever further behind this rate, so the last ads were due nearly the whole run ago.
    measured = Locust(server.address, Path("ads"), Path(), seconds=4).run("flood", users=1, rate=1e6)
    assert measured.latencies_ms[2] > 1.5 * measured.latencies_ms[0] > 1000
    assert measured.failures > 0 < measured.rate
    assert Path("flood.html").is_file()


def test_the_baselines_give_the_same_scores(expected):
    bundle = open_bundle()
    for steps in (steps_of(bundle, Settings(), stock_step), eager_steps("compact", bundle.folder)):
        aesthetic = run_one(steps.values(), Ad(FEED).to_tensors())["aesthetic"].item()
        assert aesthetic == pytest.approx(expected[FEED].scores.aesthetic, abs=0.15)


@pytest.mark.full
def test_the_stock_server_gives_the_same_scores(expected):
    with StockServer(listener=Listener(port=0)) as stock, Client(stock.address) as client:
        assert client.score(FEED).scores.aesthetic == pytest.approx(expected[FEED].scores.aesthetic, abs=0.15)
