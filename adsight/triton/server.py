"""What `adsight serve` runs: Triton, the gate in front of it, and the metrics page."""

import time
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from adsight.bundle import open_bundle
from adsight.runtimes import require_runtime
from adsight.settings import Settings
from adsight.triton.admission import Admission
from adsight.triton.gate import Gate
from adsight.triton.installation import find_installation
from adsight.triton.listener import Listener
from adsight.triton.metrics_page import MetricsPage
from adsight.triton.process import Launchable, TritonProcess
from adsight.triton.repository import MAX_BATCH, write_repository
from adsight.triton.service import InferenceService
from adsight.triton.transport import GrpcServer


class Server(AbstractContextManager["Server"]):
    """`with Server() as server:` starts once `server.address` answers, and stops the server afterwards."""

    part_ads = MAX_BATCH

    def __init__(
        self, settings: Settings = Settings(), listener: Listener = Listener(), decode_mb: int | None = None
    ) -> None:
        admission = Admission(settings.thread_count, decode_mb, on_cpu=not settings.runs_batches)
        require_runtime(settings)
        installation = find_installation(settings)
        self.model_id = open_bundle(settings.model).id
        self.start(installation, settings, listener, admission)

    def start(self, triton: Launchable, settings: Settings, listener: Listener, admission: Admission) -> None:
        listener.checked()  # A taken port should be reported now, and not after the models have loaded.
        with ExitStack() as parts:
            self.triton = TritonProcess(triton, lambda folder: self.write_models(folder, settings))
            parts.callback(self.triton.close)
            self.listener = listener.checked()
            self.address = self.listener.address
            self.gate = gate = Gate(self.triton.address, self.triton.spool, admission, self.part_ads)
            parts.callback(gate.close)
            gate.open(GrpcServer(self.listener, InferenceService(gate).handle, admission.holdings))
            parts.callback(MetricsPage(self.listener, self.triton.metrics_port, gate).close)
            self._parts = parts.pop_all()

    def write_models(self, folder: Path, settings: Settings) -> None:
        write_repository(folder, settings, behind_gate=True)

    def wait_for_a_fault(self) -> str:
        """Blocks while all is well, and then says what went wrong."""
        while self.triton.is_whole():
            if self.gate.progress.has_stalled():
                return "the server has stopped answering"
            time.sleep(0.2)
        return "a process of the server died"

    def close(self) -> None:
        self._parts.close()

    def __exit__(self, *_: object) -> None:
        self.close()
