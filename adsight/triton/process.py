"""A real Triton process that holds the ensemble and answers on a private socket."""

import logging
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Protocol

import psutil

from adsight.errors import AdsightError
from adsight.system import malloc
from adsight.triton import guardian
from adsight.triton.listener import LOOPBACK
from adsight.triton.spool import SPOOL_VARIABLE

START_TIMEOUT_S = 300
# Triton opens its ports only once every model has loaded, and the metrics port last.
_READY_LINE = "Started Metrics Service"
_CHATTER = re.compile(r"I\d{4} |[+|]|\s*$|Signal \(15\)|.*pinned_memory_manager")

log = logging.getLogger(__name__)


class Launchable(Protocol):
    @property
    def server(self) -> Path: ...

    def environment(self) -> dict[str, str]: ...

    @property
    def import_path(self) -> Sequence[str]:
        """Where the steps find their libraries."""

    def flags(self, scratch: Path) -> list[str]:
        """Its own. Whatever they need may be put in `scratch`."""


class TritonProcess:
    def __init__(self, installation: Launchable, write_models: Callable[[Path], None]) -> None:
        self._scratch = Path(tempfile.mkdtemp(prefix="adsight-"))
        # Triton always appends a port, which for a socket is just part of the file's name.
        self.address = f"unix:{self._scratch}/grpc:1"
        self.spool = self._scratch / "spool"
        with socket.create_server((LOOPBACK, 0)) as probe:
            self.metrics_port: int = probe.getsockname()[1]
        self.family: list[psutil.Process] = []
        """The guardian, Triton and one process for each step."""
        self._ready = threading.Event()
        self._complaints: deque[str] = deque(maxlen=4)

        self._guardian: subprocess.Popen[str] | None = None
        try:
            self.spool.mkdir()
            command = [str(installation.server), *installation.flags(self._scratch), *self._flags()]
            write_models(self._scratch / "models")
            _set_import_path(self._scratch, installation.import_path)
            self._guardian = subprocess.Popen(
                [sys.executable, "-I", guardian.__file__, str(self._scratch), *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=malloc.ENVIRONMENT | installation.environment() | {SPOOL_VARIABLE: str(self.spool)},
                cwd=self._scratch,
                errors="replace",
                start_new_session=True,  # Ctrl-C must not reach Triton while it still has ads to finish.
            )
            self._wait_until_ready(self._guardian)
        except BaseException:
            self.close()
            raise

    def is_whole(self) -> bool:
        """Triton itself keeps reporting ready after it has lost a step."""
        try:
            return all(member.is_running() and member.status() != psutil.STATUS_ZOMBIE for member in self.family)
        except psutil.NoSuchProcess:
            return False

    def close(self) -> None:
        if self._guardian and self._guardian.stdin:
            self._guardian.stdin.close()
            self._guardian.wait()
        # These find nothing to do unless the guardian was the one that died.
        for member in self.family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        guardian.sweep(self._scratch)

    def _flags(self) -> list[str]:
        socket_name, _, port = self.address.rpartition(":")
        return [
            f"--model-repository={self._scratch / 'models'}",
            f"--backend-config=python,shm-region-prefix-name={self._scratch.name}_",
            "--disable-auto-complete-config",
            f"--exit-timeout-secs={guardian.GRACE_S // 2}",
            "--allow-http=false",
            f"--grpc-address={socket_name}",
            f"--grpc-port={port}",
            f"--metrics-address={LOOPBACK}",
            f"--metrics-port={self.metrics_port}",
            "--metrics-config=summary_latencies=true",
        ]

    def _wait_until_ready(self, process: subprocess.Popen[str]) -> None:
        reader = threading.Thread(target=self._read_log, args=(process.stdout,), daemon=True)
        reader.start()
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self._ready.wait(0.05):
            if not reader.is_alive() or time.monotonic() > deadline:
                raise AdsightError("\n".join(["Triton did not start. Its log ends:", *self._complaints]))
        parent = psutil.Process(process.pid)
        self.family = [parent, *parent.children(recursive=True)]

    def _read_log(self, lines: IO[str]) -> None:
        with lines:
            for line in lines:
                if _READY_LINE in line:
                    self._ready.set()
                elif not _CHATTER.match(line):
                    report = log.warning if self._ready.is_set() else self._complaints.append
                    report(line.rstrip())


def _set_import_path(scratch: Path, folders: Sequence[str]) -> None:
    """Triton's Python ignores PYTHONPATH and imports from its working folder, so it could run another adsight.

    It also loads no compiled module from a path outside ASCII, so each folder is reached through a link.
    """
    (own := scratch / "imports").mkdir()
    (own / "adsight").symlink_to(Path(__file__).parents[1])
    links = [scratch / f"imports{number}" for number in range(len(folders))]
    for link, folder in zip(links, folders, strict=True):
        link.symlink_to(os.path.abspath(folder))
    first_lines = f"import os, sys\nsys.path[:0] = map(os.fsdecode, {[*map(os.fsencode, [own, *links])]})\n"
    for model in scratch.glob("models/*/1/model.py"):
        model.write_text(first_lines + model.read_text("utf-8"), "utf-8")
