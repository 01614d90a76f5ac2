"""The pipeline for many ads at once. Between the steps, tensors stay on the device."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch

from adsight.ads import Ad
from adsight.bundle import Bundle
from adsight.ensemble import describe_steps, graph_steps
from adsight.errors import ScoringError
from adsight.explain.options import Explain
from adsight.images.decoding import plain_jpeg_size
from adsight.pipeline import load_step
from adsight.placements import load_placements
from adsight.results import Failure, Result
from adsight.runtimes.nvjpeg import jpeg_canvases
from adsight.runtimes.pytorch import TorchStep, device_for
from adsight.settings import Settings
from adsight.steps.preprocess import Preprocessor

Request: TypeAlias = tuple[Ad, Explain | None, Sequence[str]]
"""An ad, the options of its explanation, and the names of the outputs that it wants."""


@dataclass(eq=False)
class _Job:
    ad: Ad
    explain: Explain | None
    output_names: Sequence[str]
    tensors: dict[str, Any] = field(default_factory=dict)
    failure: Failure | None = None

    def advance(self, step: Callable[..., dict[str, Any]], *arguments: Any) -> None:
        try:
            self.tensors |= step(self.tensors, *arguments)
        except ScoringError as error:
            self.failure = Failure.of(self.ad, error)

    def outcome(self) -> Result | Failure:
        if self.failure:
            return self.failure
        return Result.from_tensors(self.ad, self.tensors, {name: self.tensors[name] for name in self.output_names})


class BatchedPipeline:
    def __init__(self, bundle: Bundle, settings: Settings, pool: Executor) -> None:
        """`pool` does each ad's own work: decoding all but plain JPEGs, and explaining."""
        self._pool, self._side, self._device = pool, bundle.shapes.canvas_side, device_for(settings)
        self._preprocess = Preprocessor(bundle.shapes, bundle.id, load_placements(settings.placements), bundle.fitted)
        self._graphs = [TorchStep(bundle, step, settings) for step in graph_steps(bundle.shapes)]
        explain = describe_steps(bundle.shapes)[-1]
        self._explain = load_step(bundle, explain, settings)
        self._explain_inputs = {tensor.name for tensor in explain.inputs}

    def __call__(self, requests: list[Request]) -> list[Result | Failure]:
        jobs = [_Job(*request) for request in requests]
        for job in jobs:
            job.advance(lambda _, ad, explain: ad.to_tensors(explain), job.ad, job.explain)
        self._decode(_sound(jobs))
        if sound := _sound(jobs):
            self._run_graphs(sound)
        list(self._pool.map(lambda job: job.advance(self._explain), [job for job in sound if job.explain]))
        return [job.outcome() for job in jobs]

    def _decode(self, jobs: list[_Job]) -> None:
        sizes = {job: size for job in jobs if (size := plain_jpeg_size(job.tensors["image"].item()))}
        in_parallel = self._pool.map(
            lambda job: job.advance(self._preprocess), [job for job in jobs if job not in sizes]
        )
        if sizes:
            self._decode_on_device(sizes)
        list(in_parallel)

    def _decode_on_device(self, sizes: dict[_Job, tuple[int, int]]) -> None:
        canvases = jpeg_canvases([job.tensors["image"].item() for job in sizes], self._side, self._device)
        for row, (job, size) in enumerate(sizes.items()):
            if canvases is not None:
                job.tensors["canvas"] = canvases[row : row + 1]
                job.advance(self._preprocess.without_pixels, size)
            elif len(sizes) > 1:  # One damaged file must not change how its neighbours are decoded.
                self._decode_on_device({job: size})
            else:
                job.advance(self._preprocess)

    def _run_graphs(self, jobs: list[_Job]) -> None:
        batch = {"canvas": torch.cat([torch.as_tensor(job.tensors["canvas"], device=self._device) for job in jobs])}
        for name in ("frame", "given"):
            batch[name] = torch.as_tensor(np.concatenate([job.tensors[name] for job in jobs]), device=self._device)
        for graph in self._graphs:
            batch |= graph.on_device(batch)
        wanted = {name for job in jobs for name in job.output_names}
        wanted |= self._explain_inputs if any(job.explain for job in jobs) else set()
        for name in wanted & batch.keys():
            for job, row in zip(jobs, batch[name].cpu().numpy()[:, None], strict=True):
                job.tensors[name] = row.copy()  # A view would keep the whole batch alive as long as any result.


def _sound(jobs: list[_Job]) -> list[_Job]:
    return [job for job in jobs if not job.failure]
