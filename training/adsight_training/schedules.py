"""How long and how fast each preset's networks train. These made the shipped weights."""

from dataclasses import replace

from adsight.networks.presets import Preset
from adsight_training.loop import Schedule

_SSAT = Schedule(steps=600, batch_size=48, learning_rate=1e-3, weight_decay=0.1, validate_every=100)
_SCHEDULES = {
    "detector": Schedule(steps=7200, batch_size=16, learning_rate=0.012, weight_decay=1e-3, validate_every=500),
    "encoder": Schedule(steps=900, batch_size=8, learning_rate=1e-3, weight_decay=0, validate_every=300),
    "saliency": Schedule(steps=900, batch_size=20, learning_rate=4e-3, weight_decay=0.1, validate_every=100),
    "ssat": _SSAT,
    "ablation": replace(_SSAT, steps=300, batch_size=40, weight_decay=0.5, validate_every=50),
}
PAPER_BATCH, PAPER_EPOCHS, PAPER_PATIENCE = 32, 100, 10


def schedule_for(preset: Preset, step: str, image_count: int) -> Schedule:
    if preset.follows_the_paper and step != "detector":
        epoch = -(-image_count // PAPER_BATCH)
        return Schedule(PAPER_EPOCHS * epoch, PAPER_BATCH, 1e-4, 1e-5, epoch, patience=PAPER_PATIENCE, annealed=False)
    return _SCHEDULES[step]
