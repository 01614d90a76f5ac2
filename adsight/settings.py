"""Which bundle runs, and how."""

from dataclasses import dataclass

from adsight.bundle import DEFAULT_MODEL
from adsight.errors import AdsightError

# Each runtime's precisions, with its default first.
GRAPH_RUNTIMES = {"openvino": ("int8", "fp32"), "onnxruntime": ("int8", "fp32", "fp16")}
GPU_RUNTIMES = {"torch": ("fp16", "fp32"), "torch-tensorrt": ("fp16", "fp32")}
RUNTIMES = {**GRAPH_RUNTIMES, **GPU_RUNTIMES, "torch-cpu": ("fp32", "fp16")}
PRECISIONS = ("int8", "fp16", "fp32")


@dataclass(frozen=True)
class Settings:
    model: str = DEFAULT_MODEL
    runtime: str = "openvino"
    precision: str = ""
    """Left empty, it becomes the runtime's default."""
    threads: int | None = None
    placements: str | None = None
    """A file of the user's own placements."""

    def __post_init__(self) -> None:
        if self.runtime not in RUNTIMES:
            raise AdsightError(f"runtime must be one of {', '.join(RUNTIMES)}, not {self.runtime!r}")
        precisions = RUNTIMES[self.runtime]
        object.__setattr__(self, "precision", self.precision or precisions[0])
        if self.precision not in precisions:
            raise AdsightError(f"precision must be {' or '.join(precisions)} on {self.runtime}, not {self.precision!r}")
        if self.threads is not None and self.threads < 1:
            raise AdsightError(f"threads must be at least 1, not {self.threads}")

    @property
    def thread_count(self) -> int:
        """`threads`, or else the number of cores that this process may use, within its container's limit."""
        from loky import cpu_count  # Slow to import, and a client has no use for it.

        return self.threads or cpu_count()

    @property
    def runs_batches(self) -> bool:
        """Otherwise each ad runs alone."""
        return self.runtime not in GRAPH_RUNTIMES

    @property
    def on_gpu(self) -> bool:
        return self.runtime in GPU_RUNTIMES
