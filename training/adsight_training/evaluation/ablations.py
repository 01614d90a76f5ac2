"""The SSAT paper's five ablations, on cached features, without the linear reading or made-up images."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from adsight.errors import AdsightError
from adsight.networks.heads import split_heads
from adsight.networks.ssat import SharedSsat, mean_token
from adsight.vocabulary import LEARNT_SCORES
from adsight_training.data.examples import in_split
from adsight_training.data.labels import CLASSIFICATION_WEIGHT
from adsight_training.data.manifest import load_examples
from adsight_training.evaluation.bootstrap import Figures, intervals
from adsight_training.evaluation.metrics import pearson
from adsight_training.loop import Provenance, train
from adsight_training.run import Run
from adsight_training.ssat.linear_reading import standardise
from adsight_training.ssat.recipe import ssat_inputs
from adsight_training.ssat.samples import Sample, of_sort, of_split, real_samples, stacked_targets
from adsight_training.ssat.task import predicted_shares, ssat_task

PAPER_SCORES = ("attention_capture", "memory", "conversion_intent")


@dataclass(frozen=True)
class Variant:
    maps: tuple[float, float] = (1, 1)
    """Whether the saliency map, and the social map, reach SSAT."""
    transformer: bool = True
    classification_weight: float = CLASSIFICATION_WEIGHT
    seed_offset: int = 0


VARIANTS = {
    "full": Variant(),
    "full, with another seed": Variant(seed_offset=1),
    "without the social map": Variant(maps=(1, 0)),
    "without the saliency map": Variant(maps=(0, 1)),
    "without the transformer": Variant(transformer=False),
    "without multi-task learning": Variant(classification_weight=0),
    "without both maps": Variant(maps=(0, 0)),
}


class _MeanToken(nn.Module):
    def forward(self, tokens: Tensor, _: Tensor, mask: Tensor) -> Tensor:
        return nn.functional.layer_norm(mean_token(tokens, mask), [tokens.shape[2]])


def ablate(run: Run) -> Figures:
    """Each variant's PCC on val for the paper's three scores, and the change in their mean from the full model's."""
    if run.preset.follows_the_paper:
        raise AdsightError("ablations need cached features, which paper has none of; use compact or large")
    inputs, provenance = ssat_inputs(run)
    examples = [each for each in (*run.examples, *in_split(load_examples(run.data), "val")) if each.scores]
    samples = real_samples(examples, inputs, run.preset.shapes)
    if not of_sort(val := of_split(samples, "val"), "ads"):
        raise AdsightError("no val ad has a score")
    labels = np.array([[each.example.scores.get(name, np.nan) for name in LEARNT_SCORES] for each in val])
    predictions = {name: _predictions(run, name, samples, provenance) for name in VARIANTS}
    columns = [column for column in map(LEARNT_SCORES.index, PAPER_SCORES) if np.isfinite(labels[:, column]).any()]

    def pcc(name: str, column: int, draws: np.ndarray) -> np.ndarray:
        known = np.flatnonzero(np.isfinite(labels[:, column]))
        # Each score has its own images; the same draws for every variant make the changes paired.
        images = known if draws.ndim == 1 else np.random.default_rng(column).choice(known, (len(draws), len(known)))
        return pearson(predictions[name][images, column], labels[images, column])

    def figures(name: str) -> Figures:
        def change(draws: np.ndarray) -> np.ndarray:
            return np.mean([pcc(name, column, draws) - pcc("full", column, draws) for column in columns], axis=0)

        by_score = {LEARNT_SCORES[column]: lambda draws, column=column: pcc(name, column, draws) for column in columns}
        return intervals(len(labels), **by_score, change_in_mean_pcc=change)

    return {name: figures(name) for name in VARIANTS}


def _predictions(run: Run, name: str, samples: list[Sample], provenance: Provenance) -> np.ndarray:
    variant = VARIANTS[name]
    training, holdout, val = (_with_maps(of_split(samples, each), variant.maps) for each in ("train", "holdout", "val"))
    schedule = run.schedule("ablation", len(training))
    schedule = dataclasses.replace(schedule, seed=schedule.seed + variant.seed_offset)
    torch.manual_seed(schedule.seed)
    ssat = run.loaded(run.preset.ssat(), "ssat", None)
    assert isinstance(ssat, SharedSsat)
    if not variant.transformer:
        ssat.encoder = _MeanToken()
    standardise(ssat, of_sort(training, "ads"))
    means = split_heads(stacked_targets(training))[0].nanmean(dim=0)
    ssat.regression[-1].get_parameter("bias").data.copy_(means.nan_to_num(0.5).logit(0.01))
    folder = run.folder / "ablations" / name
    task = ssat_task(ssat, training, holdout, schedule, variant.classification_weight)
    train(task, schedule, folder / "ssat.safetensors", provenance)
    return predicted_shares(run.loaded(ssat, "ssat", folder), val).numpy()


def _with_maps(samples: list[Sample], kept: tuple[float, float]) -> list[Sample]:
    factors = torch.tensor(kept, dtype=torch.half)[:, None, None]
    return [
        dataclasses.replace(each, inputs=each.inputs | {"attention_maps": each.inputs["attention_maps"] * factors})
        for each in samples
    ]
