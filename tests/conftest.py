import hypothesis
import pytest

from adsight import Scorer
from adsight.triton.listener import Listener
from adsight.triton.server import Server
from adsight_client import Client
from adsight_client.cli import main
from harness import another_version
from helpers import EXAMPLES

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def scorer():
    with Scorer() as opened:
        yield opened


@pytest.fixture(scope="session")
def expected(scorer):
    """Each example's result when it is scored alone, in process."""
    return {path: scorer.score(path) for path in EXAMPLES}


@pytest.fixture(scope="session")
def _shared_server():
    with Server(listener=Listener(port=0)) as started:
        yield started


@pytest.fixture
def server(_shared_server):
    assert _shared_server.triton.is_whole(), "an earlier test brought the server down"
    yield _shared_server
    assert _shared_server.triton.is_whole()


@pytest.fixture
def client(server):
    with Client(server.address) as opened:
        yield opened


@pytest.fixture(scope="session")
def other_bundle(tmp_path_factory):
    """The shipped bundle under another id, in a folder with an awkward name."""
    return another_version(tmp_path_factory.mktemp("bundles") / "it's mine é")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def score(server, capfd):
    """Calls `adsight score` against the server, and returns its exit status, stdout and stderr."""

    def call(*arguments):
        capfd.readouterr()
        return main(["score", "--server", server.address, *map(str, arguments)]), *capfd.readouterr()

    return call
