"""Finds the Triton server in the `nvidia-pytriton` wheel and checks that it can run here."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from adsight.errors import AdsightError
from adsight.settings import Settings
from adsight.triton.environment import VERSION, triton_python

_DESCRIBE = """
import importlib.util, json, sys, sysconfig
print(json.dumps([importlib.util.find_spec("pytriton").origin, sysconfig.get_config_var("LIBDIR"), sys.path]))
"""


@dataclass(frozen=True)
class Installation:
    root: Path
    python: Path
    """That of the steps."""
    libpython_folder: Path
    import_path: Sequence[str]

    @property
    def server(self) -> Path:
        return self.root / "bin/tritonserver"

    @property
    def stub(self) -> Path:
        """The program that hosts one Python step."""
        return self.root / "python_backend_stubs" / VERSION / "triton_python_backend_stub"

    def environment(self) -> dict[str, str]:
        """The stub links to libpython, and takes its packages from the first Python on PATH."""
        libraries = [self.libpython_folder, self.root.parents[1] / "nvidia_pytriton.libs"]
        return {
            **os.environ,
            "LD_LIBRARY_PATH": _prepended(libraries, "LD_LIBRARY_PATH"),
            "PATH": _prepended([self.python.parent], "PATH"),
        }

    def check_libraries(self) -> None:
        command = ["ldd", str(self.server), str(self.stub)]
        report = subprocess.run(command, env=self.environment(), capture_output=True, text=True, check=False)
        missing = sorted(set(re.findall(r"(\S+?)(?: =>|') not found", report.stdout + report.stderr)))
        if any(name.startswith("libpython") for name in missing):
            raise AdsightError(
                f"Triton needs a shared libpython{VERSION}, and {self.python.resolve()} has none; install the "
                f"libpython{VERSION} package, or use a Python built with --enable-shared"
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


def find_installation(settings: Settings = Settings()) -> Installation:
    """Raises for each fault that would otherwise hang the server or make it return empty tensors."""
    python = triton_python(settings)
    # PYTHONPATH and the user's own packages are for this Python, and would break another.
    isolation = "-P" if python == Path(sys.executable) else "-I"
    answer = subprocess.run([python, isolation, "-c", _DESCRIBE], capture_output=True, check=True).stdout
    package, libpython, import_path = json.loads(answer)
    installation = Installation(Path(package).parent / "tritonserver", python, Path(libpython), import_path)
    installation.check_libraries()
    return installation


def _prepended(folders: list[Path], variable: str) -> str:
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))
