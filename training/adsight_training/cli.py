"""The `adsight-train` command."""

import argparse
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path

from adsight.bundle import DEFAULT_MODEL, PRESET_NAMES
from adsight.system.command_line import add_settings_options, run_command
from adsight_training.align import REWARDS

TRAINING = {
    "detector": "train YOLOv8 on element boxes",
    "encoder": "make compact's small encoder anew; without this, the shipped one is used",
    "saliency": "train the U-Net on eye tracking, after the detector",
    "ssat": "train the scores, attributes and rules, after the U-Net",
    "all": "train the detector, the U-Net and SSAT in turn, then export and calibrate the bundle",
    "cross-validate": "train SSAT five times, and print its SRCC on the fifth of train that each has not seen",
    "ablate": "train SSAT without each of its parts, and print what that costs on val",
}
SCREENING = {
    "reader": "measure the scales at which text is read in int8: adsight/screen/ocr_scales.npz",
    "defects": "fit the defect detectors for bundles that have none of their own: adsight/screen/detectors.json",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="adsight-train", description="Trains and evaluates. The same command resumes a run."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument(
        "--data", type=Path, required=True, metavar="PATH", help="a manifest or a data folder (docs/training.md)"
    )
    shared.add_argument(
        "--cache",
        type=Path,
        default=Path("runs/cache"),
        metavar="DIR",
        help="OCR and features, which runs can share (default: %(default)s)",
    )

    for name, summary in TRAINING.items():
        command = commands.add_parser(name, parents=[shared], help=summary)
        command.add_argument("--preset", choices=PRESET_NAMES, default=DEFAULT_MODEL, help="default: %(default)s")
        command.add_argument(
            "--run", dest="run_folder", type=Path, metavar="DIR", help="weights and checkpoints (default: runs/PRESET)"
        )
        _add_device(command)
        for option in ("--steps", "--batch-size", "--threads"):
            command.add_argument(option, type=positive_integer, metavar="N")
        command.add_argument("--seed", type=int, metavar="N")
        function = {"all": "train_all", "cross-validate": "cross_validate", "ablate": "ablate"}.get(
            name, "train_network"
        )
        command.set_defaults(run=_later(function), start_from=None, detector=None)
        if name in ("detector", "saliency", "ssat", "all"):
            command.add_argument(
                "--start-from", metavar="M", help="a preset or a bundle whose weights to train further"
            )
        if name in ("saliency", "ssat", "all"):
            command.add_argument("--detector", metavar="M", help="keep the detector of this preset, bundle or run")
        if name == "all":
            command.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder for the bundle")

    calibrate = commands.add_parser(
        "calibrate",
        parents=[shared],
        help="store in a bundle the thresholds, targets and defect detectors that explaining needs",
    )
    add_settings_options(calibrate)
    calibrate.set_defaults(run=_later("calibrate"))

    for name, summary in SCREENING.items():
        command = commands.add_parser(name, parents=[shared], help=summary)
        command.add_argument("--out", type=Path, required=True, metavar="FILE")
        command.set_defaults(run=_later(name))

    evaluate = commands.add_parser(
        "evaluate", parents=[shared], help="print a bundle's agreement with the labels as JSON"
    )
    evaluate.add_argument("--split", choices=("val", "holdout"), default="val", help="default: %(default)s")
    evaluate.add_argument("--record", action="store_true", help="also store the figures in the bundle's folder")
    evaluate.add_argument(
        "--ocr", action=argparse.BooleanOptionalAction, default=True, help="read the ads' text (default)"
    )
    evaluate.add_argument("--pictures", type=Path, metavar="DIR", help="also draw Grad-CAM and attention rollout there")
    evaluate.add_argument("--a3-only", action="store_true", help="only A³-Bench, with the time for each ad")
    evaluate.add_argument("--critic", metavar="DIR", help="A³-Bench for a critic, or for an untuned base model")
    _add_device(evaluate)
    add_settings_options(evaluate)
    evaluate.set_defaults(run=_later("evaluate"))
    _define_fit(commands.add_parser("fit", help="add a score that is fitted to your own clicks or conversions"))
    _define_align(commands.add_parser("align", help="teach a vision-language model to judge ads by the A³ rules"))
    _define_critique(commands.add_parser("critique", help="print such a critic's verdicts, reasons and boxes"))
    return run_command(parser, argv)


def _define_align(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, metavar="PATH", help="a manifest or a data folder (docs/critic.md)")
    parser.add_argument("--smoke", action="store_true", help="instead, take a few steps on the example ads")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder for the adapter")
    parser.add_argument("--base", metavar="MODEL", help="default: SmolVLM-256M on a CPU, and Qwen3-VL-8B on a GPU")
    parser.add_argument("--without", action="append", choices=REWARDS, help="switch a reward off; may be repeated")
    for option in ("--sft-steps", "--grpo-steps", "--batch-size", "--threads"):
        parser.add_argument(option, type=positive_integer, metavar="N")
    _add_device(parser)
    parser.set_defaults(run=_later("train_critic", "align.commands"), extra="align")


def _define_critique(parser: argparse.ArgumentParser) -> None:
    parser.description = "Exits 1 if an answer does not parse, and 2 on a wrong call."
    parser.add_argument("ad", type=Path, metavar="AD")
    parser.add_argument("--critic", required=True, metavar="DIR", help="from `adsight-train align`")
    parser.add_argument("--threads", type=positive_integer, metavar="N")
    _add_device(parser)
    parser.set_defaults(run=_later("critique", "align.commands"), extra="align")


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="for PyTorch (default: %(default)s)")


def _define_fit(parser: argparse.ArgumentParser) -> None:
    parser.description = "Exits 0 with a new bundle, 1 if the fit is no better than chance, 2 on a wrong call."
    parser.add_argument(
        "table", type=Path, metavar="FILE", help="CSV or xlsx with an outcome for each ad (docs/fitting.md)"
    )
    parser.add_argument("--name", required=True, help="of the new score, such as ctr")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder for the bundle")
    parser.add_argument("--images", type=Path, metavar="DIR", help="match ad ids or names to the file names in here")
    columns = parser.add_argument_group(
        "columns", "Usual headers are found. Name any other, or `none` to leave one out."
    )
    for role in ("image", "value", "successes", "trials", "group", "date"):
        columns.add_argument(f"--{role}", metavar="HEADER")
    columns.add_argument("--decimal", choices=(".", ","), metavar="MARK", help=". or , where the numbers leave it open")
    columns.add_argument("--date-order", choices=("day-first", "month-first"), help="where the dates leave it open")
    add_settings_options(parser)
    parser.set_defaults(run=_later("fit", "fitting.command"), extra="fit")


def positive_integer(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _later(name: str, module: str = "commands") -> Callable[[argparse.Namespace], None]:
    """Imports torch only once a command runs, so that --help is quick and a missing extra gets its install command."""
    return lambda arguments: getattr(importlib.import_module(f"adsight_training.{module}"), name)(arguments)
