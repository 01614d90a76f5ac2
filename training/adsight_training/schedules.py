"""How long and how fast each preset's networks train. These made the shipped weights."""

from dataclasses import replace

from adsight.networks.presets import Preset
from adsight_training.loop import Schedule

_DETECTOR = Schedule(steps=7000, batch_size=16, learning_rate=0.02, weight_decay=1e-3, validate_every=250)
_TAUGHT_DETECTOR = replace(_DETECTOR, steps=5200, learning_rate=0.012)
_FROZEN_SALIENCY = Schedule(steps=900, batch_size=20, learning_rate=4e-3, weight_decay=0.1, validate_every=100)
_SALIENCY = Schedule(steps=1500, batch_size=16, learning_rate=2e-4, weight_decay=0.05, validate_every=100, head_rate=10)
_TAUGHT_SALIENCY = replace(_SALIENCY, steps=2800, learning_rate=6e-4, validate_every=200, head_rate=5)
_SSAT = Schedule(steps=600, batch_size=48, learning_rate=1e-3, weight_decay=0.1, validate_every=100)
_ABLATION = replace(_SSAT, steps=300, batch_size=40, weight_decay=0.5, validate_every=50)

PAPER_BATCH, PAPER_EPOCHS, PAPER_PATIENCE = 32, 100, 10


def schedule_for(preset: Preset, step: str, taught: bool, image_count: int) -> Schedule:
    if step == "detector":
        return _TAUGHT_DETECTOR if taught else _DETECTOR
    if preset.follows_the_paper:
        epoch = -(-image_count // PAPER_BATCH)
        return Schedule(PAPER_EPOCHS * epoch, PAPER_BATCH, 1e-4, 1e-5, epoch, patience=PAPER_PATIENCE, annealed=False)
    if step in ("ssat", "ablation"):
        return _SSAT if step == "ssat" else _ABLATION
    return _FROZEN_SALIENCY if preset.saliency_class.frozen_encoder else _TAUGHT_SALIENCY if taught else _SALIENCY
