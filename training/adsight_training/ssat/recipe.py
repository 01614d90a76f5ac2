"""SSAT's recipe: cached features, a linear reading of them, and the transformer's correction."""

from pathlib import Path

import torch

from adsight.errors import AdsightError
from adsight.networks.heads import HEAD_OUTPUTS
from adsight.networks.ssat import SharedSsat, Ssat
from adsight.vocabulary import ATTRIBUTE_LABELS
from adsight_training.data.examples import Example, in_split
from adsight_training.data.labels import targets_of
from adsight_training.loop import Provenance, save_weights, train
from adsight_training.run import Run
from adsight_training.ssat.inputs import SsatInputs
from adsight_training.ssat.linear_reading import fit_linear_reading
from adsight_training.ssat.samples import Sample, all_samples, of_sort, of_split, paper_samples
from adsight_training.ssat.task import record_percentiles, ssat_task


def train_ssat(run: Run) -> None:
    inputs, provenance = ssat_inputs(run)
    run.labelled_for("ssat")
    unlearnt = unlearnt_outputs(in_split(run.examples, "train"))
    samples = (paper_samples if run.preset.follows_the_paper else all_samples)(run.examples, inputs, run.preset.shapes)
    ssat = fitted_ssat(run, samples, run.folder, provenance)
    ssat.unlearnt.copy_(unlearnt)
    record_percentiles(ssat, of_sort(samples, "ads"))
    save_weights(ssat.state_dict(), run.weights_path("ssat"))


def fitted_ssat(run: Run, samples: list[Sample], folder: Path, provenance: Provenance) -> Ssat:
    training = of_split(samples, "train")
    schedule = run.schedule("ssat", len(training))
    ssat = run.started(run.preset.ssat(pretrained=not run.start_from), "ssat")
    if isinstance(ssat, SharedSsat):
        fit_linear_reading(ssat, training)
    task = ssat_task(ssat, training, of_split(samples, "holdout"), schedule)
    train(task, schedule, folder / "trained-ssat.safetensors", provenance)
    return run.loaded(ssat, "trained-ssat", folder)


def ssat_inputs(run: Run) -> tuple[SsatInputs, Provenance]:
    detector = run.loaded(run.preset.detector(), "detector", run.detector_folder)
    saliency = run.loaded(run.preset.saliency(), "saliency", run.folder)
    return SsatInputs(run.preset, detector, saliency, run.cache), run.provenance(detector=detector, saliency=saliency)


def unlearnt_outputs(training: list[Example]) -> torch.Tensor:
    """A score or a rule without labels is reported as missing. An attribute has no such value."""
    for name in ATTRIBUTE_LABELS:
        if not any(name in example.attributes for example in training):
            raise AdsightError(f"no training image has a label for {name}")
    counts = torch.stack([*map(targets_of, training)]).isfinite().sum(dim=0)
    return torch.zeros(len(HEAD_OUTPUTS)).where(counts > 1, torch.nan)
