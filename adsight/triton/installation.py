"""Finds the Triton server in the `nvidia-pytriton` wheel and checks that it can run here."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from adsight.errors import AdsightError

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
INSTALL_HINT = 'run `pip install ".[serve]"` in a clone of adsight'


@dataclass(frozen=True)
class Installation:
    root: Path

    @property
    def server(self) -> Path:
        return self.root / "bin/tritonserver"

    @property
    def stub(self) -> Path:
        """The program that hosts one Python step."""
        return self.root / "python_backend_stubs" / PYTHON / "triton_python_backend_stub"

    def environment(self) -> dict[str, str]:
        """The stub links to libpython, and takes its packages from the first Python on PATH."""
        libraries = [sysconfig.get_config_var("LIBDIR"), self.root.parents[1] / "nvidia_pytriton.libs"]
        return {
            **os.environ,
            "LD_LIBRARY_PATH": _prepended(libraries, "LD_LIBRARY_PATH"),
            "PATH": _prepended([Path(sys.executable).parent], "PATH"),
        }

    def check_libraries(self) -> None:
        command = ["ldd", str(self.server), str(self.stub)]
        report = subprocess.run(command, env=self.environment(), capture_output=True, text=True, check=False)
        missing = sorted(set(re.findall(r"(\S+?)(?: =>|') not found", report.stdout + report.stderr)))
        if any(name.startswith("libpython") for name in missing):
            raise AdsightError(
                f"Triton needs a shared libpython{PYTHON}, and this Python has none; install the "
                f"libpython{PYTHON} package, or use a Python built with --enable-shared"
            )
        if missing:
            raise AdsightError(
                f"Triton needs {', '.join(name.strip('`') for name in missing)}, which this system lacks"
            )

    def flags(self, scratch: Path) -> list[str]:
        """The wheel keeps the stubs apart from the backend; Triton wants them in one folder."""
        folder = scratch / "backends"
        shutil.copytree(self.root / "backends/python", folder / "python", ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(self.stub, folder / "python")
        return [f"--backend-directory={folder}", "--pinned-memory-pool-byte-size=0", "--allow-gpu-metrics=false"]


def find_installation() -> Installation:
    """Raises for each fault that would otherwise hang the server or make it return empty tensors."""
    package = importlib.util.find_spec("pytriton")
    if not (package and package.origin):
        raise AdsightError(f"the Triton server is not installed; on Linux, {INSTALL_HINT}")
    if not np.__version__.startswith("1."):
        raise AdsightError(f"Triton's Python backend needs numpy < 2, and this is {np.__version__}; {INSTALL_HINT}")
    installation = Installation(Path(package.origin).parent / "tritonserver")
    if not installation.stub.is_file():
        raise AdsightError(f"the nvidia-pytriton wheel has no backend for Python {PYTHON}; use Python 3.11 or 3.12")
    installation.check_libraries()
    return installation


def _prepended(folders: list[Path], variable: str) -> str:
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))
