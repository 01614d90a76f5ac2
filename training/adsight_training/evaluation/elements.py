"""Agreement of the listed elements with labelled boxes, on real ads and on composed ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adsight import Result, Scorer
from adsight.results import expect_result
from adsight.vocabulary import KINDS
from adsight_training.data.boxes import Boxes
from adsight_training.data.examples import Example
from adsight_training.data.text_boxes import text_lines
from adsight_training.evaluation.baselines import Baselines
from adsight_training.evaluation.bootstrap import Figures, Scored, intervals, summary
from adsight_training.evaluation.gaze import as_file
from adsight_training.evaluation.metrics import Matches
from adsight_training.synthetic.composer import RARE_KINDS, Composer

MAIN_KINDS = ("logo", "product", "face", "cta", "promo")
COMPOSED_PER_REAL_AD = 1
MASK_SIZE = (256, 256)


def element_figures(scored: Scored, baselines: Baselines) -> Figures:
    truth = [example.boxes for example, _ in scored if example.boxes]
    figures = box_figures(
        [detections_of(result) for example, result in scored if example.boxes], truth, KINDS, MAIN_KINDS
    )
    guessed = box_figures([baselines.detections] * len(truth), truth, KINDS, MAIN_KINDS)
    return figures and figures | {"baseline": {name: each for name, each in guessed.items() if name != "by_kind"}}


def text_coverage(scored: Scored, cache: Path) -> Figures:
    """The share of the area of OCR's lines that is listed as text, or as a logo, whose letters are not also text."""
    rows = []
    for example, result in scored:
        if example.boxes:
            found = detections_of(result)
            boxes, lines = Boxes.of(found[:, :4], found[:, 5]), text_lines(example, cache).mask(MASK_SIZE)
            covers = (boxes[boxes.are(*kinds)].mask(MASK_SIZE) for kinds in (["text"], ["text", "logo"]))
            rows.append([lines.sum(), *((lines & cover).sum() for cover in covers)])
    return summary(
        rows,
        by_text=lambda lines, text, _: text.sum(axis=-1) / lines.sum(axis=-1),
        by_text_or_logo=lambda lines, _, both: both.sum(axis=-1) / lines.sum(axis=-1),
    )


def composed_figures(scorer: Scorer, ads: list[Example], products: list[Path]) -> Figures:
    """From templates and fonts that training never used, with pictures from `ads`. No evidence about real ads."""
    composer, rng = Composer([ad.labelled() for ad in ads], products, unseen=True), np.random.default_rng(0)
    composed = [composer.compose(rng) for _ in range(COMPOSED_PER_REAL_AD * len(ads))]
    found = [detections_of(expect_result(each)) for each in scorer.stream(as_file(ad.image) for ad in composed)]
    return {"synthetic": True, **box_figures(found, [ad.boxes for ad in composed], RARE_KINDS, RARE_KINDS)}


def box_figures(
    found: list[NDArray[np.float32]], truth: list[Boxes], kinds: Sequence[str], f1_kinds: Sequence[str]
) -> Figures:
    if not truth:
        return {}
    matches = {kind: Matches.of(kind, found, truth) for kind in kinds}

    def counts(images: Any) -> Any:
        return np.apply_along_axis(np.bincount, -1, images, minlength=len(truth))

    def over(chosen: Sequence[str], measure: Any) -> Any:
        return lambda images: np.nanmean(
            [measure(matches[kind], tally) for tally in [counts(images)] for kind in chosen], axis=0
        )

    def measured(chosen: Sequence[str], for_f1: Sequence[str], names: tuple[str, str]) -> Figures:
        return intervals(
            len(truth),
            **dict(zip(names, (over(chosen, Matches.average_precision), over(for_f1, Matches.f1)), strict=True)),
        )

    by_kind = {
        kind: {
            "labelled": int(each.labelled.sum()),
            "hits": int(each.hits.sum()),
            "false_alarms": int((~each.hits).sum()),
            **measured([kind], [kind], ("ap50", "f1")),
        }
        for kind, each in matches.items()
    }
    return {"images": len(truth), **measured(kinds, f1_kinds, ("map50", "mean_f1")), "by_kind": by_kind}


def detections_of(result: Result) -> NDArray[np.float32]:
    rows = [(*element.box, element.confidence, KINDS.index(element.kind)) for element in result.elements]
    return (np.reshape(rows, (-1, 6)) / [*(result.width, result.height) * 2, 1, 1]).astype(np.float32)
