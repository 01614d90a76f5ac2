"""SSAT's agreement on training images that it has not seen, by which a recipe is chosen without spending val."""

from collections import defaultdict

from sklearn.model_selection import GroupKFold

from adsight.errors import AdsightError
from adsight.vocabulary import LEARNT_SCORES
from adsight_training.evaluation.bootstrap import Figures, summary
from adsight_training.evaluation.metrics import spearman
from adsight_training.run import Run
from adsight_training.ssat.recipe import fitted_ssat, ssat_inputs
from adsight_training.ssat.samples import all_samples, of_sort
from adsight_training.ssat.task import predicted_shares

FOLDS = 5


def cross_validate(run: Run) -> Figures:
    """SRCC by source and label. The U-Net has seen every fold's gaze, so `attention_capture` is left out."""
    if run.preset.follows_the_paper:
        raise AdsightError("cross-validating needs cached features, which paper has none of; use compact or large")
    inputs, provenance = ssat_inputs(run)
    samples = all_samples(run.examples, inputs, run.preset.shapes)
    groups = [sample.example.group for sample in samples]
    pairs: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for fold, (seen, unseen) in enumerate(
        GroupKFold(FOLDS, shuffle=True, random_state=0).split(samples, groups=groups)
    ):
        ssat = fitted_ssat(run, [samples[row] for row in seen], run.folder / "folds" / str(fold), provenance)
        tested = of_sort((samples[row] for row in unseen), "ads", "photos")
        for sample, shares in zip(tested, predicted_shares(ssat, tested).tolist(), strict=True):
            example, scores = sample.example, dict(zip(LEARNT_SCORES, shares, strict=True))
            for name in example.scores.keys() - {"attention_capture"}:
                pairs[example.source][name].append((scores[name], example.scores[name]))
            if example.liking_forecast is not None:
                pairs[example.source]["liking_forecast"].append((scores["conversion_intent"], example.liking_forecast))
    return {
        source: {name: summary(rows, srcc=spearman) for name, rows in sorted(by_label.items())}
        for source, by_label in sorted(pairs.items())
    }
