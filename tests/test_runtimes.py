"""What goes wrong only in a fresh or a forked process, or with many cores."""

import sys

import pytest

from adsight.runtimes.openvino import MAX_WEIGHT_BYTES, plan_copies
from helpers import RECTANGLE, run

MB = 2**20


@pytest.mark.parametrize(
    ("cores", "weight_bytes", "plan"),
    [
        (1, 100 * MB, (1, 1)),
        (2, 2 * MAX_WEIGHT_BYTES, (2, 1)),
        (12, 100 * MB, (6, 2)),
        (64, 100 * MB, (8, 8)),
        (64, 4 * MB, (64, 1)),
    ],
)
def test_many_cores_share_a_few_copies_of_a_large_graph(cores, weight_bytes, plan):
    assert plan_copies(cores, weight_bytes) == plan


FIRST_CALLS = """
import threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from adsight.bundle import open_bundle
from adsight.ensemble import graph_steps
from adsight.runtimes import load_graph
from adsight.settings import Settings

bundle, together = open_bundle(), threading.Barrier(8)
step = graph_steps(bundle.shapes)[2]
fusion = load_graph(bundle, step, Settings(threads=8))

def call(_):
    inputs = {each.name: np.full((1, *each.shape), 0.25, np.float32) for each in step.inputs}
    together.wait()
    return fusion(inputs)["heatmap"].tobytes()

with ThreadPoolExecutor(8) as pool:
    print(len(set(pool.map(call, range(8)))))
"""


@pytest.mark.parametrize("attempt", range(3))
def test_first_calls_at_the_same_moment_agree_and_do_not_hang(attempt):
    assert run(sys.executable, "-c", FIRST_CALLS).stdout == "1\n"


FORKS = """
import multiprocessing, os, pytest, signal, sys
from adsight import AdsightError, Scorer

def score(ad):
    signal.alarm(200)
    with Scorer(runtime=runtime, threads=2) as own:
        return own.score(ad).scores

runtime, ad = sys.argv[1:]
alone = score(ad)  # A scorer that has been closed, and one that is at work.
parent = Scorer(runtime=runtime, threads=2)
running = [parent.submit(ad) for _ in range(4)]
running[0].result()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map(score, [ad]) == [alone]
if not os.fork():  # As gunicorn's workers do, this child leaves through the interpreter's own exit.
    signal.alarm(200)
    with pytest.raises(AdsightError, match="before a fork"):
        parent.score(ad)
    sys.exit(score(ad) != alone)
assert os.wait()[1] == 0
assert [each.result().scores.aesthetic for each in running] == [parent.score(ad).scores.aesthetic] * 4
print("done")
"""


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_a_forked_child_must_make_its_own_scorer_and_the_parents_goes_on(runtime):
    finished = run(sys.executable, "-c", FORKS, runtime, RECTANGLE)
    assert (finished.stdout, finished.returncode) == ("done\n", 0), finished.stderr
