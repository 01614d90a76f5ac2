"""The Python in which Triton runs the steps.

Its backend is built for Python 3.12, and returns empty tensors with numpy 2. Any other Python keeps a second
environment inside its own, with the same release of each library, so that served results equal those in process.
"""

import importlib.util
import os
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement
from packaging.version import Version

from adsight.errors import AdsightError
from adsight.settings import Settings

VERSION = "3.12"
IS_THIS_VERSION = sysconfig.get_python_version() == VERSION
FOLDER = Path(sys.prefix, "adsight-triton")
_PYTHON, _INSTALLED = "bin/python", "requirements.txt"


def triton_python(settings: Settings) -> Path:
    if IS_THIS_VERSION and np.__version__.startswith("1.") and importlib.util.find_spec("pytriton"):
        return Path(sys.executable)
    python, record = FOLDER / _PYTHON, FOLDER / _INSTALLED
    is_installed = python.exists() and record.exists()
    if is_installed and set(record.read_text().splitlines()) >= set(_requirements(settings)):
        return python
    state = "has other libraries than this one" if is_installed else "is not installed"
    option = f" --runtime {settings.runtime}" if settings.runs_batches else ""
    raise AdsightError(f"Triton's own Python environment {state}; run `adsight install-triton{option}`")


def install(settings: Settings, python: str = VERSION) -> None:
    """`python` is a path, or a version that uv finds on this machine or else downloads."""
    requirements = "\n".join(_requirements(settings))
    if python != VERSION and _uv("python", "find", "--no-project", "--show-version", python)[:5] != f"{VERSION}.":
        raise AdsightError(f"Triton needs Python {VERSION}, which {python} is not")
    _uv("venv", "--no-project", "--clear", "--python", python, FOLDER)
    with tempfile.NamedTemporaryFile("w") as wanted:
        print(requirements, file=wanted, flush=True)
        # As overrides too, because OpenCV asks for numpy 2, though it runs on 1.
        _uv("pip", "install", "--python", FOLDER / _PYTHON, "--requirements", wanted.name, "--overrides", wanted.name)
    (FOLDER / _INSTALLED).write_text(requirements)


def _requirements(settings: Settings) -> list[str]:
    """This environment's release of each library that the steps use, but for those that the `triton` extra names."""
    declared = [*map(Requirement, metadata.requires("adsight") or ())]

    def of(extra: str) -> list[Requirement]:
        return [each for each in declared if not each.marker or each.marker.evaluate({"extra": extra})]

    mirrored = of("gpu" if settings.runs_batches else "")
    versions = {each.name: f"=={Version(metadata.version(each.name)).public}" for each in mirrored}
    versions |= {each.name: str(each.specifier) for each in of("triton") if each not in mirrored}
    return [name + version for name, version in versions.items()]


def _uv(*arguments: str | Path) -> str:
    # In a clone, .python-version would hide pyenv's other Pythons.
    environment = os.environ | {"PYENV_VERSION": VERSION}
    command = [sys.executable, "-P", "-m", "uv", *arguments]
    finished = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    if finished.returncode:
        raise AdsightError(f"could not install Triton in {FOLDER}; it needs Python {VERSION}, which --python can name")
    return finished.stdout
