"""Measures real ads through a bundle, for the thresholds, targets and noise that its explanations need."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import tqdm

from adsight import Ad, Explain
from adsight.bundle import Bundle, seal_bundle
from adsight.ensemble import Tensors, describe_steps
from adsight.errors import AdsightError
from adsight.explain.advice import CHECKS, HIGH_MEASURES, HIGH_PERCENTILE
from adsight.explain.fidelity import FidelityModel
from adsight.explain.norms import Norm, Norms
from adsight.explain.observation import Observation, observe
from adsight.explain.rules import failure_probabilities
from adsight.pipeline import load_step, run_one
from adsight.results import significant
from adsight.screen.ocr import Ocr
from adsight.screen.page import Page
from adsight.settings import Settings
from adsight.vocabulary import RULES, SCORE_RANGES
from adsight_training.data.examples import Example, in_split
from adsight_training.norms.fidelity import train_fidelity
from adsight_training.norms.noise import resave_noise
from adsight_training.screen.detectors import fit_detectors
from adsight_training.screen.samples import measured_samples

MOST_ADS_A_SPLIT, RESAVED_ADS = 500, 200
# Fewer new ads pass than the ones that set the thresholds.
CLEAN_ADS_THAT_PASS = 0.93
FEWEST_FOR_A_NORM = 10


def calibrate(bundle: Bundle, examples: list[Example], settings: Settings, products: Sequence[Path] = ()) -> Bundle:
    """Writes the bundle's norms from train and holdout ads, and seals it anew. `products` are for composed ads."""
    ads = [example for example in examples if example.is_ad]
    ads = [example for example in ads if example.failed_rules is not None] or ads
    if not ads:
        raise AdsightError("calibrating takes ads from the train split")
    splits = filter(None, (in_split(ads, split) for split in ("train", "holdout")))
    ads = [ad for split in splits for ad in split[:: -(-len(split) // MOST_ADS_A_SPLIT)]]
    names = (*SCORE_RANGES, *bundle.fitted)
    steps = [load_step(bundle, step, settings) for step in describe_steps(bundle.shapes)[:-1]]
    ocr = Ocr.load(settings)

    def measure(ad: Example) -> Observation:
        tensors = run_one(steps, Ad(ad.path).to_tensors())
        return observe(tensors, Explain(), Page.of(tensors, ocr).text())

    def scores(encoded: bytes) -> np.ndarray:
        return _scores(run_one(steps, Ad(encoded).to_tensors()))[: len(names)]

    with ThreadPoolExecutor(settings.thread_count) as pool:
        seen = [*tqdm(pool.map(measure, ads), "measuring", len(ads), mininterval=5)]
        noise = resave_noise([ad.path for ad in ads], lambda pair: np.array([*pool.map(scores, pair)]), RESAVED_ADS)
    fidelity = train_fidelity([ad for ad in ads if "image_fidelity" not in (ad.failed_rules or ())])
    clean = [each for ad, each in zip(ads, seen, strict=True) if not ad.failed_rules] or seen
    thresholds, gating = _thresholds(ads, seen, fidelity)
    noise_by_score = dict(zip(names, map(significant, noise.tolist()), strict=True))
    fitted = fit_detectors(measured_samples(examples, products, steps, settings))
    defects = fitted.stored() if fitted else None
    Norms(thresholds, gating, _measure_norms(clean), noise_by_score, fidelity, defects).write(bundle.folder)
    evidence = {name: each for name, each in bundle.evidence().items() if name != "rules"}
    sealed = seal_bundle(bundle.folder, bundle.preset, bundle.shapes, bundle.percentiles, bundle.fitted)
    sealed.record_evidence(evidence)
    return sealed


def _scores(tensors: Tensors) -> np.ndarray:
    return np.r_[[tensors[name].item() for name in SCORE_RANGES], tensors["fitted_scores"][0, :, 0]]


def _thresholds(
    ads: list[Example], seen: list[Observation], fidelity: FidelityModel
) -> tuple[dict[str, float], list[str]]:
    """Every rule gets the same rate of false alarms: the highest at which enough clean ads are clear of them all."""
    # Tone is set by the ad's look alone, since most copy holds none of the marks that would move it.
    tables = [
        failure_probabilities(each, fidelity) | {"copywriting_tone": each.failure["copywriting_tone"]} for each in seen
    ]
    chances = np.nan_to_num([[table[rule] for rule in RULES] for table in tables])
    failed = np.array([[rule in (ad.failed_rules or ()) for rule in RULES] for ad in ads])
    held_out, clean = np.array([ad.split == "holdout" for ad in ads]), ~failed.any(axis=1)
    clean |= not clean.any()

    for rate in np.arange(0.04, -0.001, -0.001).clip(min=0):
        limits = np.quantile(chances[clean], 1 - rate, axis=0).round(4).clip(0.05, 0.999)
        passed = (chances <= limits).all(axis=1)
        # The networks have seen the train ads, so the held-out ones must pass as well.
        if all(passed[group].mean() >= CLEAN_ADS_THAT_PASS for group in (clean, clean & held_out) if group.any()):
            break
    # A rule may fail an ad only if the held-out ads that it stops are mostly ones that should not run.
    unfit = np.array([bool(ad.failed_rules) if ad.usable is None else not ad.usable for ad in ads])
    right, wrong = ((chances > limits)[held_out & side].sum(axis=0) for side in (unfit, ~unfit))
    gating = [rule for rule, earned in zip(RULES, right > wrong + 1, strict=True) if earned or rule == "image_fidelity"]
    return dict(zip(RULES, limits.tolist(), strict=True)), gating


def _measure_norms(seen: list[Observation]) -> dict[str, Norm]:
    limits = {name: check.rarity for name, check in CHECKS.items()} | dict.fromkeys(HIGH_MEASURES, HIGH_PERCENTILE)
    values = {name: [each.measures[name].value for each in seen if name in each.measures] for name in limits}
    return {
        name: Norm(*np.percentile(values[name], [percentile, 50]).round(4).tolist())
        for name, percentile in limits.items()
        if len(values[name]) >= FEWEST_FOR_A_NORM
    }
