"""Fits `Rescorer` to whether the detector's boxes were right."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from adsight.networks.rescoring import CANDIDATE_CONFIDENCE, CLUES, Rescorer, box_weights, clues
from adsight.vocabulary import COMMON_KINDS, KINDS
from adsight_training.data.boxes import Boxes
from adsight_training.evaluation.metrics import first_hits

# Chosen on held-out training ads, for features with a mean length of 1.
PENALTY, LOGIT_SCALE = 0.2, 5.0
# An ad has dozens of lines of text, and a few of them say enough.
MOST_OF_A_KIND = 6
FEWEST_OF_EACH_OUTCOME = 30


@dataclass(frozen=True)
class Candidates:
    """A few of one ad's detections."""

    kinds: Tensor
    are_hits: Tensor
    clues: Tensor
    features: Tensor
    """The mean of each one's patches, then the ad's pooled features."""


def candidates(detections: Tensor, patches: Tensor, pooled: Tensor, tiles: Tensor, truth: Boxes) -> Candidates:
    """For one ad, without a batch axis. `truth` is on the letterboxed canvas."""
    rows, hits, rng = [], [], np.random.default_rng(0)
    for kind in COMMON_KINDS:
        found = np.flatnonzero((detections[:, 5] == KINDS.index(kind)) & (detections[:, 4] >= CANDIDATE_CONFIDENCE))
        kept = rng.permutation(len(found))[:MOST_OF_A_KIND]
        rows += found[kept].tolist()
        hits += first_hits(detections[found].numpy(), truth.xyxy[truth.are(kind)])[kept].tolist()
    in_boxes = (
        patches.float().flatten(2).flatten(0, 1) @ box_weights(detections[None, rows], tiles[None], patches.shape[2])[0]
    )
    features = torch.cat([in_boxes.T.half(), pooled.expand(len(rows), -1)], dim=1)
    return Candidates(
        detections[rows, 5], torch.tensor(hits, dtype=torch.bool), clues(detections[None])[0, rows], features
    )


@torch.no_grad()
def fit_rescorer(rescorer: Rescorer, ads: list[Candidates]) -> None:
    """A kind with too few right or wrong boxes is left as it is."""
    for row, kind in enumerate(map(KINDS.index, COMMON_KINDS)):
        hits = torch.cat([ad.are_hits[ad.kinds == kind] for ad in ads] or [torch.zeros(0, dtype=torch.bool)])
        if min(hits.sum(), (~hits).sum()) < FEWEST_OF_EACH_OUTCOME:
            continue
        inputs = torch.cat([torch.cat([ad.clues, ad.features], dim=1)[ad.kinds == kind] for ad in ads])
        mean, scale = inputs.mean(dim=0), 1 / inputs.std(dim=0).clamp(min=1e-3) / (inputs.shape[1] - CLUES) ** 0.5
        scale[:CLUES], scale[0] = 1, LOGIT_SCALE
        model = LogisticRegression(alpha=PENALTY, max_iter=500).fit(inputs.sub_(mean).mul_(scale).numpy(), hits.numpy())
        weight = torch.from_numpy(model.coef_[0]) * scale
        parts = [rescorer.weights[name] for name in ("on_clues", "on_patches", "on_pooled", "bias")]
        fitted = torch.cat([weight, (model.intercept_[0] - weight @ mean)[None]])
        for part, values in zip(parts, fitted.split([part.shape[1] for part in parts]), strict=True):
            part[row] = values
