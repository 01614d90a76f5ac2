"""The package as users get it: from a wheel, away from the checkout, without torch or a network."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from adsight.triton.environment import FOLDER
from harness import serving
from helpers import FEED, ROOT, records, run

WATCHED = """
import sys
network = []
sys.addaudithook(lambda event, _: event.startswith(("socket.", "subprocess.")) and network.append(event))
from adsight_client.cli import main
status = main(sys.argv[1:])
unwanted = {"torch", "ultralytics", "grpc", "openvino_telemetry"} & sys.modules.keys()
assert not (status or network or unwanted), (status, network, unwanted)
"""


def test_the_wheel_scores_and_serves(expected):
    unwanted = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, "source", ignore=unwanted)
    environment = Path("an environment é").resolve()
    for command in (
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", "source"],
        [sys.executable, "-m", "venv", "--without-pip", environment],
    ):
        finished = run(*command)
        assert finished.returncode == 0, finished.stderr
    python, adsight = environment / "bin/python", environment / "bin/adsight"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        *Path("dist").glob("*.whl"),
    )
    shutil.rmtree("source")
    # The dependencies are borrowed from this environment; its link to the checkout is not followed.
    next(environment.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import adsight; print(adsight.__file__)").stdout.startswith(str(environment))

    assert records(run(adsight, "score", FEED).stdout) == [expected[FEED].to_dict()]
    (environment / FOLDER.name).symlink_to(FOLDER)
    with serving(command=adsight) as (_, address):
        assert records(run(adsight, "score", FEED, "--server", address).stdout) == [expected[FEED].to_dict()]


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_scoring_imports_no_torch_and_opens_no_socket(runtime):
    finished = run(sys.executable, "-c", WATCHED, "score", FEED, "--runtime", runtime)
    assert finished.returncode == 0, finished.stderr


def test_a_missing_extra_prints_its_install_command():
    program = "import sys; sys.modules['torch'] = None; from adsight_training.cli import main; sys.exit(main())"
    finished = run(sys.executable, "-c", program, "detector", "--data", ".")
    assert finished.returncode == 2
    assert 'torch is not installed; run `pip install ".[train]"`' in finished.stderr
