"""Agreement of heatmaps with eye tracking, on real images and on ads forced into the shapes of banners."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageStat

from adsight import Explain, Scorer
from adsight.results import expect_result
from adsight_training.data.augmentation import Crop
from adsight_training.data.examples import Example
from adsight_training.evaluation.baselines import Baselines
from adsight_training.evaluation.bootstrap import Figures, Scored, mean, summary
from adsight_training.evaluation.metrics import gaze_measures

SYNTHETIC_SHAPES = {"9:16": 9 / 16, "8:1": 8}

type Tracked = tuple[Image.Image, NDArray[np.float32] | None]
"""A measured map, and its fixations."""


class GazeFigures:
    """Measures each image once, for however many groups it is in."""

    def __init__(self, scored: Scored, baselines: Baselines) -> None:
        self._rows = {
            each: tuple(
                gaze_measures(guess, each.gaze(), each.fixations)
                for guess in (result.heatmap, baselines.gaze(each.is_ad))
            )
            for each, result in scored
            if each.has_gaze and result.heatmap is not None
        }

    def __call__(self, scored: Scored) -> Figures:
        rows = [self._rows[each] for each, _ in scored if each in self._rows]
        return _means([ours for ours, _ in rows]) | {"baseline": _means([guess for _, guess in rows])} if rows else {}


def itti_koch_figures(scorer: Scorer, tracked: list[Example]) -> Figures:
    results = scorer.stream((each.path for each in tracked), heatmap=True, explain=Explain(saliency="itti-koch"))
    return _against(
        [expect_result(each).heatmap for each in results], [(each.gaze(), each.fixations) for each in tracked]
    )


def synthetic_figures(scorer: Scorer, ads: list[Example], baselines: Baselines) -> Figures:
    """Nobody was tracked on these shapes: the gaze on the square ad is cut or padded along with it."""
    figures = {}
    for shape, aspect in SYNTHETIC_SHAPES.items():
        for way, reshape in (("cropped", _cropped), ("padded", _padded)):
            images, tracked = zip(*(reshape(ad, aspect) for ad in ads), strict=True)
            heatmaps = [expect_result(each).heatmap for each in scorer.stream(map(as_file, images), heatmap=True)]
            baseline = _against([baselines.gaze(True)] * len(ads), tracked)
            figures[f"{way} to {shape}"] = {"synthetic": True, **_against(heatmaps, tracked), "baseline": baseline}
    return figures


def as_file(image: Image.Image) -> bytes:
    image.save(saved := io.BytesIO(), "BMP")
    return saved.getvalue()


def _cropped(ad: Example, aspect: float) -> tuple[Image.Image, Tracked]:
    """Through the middle."""
    image = ad.image()
    extent = np.minimum([aspect * image.height / image.width, image.width / image.height / aspect], 1)
    origin = (1 - extent) / 2
    crop, fixations = Crop(*origin, *extent), None if ad.fixations is None else (ad.fixations - origin) / extent
    inside = None if fixations is None else fixations[((fixations >= 0) & (fixations <= 1)).all(axis=1)]
    return crop.of_image(image), (crop.of_image(ad.gaze()), inside)


def _padded(ad: Example, aspect: float) -> tuple[Image.Image, Tracked]:
    """With the ad's median colour."""
    image = ad.image()
    extent = np.minimum([image.width / image.height / aspect, aspect * image.height / image.width], 1)

    def widened(picture: Image.Image, fill: tuple[int, ...] | int) -> Image.Image:
        page = Image.new(picture.mode, np.divide(picture.size, extent).round().astype(int).tolist(), fill)
        page.paste(picture, ((page.width - picture.width) // 2, (page.height - picture.height) // 2))
        return page

    fixations = None if ad.fixations is None else ad.fixations * extent + (1 - extent) / 2
    return widened(image, tuple(ImageStat.Stat(image).median)), (widened(ad.gaze(), 0), fixations)


def _against(heatmaps: list, tracked: list[Tracked] | tuple[Tracked, ...]) -> Figures:
    return _means([gaze_measures(heatmap, *truth) for heatmap, truth in zip(heatmaps, tracked, strict=True)])


def _means(rows: list[dict[str, float]]) -> Figures:
    figures: Figures = {}
    for name in rows[0]:
        figures |= summary([[row[name]] for row in rows], **{name: mean})
    return figures
