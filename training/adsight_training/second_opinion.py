"""A second reading of liking, from features that never trained on it: the untuned encoder's, and the elements found.

Fine-tuning learns the few rated ads by heart, so a fit to the tuned features alone trusts them too much.
"""

import numpy as np
import torch
from sklearn.linear_model import Ridge, RidgeCV

from adsight.networks.saliency import Saliency
from adsight.networks.ssat import SharedSsat, mean_features
from adsight.networks.verdict import VERDICT_FIELDS
from adsight.vocabulary import GAZE_SHARES
from adsight_training.data.labels import labelled_verdict
from adsight_training.data.views import View
from adsight_training.devices import batch_for, mixed_precision
from adsight_training.ssat.linear_reading import measures_of, pooled_features
from adsight_training.ssat.samples import Sample

LIKING = VERDICT_FIELDS.index("conversion_intent")
UNRATED_PER_RATED = 3
IMITATION_PENALTY = 0.1
# Their variance, with the encoder's features at 1. Chosen by cross-validation in the training split.
ELEMENTS_VARIANCE = 1 / 3


@torch.no_grad()
def add_second_opinion(ssat: SharedSsat, pretrained: Saliency, ads: list[Sample], side: int) -> None:
    """Averages it into the shortcut. The untuned encoder does not ship, so the tuned one imitates its part."""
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
    elements = measures_of([ad for ad, _ in chosen])[:, len(GAZE_SHARES) :]
    # One scale for all: standardising each would give large weights to kinds that few rated ads show.
    element_scale = (ELEMENTS_VARIANCE / (elements.var(dim=0).sum() + 0.01)) ** 0.5
    features = torch.cat([untuned, elements * element_scale], dim=1)
    opinion = RidgeCV(np.logspace(-1, 1, 5)).fit(features[: len(rated)].numpy(), ratings[rated])
    of_untuned, of_elements = torch.from_numpy(opinion.coef_).float().split([untuned.shape[1], elements.shape[1]])

    tuned = (pooled_features([ad for ad, _ in chosen]) - ssat.feature_mean.cpu()) / ssat.feature_spread.cpu()
    imitation = Ridge(IMITATION_PENALTY).fit(scale * tuned.numpy(), (untuned @ of_untuned).numpy())
    weight, bias = ssat.shortcut.weight[LIKING], ssat.shortcut.bias[LIKING]
    second = [scale * torch.from_numpy(imitation.coef_), torch.zeros(len(GAZE_SHARES)), of_elements * element_scale]
    weight.add_(torch.cat(second).to(weight)).div_(2)
    bias.add_(float(opinion.intercept_ + imitation.intercept_)).div_(2)
