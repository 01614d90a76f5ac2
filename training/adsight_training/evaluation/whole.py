"""Every figure of one bundle, overall and by group."""

from collections import Counter, defaultdict
from pathlib import Path

from tqdm import tqdm

from adsight import Explain, Result, Scorer
from adsight.bundle import NORMS_FILE
from adsight.results import expect_result
from adsight.vocabulary import ATTRIBUTE_LABELS, EVIDENCE, SCORE_RANGES
from adsight_training.data.examples import UNKNOWN, Example
from adsight_training.evaluation.a3_bench import Judgement, a3_bench
from adsight_training.evaluation.baselines import Baselines, labels_of
from adsight_training.evaluation.bootstrap import Figures, Scored
from adsight_training.evaluation.elements import composed_figures, element_figures, text_coverage
from adsight_training.evaluation.gaze import GazeFigures, itti_koch_figures, synthetic_figures
from adsight_training.evaluation.labels import attribute_figures, rule_figures, score_figures
from adsight_training.evaluation.scanpaths import scanpath_figures
from adsight_training.evaluation.screening import screening_figures

SMALLEST_GROUP = 5
WIDE_ASPECT, TALL_ASPECT = 2, 0.6


def evaluate(
    scorer: Scorer,
    examples: list[Example],
    training: list[Example],
    products: list[Path],
    cache: Path,
    ocr: bool = True,
) -> Figures:
    """`training` gives the baselines. Parts that `examples` have no labels for are left out."""
    explains = (scorer.bundle.folder / NORMS_FILE).exists()
    futures = [
        scorer.submit(
            each.path, heatmap=each.has_gaze, explain=explains and each.failed_rules is not None and Explain(ocr=ocr)
        )
        for each in examples
    ]
    scored = [
        (each, expect_result(future.result()))
        for each, future in zip(examples, tqdm(futures, "scoring", mininterval=5), strict=True)
    ]
    baselines = Baselines(training)
    gaze = GazeFigures(scored, baselines)

    def outputs(members: Scored, tracked: Scored) -> Figures:
        figures = {
            **{name: score_figures(name, members, baselines) for name in (*SCORE_RANGES, "liking_forecast")},
            **{name: attribute_figures(name, members, baselines) for name in ATTRIBUTE_LABELS},
            "heatmap": gaze(tracked),
            "elements": element_figures(members, baselines),
        }
        return {
            name: each
            for name, each in figures.items()
            if each.get("images", 0) >= (1 if members is scored else SMALLEST_GROUP)
        }

    ads = [(each, result) for each, result in scored if each.is_ad]
    tracked, boxed = [each for each, _ in ads if each.has_gaze], [each for each, _ in ads if each.boxes]
    followed = [each for each in examples if each.scanpaths]
    figures = {
        **outputs(scored, ads),
        "text_coverage": text_coverage(ads, cache),
        "rules": rule_figures(ads),
        "screening": screening_figures(ads),
        "a3_bench": a3_bench([(each, Judgement.of(result)) for each, result in ads]),
        "itti_koch_heatmap": explains and tracked and itti_koch_figures(scorer, tracked),
        "scanpaths": explains and followed and scanpath_figures(scorer, followed),
        "heatmap_on_banner_shapes": tracked and synthetic_figures(scorer, tracked, baselines),
        "elements_on_composed_ads": boxed and composed_figures(scorer, boxed, products),
        "groups": {
            name: each for name, members in sorted(_groups(scored).items()) if (each := outputs(members, members))
        },
    }
    return {name: each for name, each in figures.items() if each}


def evidence(training: list[Example], figures: Figures) -> Figures:
    """What `bundle.json` says of each output."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for example in training:
        labelled = {"heatmap": example.has_gaze, "elements": example.boxes, "rules": example.failed_rules is not None}
        for name in (*labels_of(example), *(name for name, known in labelled.items() if known)):
            counts[name][example.source] += 1
    counts["conversion_intent"] |= counts["liking_forecast"]
    return {
        name: {"labels": note, "trained_on": counts[name], "agreement_on_val": figures.get(name)}
        for name, note in EVIDENCE.items()
    }


def _groups(scored: Scored) -> dict[str, Scored]:
    groups = defaultdict(list)
    for example, result in scored:
        for facet, value in _facets(example, result).items():
            if value and value != UNKNOWN:
                groups[f"{facet}: {value}"].append((example, result))
    return groups


def _facets(example: Example, result: Result) -> dict[str, str | None]:
    aspect, social = result.width / result.height, example.attributes.get("social_type")
    shape = "wide" if aspect >= WIDE_ASPECT else "tall" if aspect <= TALL_ASPECT else "near square"
    return {
        "source": example.source,
        "ad_type": example.attributes.get("ad_type"),
        "industry": example.industry,
        "social elements": social and ("without" if social == "none" else "with"),
        "shape": shape if example.is_ad else None,
    }
