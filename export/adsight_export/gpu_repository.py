"""The model repository for a GPU: four engines in a row, with no Python between them."""

import dataclasses
import shutil
from itertools import pairwise
from pathlib import Path
from typing import Any

from adsight.bundle import open_bundle
from adsight.ensemble import GPU_BATCHES, GRAPH_STEPS, Step, Tensors, served_steps
from adsight.settings import Settings
from adsight.triton.repository import MAX_BATCH, step_config, write_config, write_ensemble, write_python_model
from adsight_export.engines import plan_path
from adsight_export.probes import probe_tensors

CORES_PER_EXPLAINER = 4


def write_gpu_repository(folder: Path, settings: Settings, engines: Path) -> None:
    bundle, cores = open_bundle(settings.model), settings.thread_count
    steps, sample = served_steps(bundle.shapes), probe_tensors(bundle)[0]
    for step in steps:
        config = step_config(step, MAX_BATCH)
        if step.name in GRAPH_STEPS:
            version = write_config(folder, config | _engine_config(step))
            shutil.copyfile(plan_path(engines, step), version / "model.plan")
            _write_warm_up(version.parent / "warmup", step, sample)
        else:
            # Threads would queue for one interpreter's lock, so each core gets a process.
            instances = cores if step.name == "preprocess" else max(1, cores // CORES_PER_EXPLAINER)
            write_python_model(folder, config, dataclasses.replace(settings, threads=1), instances)
    write_ensemble(folder, steps, MAX_BATCH)


def _engine_config(step: Step) -> dict[str, Any]:
    shapes = {tensor.name: {"dim": tensor.shape} for tensor in step.inputs}
    # With a lower bound, a graph also serves the smaller batches down to it.
    graphs = [
        {"batch_size": size, "input": shapes, "graph_lower_bound": {"batch_size": smaller + 1, "input": shapes}}
        for smaller, size in pairwise((0, *GPU_BATCHES))
    ]
    samples = {
        tensor.name: {"data_type": f"TYPE_{tensor.dtype}", "dims": tensor.shape, "input_data_file": tensor.name}
        for tensor in step.inputs
    }
    return {
        "platform": "tensorrt_plan",
        "max_batch_size": GPU_BATCHES[-1],
        "instance_group": [{"kind": "KIND_GPU", "count": 1, "gpus": [0]}],
        "optimization": {"cuda": {"graphs": True, "graph_spec": graphs}},
        "model_warmup": [
            {"name": f"batch of {size}", "batch_size": size, "inputs": samples} for size in (1, GPU_BATCHES[-1])
        ],
    }


def _write_warm_up(folder: Path, step: Step, sample: Tensors) -> None:
    """One image's real tensors. Zeros would describe an image of no size, and turn into NaN."""
    folder.mkdir()
    for tensor in step.inputs:
        (folder / tensor.name).write_bytes(sample[tensor.name].tobytes())
