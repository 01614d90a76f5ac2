"""Records a network as one CUDA graph for each batch size, so that a batch costs the host one launch."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from adsight.ensemble import GPU_BATCHES

type Network = Callable[..., Sequence[Tensor]]

_RECORDING = threading.Lock()  # PyTorch allows a process one capture at a time.


class CudaGraphs:
    """Replays the smallest recorded batch that fits. Its spare rows hold earlier ads, which affect no other row.

    Threads may share it while they keep to one stream, which orders their use of its buffers.
    """

    @torch.no_grad()
    def __init__(self, forward: Network, buffers: Sequence[Tensor]) -> None:
        """`buffers` are inputs for the largest batch, which the graphs keep and read."""
        self._buffers, self._lock = buffers, threading.Lock()
        self._recorded: dict[int, tuple[torch.cuda.CUDAGraph, Sequence[Tensor]]] = {}
        self._forward = forward  # The graphs read its weights.
        pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with _RECORDING, torch.cuda.stream(stream), fastest_kernels_without_tf32():
            for size in reversed(GPU_BATCHES):
                inputs, graph = [each[:size] for each in buffers], torch.cuda.CUDAGraph()
                for _ in range(3):
                    forward(*inputs)
                # By default, an allocation on any of the program's other threads would fail, and the capture with it.
                with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                    self._recorded[size] = graph, forward(*inputs)

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        count = len(inputs[0])
        graph, outputs = self._recorded[next(size for size in GPU_BATCHES if size >= count)]
        with self._lock:
            for buffer, given in zip(self._buffers, inputs, strict=True):
                buffer[:count] = given
            graph.replay()
            return [each[:count].clone() for each in outputs]


@contextmanager
def fastest_kernels_without_tf32() -> Iterator[None]:
    """TF32 would round box coordinates. It is cuDNN's default, and image generators turn it on for products too."""
    with ExitStack() as stack:
        stack.enter_context(torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False))
        if torch.backends.cuda.matmul.fp32_precision == "tf32":
            # Not by that attribute: PyTorch raises while its older setting disagrees with it.
            in_bf16 = torch.backends.mkldnn.matmul.fp32_precision == "bf16"  # type: ignore[attr-defined]
            stack.callback(torch.set_float32_matmul_precision, "medium" if in_bf16 else "high")
            torch.set_float32_matmul_precision("highest")
        yield
