"""Boxes for unlabelled ads. A first detector knows where things are, and the tower knows better what they are."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import batched_nms
from tqdm import tqdm

from adsight.images.letterbox import letterbox, to_image
from adsight.networks.detector import Detector
from adsight.networks.layers import axis_cover
from adsight.networks.overlaps import pairwise_iou
from adsight.networks.weights import load_weights
from adsight.vocabulary import KINDS
from adsight_training.data.boxes import Boxes
from adsight_training.data.examples import Example, in_split
from adsight_training.data.memo import Features, Memo
from adsight_training.devices import batch_for, device_of, mixed_precision
from adsight_training.encoder.features import Encodings
from adsight_training.loop import Schedule, Task, adamw, train

# Sizes relative to the canvas, and whether the ad is mirrored.
LOOKS = ((1, False), (5 / 6, True), (5 / 4, False))
# On the holdout, these two raise the first detector's mean F1 from 0.62 to 0.75.
TOWER_SHARE = 0.4
KEPT_CONFIDENCE = 0.28
PROBE_SCHEDULE = Schedule(steps=600, batch_size=16, learning_rate=2e-3, weight_decay=0.1, validate_every=200)


def taught_boxes(ads: list[Example], detector: Detector, tower: Encodings, side: int, folder: Path) -> list[Example]:
    """Those of `ads` in the train split that have no boxes, with the teacher's."""
    probe = _trained_probe([ad for ad in ads if ad.boxes], tower, side, folder, device_of(detector))
    propose = Memo(functools.partial(_proposals, detector.eval()), detector, folder / "proposals")
    taught = []
    for ad in tqdm([ad for ad in in_split(ads, "train") if not ad.boxes], "teaching boxes", mininterval=5):
        canvas, frame = letterbox(ad.image(side), side)
        rows = propose(canvas)["rows"]
        with torch.no_grad():
            support = _support(rows, probe(batch_for(probe, [_patches(tower, canvas)]))[0].sigmoid().cpu())
        confidence = rows[:, 4] ** (1 - TOWER_SHARE) * support**TOWER_SHARE
        kept = rows[(confidence >= KEPT_CONFIDENCE) & (rows[:, 5] != KINDS.index("text"))].numpy()
        boxes = Boxes.of(to_image(kept[:, :4], frame) / np.tile(frame[4:], 2), kept[:, 5])
        taught.append(dataclasses.replace(ad, boxes=boxes))
    return taught


def _proposals(detector: Detector, canvas: Tensor) -> Features:
    """Boxes averaged over several looks at the ad, each with its mean confidence."""
    looks = []
    for scale, mirrored in LOOKS:
        pixels = canvas.to(device_of(detector)).permute(0, 3, 1, 2).float()
        side = round(canvas.shape[1] * scale / 32) * 32
        pixels = functional.interpolate(pixels, (side, side), mode="bicubic", antialias=True).permute(0, 2, 3, 1)
        look = detector(pixels.flip(2) if mirrored else pixels)[0]
        if mirrored:
            look[:, [0, 2]] = 1 - look[:, [2, 0]]
        looks.append(look)
    rows = torch.cat(looks)
    boxes, confidence, kinds = rows[:, :4], rows[:, 4], rows[:, 5]
    votes = (pairwise_iou(boxes, boxes) > 0.5) * (kinds[:, None] == kinds) * confidence
    confidence = votes.unflatten(1, (len(looks), -1)).amax(dim=2).mean(dim=1)
    boxes = votes**2 @ boxes / (votes**2).sum(dim=1, keepdim=True).clamp(min=1e-12)
    return {"rows": torch.column_stack([boxes, confidence, kinds])[batched_nms(boxes, confidence, kinds, 0.45)][None]}


def _support(rows: Tensor, presence: Tensor) -> Tensor:
    """How far the probe's maps (kinds, side, side) bear each box out, from 0 to 1."""
    down, across = (axis_cover(rows[:, axis], rows[:, axis + 2], presence.shape[1]) for axis in (1, 0))
    cover = down[:, :, None] * across[:, None]
    found = (cover * presence[rows[:, 5].long()]).sum(dim=(1, 2))
    return (found / cover.square().sum(dim=(1, 2)).clamp(min=1e-6)).clamp(max=1)


def _patches(tower: Encodings, canvas: np.ndarray) -> Tensor:
    return torch.cat(tower(canvas)[2:4])


def _trained_probe(ads: list[Example], tower: Encodings, side: int, folder: Path, device: torch.device) -> nn.Module:
    """Learns how much of each of the tower's patches every kind covers."""
    samples: dict[str, list[tuple[Tensor, Tensor]]] = {"train": [], "holdout": []}
    for ad in ads:
        canvas, boxes = ad.labelled(side).on_canvas(side)
        patches = _patches(tower, canvas)
        masks = torch.from_numpy(np.stack([boxes[boxes.are(kind)].mask((side // 4,) * 2) for kind in KINDS]))
        samples[ad.split].append((patches, functional.adaptive_avg_pool2d(masks.float(), patches.shape[1])))

    torch.manual_seed(PROBE_SCHEDULE.seed)
    last = nn.Conv2d(96, len(KINDS), 1)
    nn.init.constant_(last.bias, -4)  # type: ignore[arg-type]
    layers = nn.Conv2d(len(patches), 96, 1), nn.GELU(), nn.Conv2d(96, 96, 3, padding=1), nn.GELU(), last
    probe = nn.Sequential(nn.Dropout2d(0.2), *layers).to(device)

    def error(network: nn.Module, batch: list[tuple[Tensor, Tensor]]) -> Tensor:
        inputs, cover = (batch_for(network, rows) for rows in zip(*batch, strict=True))
        with mixed_precision(network):
            return functional.binary_cross_entropy_with_logits(network(inputs), cover)

    def loss(rng: np.random.Generator, _: float) -> Tensor:
        chosen = rng.integers(len(samples["train"]), size=PROBE_SCHEDULE.batch_size)
        return error(probe, [samples["train"][index] for index in chosen])

    task = Task(probe, adamw(probe, PROBE_SCHEDULE), loss, lambda each: -error(each, samples["holdout"]).item())
    train(task, PROBE_SCHEDULE, folder / "presence.safetensors")
    load_weights(probe, "presence", folder)
    return probe.eval()
