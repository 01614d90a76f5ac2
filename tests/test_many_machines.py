"""Scorers in other processes, and `--ray` on a cluster of two nodes."""

import multiprocessing
import os
import pickle
import shutil
import socket
import subprocess
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import ClassVar

import psutil
import pytest
from pyarrow import parquet

from adsight import AdsightError, Scorer
from adsight_client import AsyncClient, Client
from adsight_client.cluster import ADS_A_THREAD
from harness import ADSIGHT
from helpers import EXAMPLES, LEADERBOARD, RECTANGLE, run, wait_until
from services import Files, kill, ray_cluster, web_server
from test_sources import SIGNED, write_shard


def test_a_scorer_pickles_as_its_settings_and_is_opened_once_in_a_process(scorer, expected):
    pickled = pickle.dumps(scorer)
    assert len(pickled) < 500
    with pickle.loads(pickled) as copy:
        assert (copy.settings, copy is scorer) == (scorer.settings, False)
    assert pickle.loads(pickled) is copy
    assert copy.score(RECTANGLE) == expected[RECTANGLE]


def test_a_scorer_refuses_to_arrive_with_another_model(scorer, other_bundle):
    reopen, (function, settings, _) = scorer.__reduce__()
    with pytest.raises(AdsightError, match=f"made with model {other_bundle.id}, and compact is {scorer.model_id} here"):
        reopen(function, settings, other_bundle.id)


def test_clients_pickle_with_their_options(server, expected):
    with Client(server.address, in_flight=3) as client:
        copy = pickle.loads(pickle.dumps(client))
    assert (copy.look_ahead, copy.score(RECTANGLE)) == (client.look_ahead, expected[RECTANGLE])
    assert isinstance(pickle.loads(pickle.dumps(AsyncClient(server.address))), AsyncClient)


@pytest.mark.full
@pytest.mark.parametrize("start", ["spawn", "fork"])
def test_a_process_pool_takes_a_scorers_method(expected, start):
    with Scorer(threads=1) as scorer, ProcessPoolExecutor(2, multiprocessing.get_context(start)) as pool:
        assert [*pool.map(scorer.score, EXAMPLES * 2)] == [*expected.values()] * 2


@pytest.mark.full
def test_a_process_pool_takes_a_clients_method(client, expected):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert [*pool.map(client.score, EXAMPLES)] == [*expected.values()]


@pytest.mark.full
def test_an_absent_cluster_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        for address, cause in [(f"127.0.0.1:{unheard.getsockname()[1]}", "no Ray cluster at"), ("local", "HOST:PORT")]:
            refused = run(ADSIGHT, "score", RECTANGLE, "--out", "a.parquet", "--ray", address)
            assert (refused.returncode, cause in refused.stderr, os.listdir()) == (2, True, [])


class Held(Files):
    """Holds back each task's last ad, so that the test knows when every node is in the middle of one."""

    asked: ClassVar = Counter()
    released = threading.Event()

    def send_head(self):
        self.asked[number := int(Path(self.path.partition("?")[0]).stem)] += 1
        if number % ADS_A_THREAD == ADS_A_THREAD - 1:
            self.released.wait(100)
        return super().send_head()


@pytest.mark.full
def test_each_ad_is_there_once_after_a_lost_node_and_a_rerun(expected):
    Path("site").mkdir()
    sources = {f"{number}.png": (RECTANGLE, LEADERBOARD)[number % 2] for number in range(3 * ADS_A_THREAD)}
    for name, ad in sources.items():
        shutil.copy(ad, Path("site", name))
    write_shard("ads.tar", {"a.png": RECTANGLE.read_bytes(), "broken.png": b"?", "a.txt": b""})

    with ray_cluster([1, 1], {"no_proxy": "*"}) as cluster, web_server(Path("site"), Held) as site:
        urls = [f"{site}/{name}?{SIGNED}" for name in sources]
        command = [ADSIGHT, "score", *urls, "ads.tar", "--out", "scores.parquet", "--ray", cluster.address]
        environment = os.environ | cluster.environment

        def assert_each_once():
            rows = parquet.read_table("scores.parquet").to_pylist()
            wanted = {f"{site}/{name}": vars(expected[ad].scores) for name, ad in sources.items()}
            wanted |= {"ads.tar::a.png": vars(expected[RECTANGLE].scores), "ads.tar::broken.png": None}
            assert (len(rows), {row["file"]: row["scores"] for row in rows}) == (len(wanted), wanted)

        with subprocess.Popen(
            command, env=environment, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as job:
            try:
                wait_until(lambda: sum(number % ADS_A_THREAD == ADS_A_THREAD - 1 for number in [*Held.asked]) == 2, 200)
                listening = {
                    each.laddr.ip
                    for parent in (psutil.Process(job.pid), cluster.nodes[0].parent())
                    for process in (parent, *parent.children(recursive=True))
                    for each in process.net_connections("tcp")
                    if each.status == psutil.CONN_LISTEN
                }
                kill(cluster.nodes[1])
                Held.released.set()
                out, err = job.communicate(timeout=200)
            finally:
                job.kill()
        left_out = "1 left out as hidden or not images: ads.tar::a.txt"
        assert (job.returncode, out, err.splitlines()[-1]) == (1, "", f"97 scored, 1 failed; {left_out}"), err
        assert "s3cr" not in err
        assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
        assert sum(count > 1 for count in Held.asked.values()) >= ADS_A_THREAD
        assert_each_once()

        sources["0.png"] = LEADERBOARD
        shutil.copy(LEADERBOARD, "site/0.png")
        assert run(*command, env=environment).stderr == f"1 scored, 1 failed, 96 scored earlier; {left_out}\n"
        assert_each_once()
        logs = [
            path for path in Path(cluster.environment["RAY_TMPDIR"]).glob("ray/session_2*/logs/**/*") if path.is_file()
        ]
        assert logs
        assert [path.name for path in logs if b"s3cr" in path.read_bytes()] == []
