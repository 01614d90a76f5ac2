import json
import re
import subprocess
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from adsight.vocabulary import SCORE_RANGES

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted((ROOT / "examples/ads").iterdir())
FEED, LEADERBOARD, RECTANGLE, STORY = EXAMPLES
DATA = ROOT.parent / "shared/data"

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the research data is not here")


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8))


def score_gap(first, second):
    """The widest gap between two results' scores, as a share of that score's range."""
    return max(
        abs(getattr(first.scores, name) - getattr(second.scores, name)) / (high - low)
        for name, (low, high) in SCORE_RANGES.items()
    )


def run(*command, **options):
    return subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=600, **options)


def run_on_a_full_disk(*command, room=1000):
    """`preexec_fn` would fork this process, whose gRPC threads now and then abort the child."""
    return run("prlimit", f"--fsize={room}", *command)


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def metric(server, pattern):
    page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server.listener.metrics_url).read()
    return float(re.search(rf"^{pattern} (\S+)$", page.decode(), re.MULTILINE)[1])
