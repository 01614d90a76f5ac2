"""The verdict that a training image should get."""

from torch import Tensor

from adsight_training.data.examples import Example
from adsight_training.data.labels import labelled_verdict
from adsight_training.synthetic.non_ads import NO_OFFER, verdict_of
from adsight_training.teacher.teacher import Teacher


def target_verdict(example: Example, teacher: Teacher | None) -> Tensor:
    labelled = labelled_verdict(example)
    reading = teacher.reading(example) if teacher else labelled
    if example.is_ad:
        return _filled(reading, labelled)
    # The probes know ads, so a plain photo gets from them only what it is labelled for.
    return _filled(_filled(reading + 0 * labelled, labelled), verdict_of(NO_OFFER))


def _filled(verdict: Tensor, fallback: Tensor) -> Tensor:
    return verdict.where(verdict.isfinite(), fallback)
