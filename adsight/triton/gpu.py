"""What `adsight serve --repository` runs: the gate, in front of the Triton in NVIDIA's container."""

import math
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import DataType, ModelConfig
from tritonclient.utils import triton_to_np_dtype

from adsight.ensemble import GPU_BATCHES, GRAPH_STEPS, MAX_REQUEST_ADS
from adsight.errors import AdsightError
from adsight.settings import Settings
from adsight.triton.admission import Admission
from adsight.triton.environment import IS_THIS_VERSION
from adsight.triton.listener import Listener
from adsight.triton.process import Launchable
from adsight.triton.server import Server

PLACES = 8 * GPU_BATCHES[-1]
"""About a quarter of a second of work at 2,000 ads a second."""
POOL_HEADROOM = 2
"""For the batches that engines stage in a pool, and for the gaps between its blocks."""


@dataclass(frozen=True)
class ContainersTriton:
    server: Path
    repository: Path
    cores: int
    import_path = sys.path if IS_THIS_VERSION else ()

    def environment(self) -> dict[str, str]:
        return dict(os.environ)

    def flags(self, scratch: Path) -> list[str]:
        """Tensors that overflow a pool go through ordinary host memory, which is slow."""
        ads = POOL_HEADROOM * (PLACES + MAX_REQUEST_ADS)
        on_gpu, on_host = (sum(map(self._output_bytes, steps)) for steps in (GRAPH_STEPS, ("preprocess", "explain")))
        return [
            f"--cuda-memory-pool-byte-size=0:{ads * on_gpu}",
            f"--pinned-memory-pool-byte-size={ads * on_host}",
            f"--grpc-infer-thread-count={min(max(4, self.cores // 2), 32)}",
        ]

    def _output_bytes(self, step: str) -> int:
        """For one ad."""
        return sum(
            math.prod(each.dims) * np.dtype(triton_to_np_dtype(_wire_type(each.data_type))).itemsize
            for each in read_config(self.repository, step).output
        )


class GpuServer(Server):
    """Serves what `adsight-export repository --gpu` wrote."""

    def __init__(self, repository: Path, settings: Settings, listener: Listener, decode_mb: int | None = None) -> None:
        self.repository = repository.resolve()
        admission = Admission(settings.thread_count, decode_mb, PLACES)
        preprocess = read_config(repository, "preprocess")
        self.model_id, self.part_ads = preprocess.parameters["bundle"].string_value, preprocess.max_batch_size
        if not self.model_id:
            raise AdsightError(f"{repository} is not for a GPU; write it with `adsight-export repository --gpu`")
        self.start(self.find_triton(settings), settings, listener, admission)

    def find_triton(self, settings: Settings) -> Launchable:
        if not (server := shutil.which("tritonserver")):
            raise AdsightError("--repository needs `tritonserver` on PATH, as in NVIDIA's container")
        return ContainersTriton(Path(server), self.repository, settings.thread_count)

    def write_models(self, folder: Path, settings: Settings) -> None:
        shutil.copytree(self.repository, folder, copy_function=_copy_or_link)


def _copy_or_link(source: str, target: str) -> None:
    """The launcher edits each `model.py`, and the engines are large."""
    if source.endswith(".py"):
        shutil.copy(source, target)
    else:
        os.symlink(source, target)


def read_config(repository: Path, step: str) -> ModelConfig:
    return text_format.Parse((repository / step / "config.pbtxt").read_text(), ModelConfig())


def _wire_type(data_type: int) -> str:
    return DataType.Name(data_type).removeprefix("TYPE_").replace("STRING", "BYTES")
