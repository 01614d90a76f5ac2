"""The model repository for a GPU: four engines in a row, with no Python between them.

`adsight serve --repository` bounds its queues, since with `max_queue_size` Triton's batcher stalls for half a second.
"""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

from adsight.bundle import open_bundle
from adsight.ensemble import GPU_BATCHES, GRAPH_STEPS, Step, Tensors, served_steps
from adsight.settings import Settings
from adsight.triton.repository import step_config, write_config, write_ensemble, write_python_model
from adsight_export.engines import plan_path
from adsight_export.probes import probe_tensors

PYTHON_BATCH = 16
"""One process decodes these in turn. Fewer would cost more calls, and more would leave processes idle."""
CORES_PER_EXPLAINER = 4


def write_gpu_repository(folder: Path, settings: Settings, engines: Path) -> None:
    bundle, cores = open_bundle(settings.model), settings.thread_count
    steps, sample = served_steps(bundle.shapes), probe_tensors(bundle)[0]
    for step in steps:
        config = step_config(step, PYTHON_BATCH)
        if step.name in GRAPH_STEPS:
            version = write_config(folder, config | _engine_config(step))
            shutil.copyfile(plan_path(engines, step), version / "model.plan")
            _write_warm_up(version.parent / "warmup", step, sample)
        else:
            # Threads would queue for one interpreter's lock, so each core gets a process.
            instances = cores if step.name == "preprocess" else max(1, cores // CORES_PER_EXPLAINER)
            config["parameters"] = {"bundle": {"string_value": bundle.id}}
            write_python_model(folder, config, dataclasses.replace(settings, threads=1), instances)
    write_ensemble(folder, steps, PYTHON_BATCH)


def _engine_config(step: Step) -> dict[str, Any]:
    """With CUDA graphs, it could answer with an earlier request's outputs (triton-inference-server/server#8550)."""
    samples = {
        tensor.name: {"data_type": f"TYPE_{tensor.dtype}", "dims": tensor.shape, "input_data_file": tensor.name}
        for tensor in step.inputs
    }
    return {
        "platform": "tensorrt_plan",
        "max_batch_size": GPU_BATCHES[-1],
        "instance_group": [{"kind": "KIND_GPU", "count": 1, "gpus": [0]}],
        "model_warmup": [
            {"name": f"batch of {size}", "batch_size": size, "inputs": samples} for size in (1, GPU_BATCHES[-1])
        ],
    }


def _write_warm_up(folder: Path, step: Step, sample: Tensors) -> None:
    """One image's real tensors. Zeros would describe an image of no size, and turn into NaN."""
    folder.mkdir()
    for tensor in step.inputs:
        (folder / tensor.name).write_bytes(sample[tensor.name].tobytes())
