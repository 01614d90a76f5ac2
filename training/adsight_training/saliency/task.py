"""Trains the U-Net: on eye tracking and element boxes and, with a teacher, on everything that it says of an image."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from adsight.networks.fusion import without_padding
from adsight.networks.layers import content_mask
from adsight.networks.saliency import Saliency, decode
from adsight_training.data.examples import Example
from adsight_training.devices import batch_for, mixed_precision
from adsight_training.encoder.features import Encodings
from adsight_training.evaluation.metrics import gaze_cc
from adsight_training.loop import Schedule, Task, adamw
from adsight_training.saliency.samples import Lesson, Lessons


def saliency_task(
    saliency: Saliency,
    lessons: Lessons,
    holdout: list[Example],
    schedule: Schedule,
    encodings: Encodings | None = None,
    mimicry: nn.Module | None = None,
) -> Task[nn.ModuleDict]:
    """With `encodings`, the encoder is frozen. `mimicry` is a loss on its stages, with weights of its own."""
    trained = nn.ModuleDict({"decoders": saliency.decoders})
    if not encodings:
        trained["encoder"] = saliency.encoder
    if mimicry:
        trained["mimicry"] = mimicry
    checks = [(lessons.plain(example), example.gaze()) for example in holdout]

    def run(networks: nn.ModuleDict, batch: list[Lesson]) -> tuple[list[Tensor], Tensor, Tensor, Tensor]:
        frames = batch_for(networks, [lesson.view.frame for lesson in batch])
        if encodings:
            rows = zip(*(lesson.stages(encodings) for lesson in batch), strict=True)
            stages = [batch_for(networks, each).contiguous(memory_format=torch.channels_last) for each in rows]
        with mixed_precision(networks):
            if not encodings:
                canvases = batch_for(networks, [lesson.view.canvas for lesson in batch])
                stages = networks["encoder"](saliency.encoder_input(canvases))
            return stages, frames, *decode(networks["decoders"].children(), stages, frames)

    def loss(rng: np.random.Generator, _: float) -> Tensor:
        batch = lessons.draw(rng, schedule.batch_size)
        stages, frames, gaze, cover = run(trained, batch)
        mask = content_mask(frames, gaze.shape[2])
        total = mimicry(saliency.for_ssat(stages), frames, batch) if mimicry else frames.new_zeros(())
        for name, predicted, error in (("gaze", gaze, gaze_loss), ("cover", cover, cover_loss)):
            if rows := [index for index, lesson in enumerate(batch) if name in lesson.targets]:
                wanted = batch_for(trained, [batch[index].targets[name] for index in rows])
                total = total + error(predicted[:, rows], wanted, mask[rows])
        return total

    def validate(candidate: nn.ModuleDict) -> float:
        agreement = []
        for lesson, measured in checks:
            _, frame, gaze, _ = run(candidate, [lesson])
            agreement.append(gaze_cc(without_padding(gaze.mean(dim=0), frame)[0].cpu().numpy(), measured))
        return float(np.mean(agreement))

    def weights(state: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: state.get(name, value) for name, value in saliency.state_dict().items()}

    return Task(trained, adamw(trained, schedule), loss, validate, weights)


def gaze_loss(predicted: Tensor, measured: Tensor, mask: Tensor) -> Tensor:
    """KL divergence minus twice the correlation, both over the image and not its padding."""
    predicted, measured, mask = (each.flatten(-2) for each in (predicted, measured, mask))
    divergence = (measured * ((measured + 1e-9).log() - (predicted + 1e-9).log())).sum(dim=-1)
    uniform = mask / mask.sum(dim=-1, keepdim=True)
    return (divergence - 2 * functional.cosine_similarity(predicted - uniform, measured - uniform, dim=-1)).mean()


def cover_loss(predicted: Tensor, covered: Tensor, mask: Tensor) -> Tensor:
    errors = functional.binary_cross_entropy(predicted, covered.clamp(0, 1).expand_as(predicted), reduction="none")
    return ((errors * mask).sum(dim=(-2, -1)) / mask.sum(dim=(-2, -1))).mean()
