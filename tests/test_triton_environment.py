"""The second Python environment, in which Triton runs the steps."""

import json
import sys
from importlib import metadata
from pathlib import Path

import pytest

from adsight import AdsightError
from adsight.settings import Settings
from adsight.triton import environment
from adsight.triton.installation import find_installation
from adsight_client.cli import main
from helpers import ROOT, run

CHANGE_RESULTS = ("cykooz-resizer", "onnxruntime", "opencv-python-headless", "openvino", "pillow", "wordfreq")

pytestmark = pytest.mark.skipif(sys.version_info < (3, 13), reason="Triton uses this Python itself")


@pytest.fixture
def record(monkeypatch):
    """A copy of the list of what is installed, in a folder that stands for the environment."""
    (copy := Path("requirements.txt")).write_text((environment.FOLDER / copy).read_text())
    Path("bin").symlink_to(environment.FOLDER / "bin")
    monkeypatch.setattr(environment, "FOLDER", Path())
    return copy


def test_it_has_numpy_1_and_this_environments_other_libraries():
    code = "import json, sys, importlib.metadata as m; print(json.dumps([*map(m.version, sys.argv[1:])]))"
    numpy, *others = json.loads(run(find_installation().python, "-c", code, "numpy", *CHANGE_RESULTS).stdout)
    assert (numpy[:2], others) == ("1.", [*map(metadata.version, CHANGE_RESULTS)])


def test_a_python_that_triton_can_use_needs_no_other():
    python = find_installation().python
    code = "from adsight.triton.installation import *; print(find_installation().python)"
    assert run(python, "-c", code, cwd=ROOT).stdout == f"{python}\n"


def test_it_is_refused_once_a_library_here_has_changed(record):
    record.write_text(record.read_text().replace("pillow==", "pillow==0."))
    with pytest.raises(AdsightError, match=r"has other libraries than this one; run `adsight install-triton`$"):
        find_installation()


def test_its_absence_is_explained_with_the_command_for_the_runtime(record):
    record.unlink()
    with pytest.raises(AdsightError, match=r"is not installed; run `adsight install-triton --runtime torch-cpu`$"):
        find_installation(Settings(runtime="torch-cpu"))


def test_a_wrong_python_leaves_the_environment_as_it_was(record, capfd):
    before = record.read_text()
    for python in (sys.executable, "absent/python"):
        assert main(["install-triton", "--python", python]) == 2
        assert "Python 3.12" in capfd.readouterr().err
    assert record.read_text() == before
