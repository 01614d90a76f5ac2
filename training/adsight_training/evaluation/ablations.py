"""The SSAT paper's five ablations, on cached features, without the teacher or the linear shortcut."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from adsight.errors import AdsightError
from adsight.networks.ssat import SharedSsat, mean_token
from adsight.networks.verdict import split_verdict
from adsight.vocabulary import LEARNT_SCORES
from adsight_training.data.examples import in_split
from adsight_training.data.labels import CLASSIFICATION_WEIGHT, labelled_verdict
from adsight_training.data.manifest import load_examples
from adsight_training.evaluation.bootstrap import Figures, intervals
from adsight_training.evaluation.metrics import pearson
from adsight_training.loop import train
from adsight_training.recipes import ssat_inputs
from adsight_training.run import Run
from adsight_training.ssat.linear_reading import standardise
from adsight_training.ssat.samples import Samples, cached_samples, verdicts_of
from adsight_training.ssat.task import in_chunks, ssat_task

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
    inputs, side = ssat_inputs(run), run.preset.shapes.canvas_side
    splits = [
        in_split(run.examples, "train"),
        in_split(run.examples, "holdout"),
        in_split(load_examples(run.data), "val"),
    ]
    samples = [cached_samples([each for each in split if each.scores], inputs, side, 1, None) for split in splits]
    if not samples[2]["ads"]:
        raise AdsightError("no val ad has a score")
    measured = [sample.example for sample in samples[2]["ads"] + samples[2]["photos"] if sample.example]
    labels = split_verdict(torch.stack([*map(labelled_verdict, measured)]))[0].numpy()
    predictions = {name: _predictions(run, name, variant, samples) for name, variant in VARIANTS.items()}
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


def _predictions(run: Run, name: str, variant: Variant, samples: list[Samples]) -> np.ndarray:
    training, holdout, val = (_with_maps(each, variant.maps) for each in samples)
    schedule = run.schedule("ablation", len(training["ads"]))
    schedule = dataclasses.replace(schedule, seed=schedule.seed + variant.seed_offset)
    torch.manual_seed(schedule.seed)
    ssat = run.loaded(run.preset.ssat(), "ssat", None)
    assert isinstance(ssat, SharedSsat)
    if not variant.transformer:
        ssat.encoder = _MeanToken()
    standardise(ssat, training["ads"])
    means = split_verdict(verdicts_of(training["ads"] + training["photos"]))[0].nanmean(dim=0)
    ssat.regression[-1].get_parameter("bias").data.copy_(means.nan_to_num(0.5).logit(0.01))
    folder = run.folder / "ablations" / name
    train(
        ssat_task(ssat, training, holdout, schedule, variant.classification_weight),
        schedule,
        folder / "ssat.safetensors",
    )
    run.loaded(ssat, "ssat", folder).eval()
    with torch.no_grad():
        logits = torch.cat([ssat.judge(*inputs)[0] for inputs in in_chunks(ssat, val["ads"] + val["photos"])])
    return ssat.shares(split_verdict(logits)[0]).cpu().numpy()


def _with_maps(samples: Samples, kept: tuple[float, float]) -> Samples:
    factors = torch.tensor(kept, dtype=torch.half)[:, None, None]
    return {
        sort: [
            dataclasses.replace(each, views=[[*view[:-3], view[-3] * factors, *view[-2:]] for view in each.views])
            for each in members
        ]
        for sort, members in samples.items()
    }
