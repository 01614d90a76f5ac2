"""What each `adsight-train` subcommand does."""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import torch

from adsight import Explain, Scorer
from adsight.bundle import EVALUATION_FILE, PRESET_NAMES, open_bundle, preset_folder, shipped_presets
from adsight.ensemble import describe_steps
from adsight.errors import AdsightError
from adsight.networks.presets import find_preset
from adsight.pipeline import load_step
from adsight.results import expect_result
from adsight.settings import Settings
from adsight.system.command_line import chosen_settings
from adsight.system.files import atomic_write
from adsight_export.staging import staged
from adsight_training.data.examples import Example, in_split
from adsight_training.data.manifest import load_examples, product_pictures
from adsight_training.data.text_boxes import with_text_boxes
from adsight_training.evaluation import ablations, cross_validation, whole
from adsight_training.evaluation.a3_bench import Judgement, a3_bench, is_benched
from adsight_training.evaluation.bootstrap import Figures
from adsight_training.evaluation.pictures import write_pictures
from adsight_training.norms import calibration
from adsight_training.recipes import RECIPES, train_bundle
from adsight_training.run import Run
from adsight_training.screen.detectors import fit_detectors
from adsight_training.screen.int8_reader import write_scales
from adsight_training.screen.samples import measured_samples


def train_network(arguments: argparse.Namespace) -> None:
    RECIPES[arguments.command](_run(arguments))


def train_all(arguments: argparse.Namespace) -> None:
    run = _run(arguments)
    with staged(arguments.out) as folder:
        train_bundle(run, folder, arguments.threads)
    print(f"{open_bundle(arguments.out.resolve()).id} is in {arguments.out}")


def calibrate(arguments: argparse.Namespace) -> None:
    settings = Settings(**chosen_settings(arguments))
    _check_own_bundle(settings.model, "calibrating")
    examples = in_split(load_examples(arguments.data), "train", "holdout")
    sealed = calibration.calibrate(open_bundle(settings.model), examples, settings, product_pictures(arguments.data))
    print(f"{sealed.id} is in {settings.model}")


def reader(arguments: argparse.Namespace) -> None:
    ads = [example for example in in_split(load_examples(arguments.data), "train", "holdout") if example.is_ad]
    with atomic_write(arguments.out) as partial:
        write_scales(ads, partial)


def defects(arguments: argparse.Namespace) -> None:
    settings, examples = Settings(), in_split(load_examples(arguments.data), "train", "holdout")
    steps = [
        load_step(bundle, step, settings) for bundle in [open_bundle()] for step in describe_steps(bundle.shapes)[:-1]
    ]
    samples = measured_samples(examples, product_pictures(arguments.data), steps, settings)
    if not (fitted := fit_detectors([replace(each, look=each.look[:0]) for each in samples])):
        raise AdsightError(f"{arguments.data} has too few ads with usable and defects")
    with atomic_write(arguments.out) as partial:
        partial.write_text(json.dumps(fitted.stored()) + "\n")


def evaluate(arguments: argparse.Namespace) -> None:
    if arguments.record and arguments.split != "val":
        raise AdsightError("--record stores figures for val only")
    if arguments.record:
        _check_own_bundle(Settings(**chosen_settings(arguments)).model, "--record")
    examples = load_examples(arguments.data)
    if arguments.a3_only or arguments.critic:
        print(json.dumps({"split": arguments.split, **_a3_bench_alone(arguments, examples)}, indent=2))
        return
    measured, training = (
        with_text_boxes(in_split(examples, arguments.split), arguments.cache),
        in_split(examples, "train"),
    )
    if not measured:
        raise AdsightError(f"{arguments.data} has no {arguments.split} images")
    with Scorer(**chosen_settings(arguments)) as scorer:
        figures = whole.evaluate(
            scorer, measured, training, product_pictures(arguments.data), arguments.cache, arguments.ocr
        )
    report = json.dumps({"model": scorer.model_id, "split": arguments.split, **figures}, indent=2)
    if arguments.record:
        scorer.bundle.record_evidence(scorer.bundle.evidence() | whole.evidence(training, figures))
        with atomic_write(scorer.bundle.folder / EVALUATION_FILE) as partial:
            partial.write_text(report + "\n")
    print(report, flush=True)
    if arguments.pictures:
        write_pictures(scorer.bundle, [example for example in measured if example.is_ad], arguments.pictures)


def _a3_bench_alone(arguments: argparse.Namespace, examples: list[Example]) -> Figures:
    if arguments.record or arguments.pictures:
        raise AdsightError("--record and --pictures go with the whole evaluation of a bundle")
    if not (ads := [*filter(is_benched, in_split(examples, arguments.split))]):
        raise AdsightError(f"no {arguments.split} ad has failed_rules, aesthetic or advertising")
    if arguments.critic:
        arguments.extra = "align"
        from adsight_training.align.commands import evaluate_critic

        return evaluate_critic(arguments, ads)
    with Scorer(**chosen_settings(arguments)) as scorer:
        started = time.perf_counter()
        results = scorer.score_many((ad.path for ad in ads), explain=Explain(ocr=arguments.ocr))
    return {
        "model": scorer.model_id,
        "seconds_per_ad": round((time.perf_counter() - started) / len(ads), 3),
        "a3_bench": a3_bench([(ad, Judgement.of(expect_result(each))) for ad, each in zip(ads, results, strict=True)]),
    }


def ablate(arguments: argparse.Namespace) -> None:
    print(json.dumps(ablations.ablate(_run(arguments)), indent=2))


def cross_validate(arguments: argparse.Namespace) -> None:
    print(json.dumps(cross_validation.cross_validate(_run(arguments)), indent=2))


def _check_own_bundle(model: str, action: str) -> None:
    """The package's bundles, and the `large` that is built from them, belong to every program that uses them."""
    if model in PRESET_NAMES or Path(model).resolve() in {preset_folder(name).resolve() for name in shipped_presets()}:
        raise AdsightError(
            f"{action} changes a bundle, and {model} is an installed one; "
            "give --model a folder, such as one from `adsight-export bundle --out`"
        )


def _run(arguments: argparse.Namespace) -> Run:
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    options = {name: getattr(arguments, name) for name in ("steps", "batch_size", "seed")}
    return Run(
        find_preset(arguments.preset),
        arguments.data,
        arguments.run_folder or Path("runs", arguments.preset),
        arguments.cache,
        arguments.device,
        arguments.start_from,
        arguments.detector
        and (
            open_bundle(arguments.detector).folder if arguments.detector in PRESET_NAMES else Path(arguments.detector)
        ),
        {name: value for name, value in options.items() if value is not None},
    )
