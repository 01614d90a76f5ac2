"""Fine-tunes a ResNet to see in an ad what the teacher's tower sees."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from adsight.ensemble import Shapes
from adsight.networks.layers import content_mask
from adsight.networks.ssat import mean_features
from adsight.networks.verdict import VERDICT_FIELDS, split_verdict
from adsight_training.data.examples import Example
from adsight_training.data.labels import multi_task_loss, score_spreads
from adsight_training.data.views import View, slight_crop
from adsight_training.devices import batch_for
from adsight_training.saliency.samples import Lesson, Lessons
from adsight_training.ssat.targets import target_verdict
from adsight_training.synthetic.damages import damaged
from adsight_training.synthetic.non_ads import non_ad
from adsight_training.teacher.teacher import Teacher

DAMAGED_SHARE, NON_AD_SHARE = 0.14, 0.015
# A strip of an ad is not the ad that the teacher judged.
JUDGED_AREA = 0.7
PATCH_WEIGHT, SUMMARY_WEIGHT, VERDICT_WEIGHT = 1.0, 2.0, 0.4


class TaughtLessons(Lessons):
    def __init__(self, pools: list[tuple[list[Example], float]], shapes: Shapes, teacher: Teacher) -> None:
        super().__init__(pools, shapes)
        self._teacher = teacher
        examples = dict.fromkeys(example for examples, _ in pools for example in examples)
        self.verdicts = {example: target_verdict(example, teacher) for example in examples}
        self._boxed = {each: each.labelled(shapes.canvas_side) for each in examples if each.boxes and each.is_ad}

    def draw(self, rng: np.random.Generator, count: int) -> list[Lesson]:
        made_up = int(count * (DAMAGED_SHARE + NON_AD_SHARE) + rng.random()) if self._boxed else 0
        return [*super().draw(rng, count - made_up), *(self._made_up(rng) for _ in range(made_up))]

    def varied(self, example: Example, rng: np.random.Generator) -> Lesson:
        lesson = super().varied(example, rng)
        view, targets = lesson.view, lesson.targets
        if example.is_ad or example.has_gaze:
            gaze, cover = self._teacher.maps(example)
            gaze = self.gaze_in(view, gaze)
            targets["gaze"] = (gaze + targets.get("gaze", gaze)) / 2
            if example.is_ad:
                targets.setdefault("cover", view.follow(cover[None], self.shapes.map_side)[0])
        patches, summary = self._teacher.features(example)
        targets["patches"] = view.follow(patches, self.shapes.feature_side, self._teacher.sight(example).frame)
        if view.crop.width * view.crop.height > JUDGED_AREA:
            targets |= {"summary": summary, "verdict": self.verdicts[example]}
        return lesson

    def _made_up(self, rng: np.random.Generator) -> Lesson:
        example, ad = [*self._boxed.items()][rng.integers(len(self._boxed))]
        if rng.random() < NON_AD_SHARE / (DAMAGED_SHARE + NON_AD_SHARE):
            image, verdict = non_ad(ad, rng)
        else:
            image, damage = damaged(ad, [*self._boxed.values()], rng)
            verdict = damage.applied_to(self.verdicts[example])
        return Lesson(View.varied(image, self.shapes.canvas_side, slight_crop(rng), rng), {"verdict": verdict})


class Mimicry(nn.Module):
    """Heads that read the teacher's features and verdict off the student's stages. They are dropped after training."""

    units: Tensor

    def __init__(self, student: Shapes, teacher: Shapes, verdicts: Tensor) -> None:
        super().__init__()
        channels = student.stage3_channels + student.stage4_channels
        self.norms = nn.ModuleList(
            nn.BatchNorm2d(count, affine=False) for count in (student.stage3_channels, student.stage4_channels)
        )
        self.patches = nn.Conv2d(channels, teacher.stage3_channels, 1)
        self.summary = nn.Linear(channels, teacher.stage4_channels)
        self.verdict = nn.Linear(channels, len(VERDICT_FIELDS))
        self.verdict.bias.data = verdicts.nanmean(dim=0).nan_to_num(0.5).logit(eps=0.01)
        self.register_buffer("units", score_spreads(verdicts))

    def forward(self, stages: tuple[Tensor, ...], frames: Tensor, batch: list[Lesson]) -> Tensor:
        stage3, stage4 = (norm(stage.float()) for norm, stage in zip(self.norms, stages, strict=True))
        pooled = mean_features(stage3, stage4, frames)
        total = frames.new_zeros(())

        def wanted(name: str) -> tuple[list[int], Tensor]:
            rows = [index for index, lesson in enumerate(batch) if name in lesson.targets]
            return rows, batch_for(self, [batch[index].targets[name] for index in rows]) if rows else total

        rows, patches = wanted("patches")
        if rows:
            mask = content_mask(frames[rows], stage4.shape[2])
            likeness = functional.cosine_similarity(self.patches(torch.cat([stage3, stage4], dim=1)[rows]), patches)
            total = total - PATCH_WEIGHT * (likeness * mask).sum() / mask.sum()
        rows, summary = wanted("summary")
        if rows:
            total = total - SUMMARY_WEIGHT * functional.cosine_similarity(self.summary(pooled[rows]), summary).mean()
        rows, verdicts = wanted("verdict")
        if rows:
            # At full size, one step of Adam on hundreds of features would move a score across its whole spread.
            logits = self.verdict(0.08 * pooled[rows])
            shares = split_verdict(logits)[0].sigmoid()
            total = total + VERDICT_WEIGHT * multi_task_loss(shares, logits, verdicts, self.units)
        return total
