"""Fine-tuning forgets some of what the pretrained encoder knew about which ads people like. This puts it back."""

import numpy as np
import torch
from sklearn.linear_model import Ridge, RidgeCV

from adsight.networks.saliency import Saliency
from adsight.networks.ssat import SharedSsat, mean_features
from adsight.networks.verdict import VERDICT_FIELDS
from adsight_training.devices import batch_for, mixed_precision
from adsight_training.samples import Sample
from adsight_training.shortcut import pooled_features
from adsight_training.verdicts import labelled_verdict
from adsight_training.views import View

LIKING = VERDICT_FIELDS.index("conversion_intent")
UNRATED_PER_RATED = 3
IMITATION_PENALTY = 0.1


@torch.no_grad()
def add_second_opinion(ssat: SharedSsat, pretrained: Saliency, ads: list[Sample], side: int) -> None:
    """Reads liking off the untuned encoder, imitates that reading from the tuned one, and averages it in."""
    pairs = [(ad, ad.example) for ad in ads if ad.example]
    ratings = torch.stack([labelled_verdict(example)[LIKING] for _, example in pairs]).logit(0.02).numpy()
    rated, unrated = np.flatnonzero(np.isfinite(ratings)), np.flatnonzero(np.isnan(ratings))
    if len(rated) <= 2:
        return
    chosen = [pairs[index] for index in (*rated, *unrated[:: max(1, len(unrated) // (UNRATED_PER_RATED * len(rated)))])]
    rows = []
    for _, example in chosen:
        view = View.of(example.image(side), side)
        with mixed_precision(pretrained.eval()):
            stage3, stage4 = pretrained.for_ssat(pretrained.encode(batch_for(pretrained, [view.canvas])))
        rows.append(mean_features(stage3.float(), stage4.float(), batch_for(pretrained, [view.frame])).cpu())
    untuned, scale = torch.cat(rows), len(ssat.feature_mean) ** -0.5
    untuned = scale * (untuned - untuned.mean(dim=0)) / (untuned.std(dim=0) + 1e-3)
    opinion = RidgeCV(np.logspace(-1, 1, 5)).fit(untuned[: len(rated)].numpy(), ratings[rated]).predict(untuned.numpy())

    tuned = (pooled_features([ad for ad, _ in chosen]) - ssat.feature_mean.cpu()) / ssat.feature_spread.cpu()
    imitation = Ridge(IMITATION_PENALTY).fit(scale * tuned.numpy(), opinion)
    weight, bias = ssat.shortcut.weight[LIKING], ssat.shortcut.bias[LIKING]
    weight[: tuned.shape[1]] += scale * torch.from_numpy(imitation.coef_).to(weight)
    weight /= 2
    bias.add_(float(imitation.intercept_)).div_(2)
