"""The `adsight-export` command."""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path

from adsight.bundle import ENCODER, MANIFEST, PRESET_NAMES, open_bundle, preset_folder, shipped_presets, ships_whole
from adsight.ensemble import GRAPH_STEPS
from adsight.errors import AdsightError
from adsight.images.sources import ImageFinder
from adsight.runtimes.precision import derive_graph
from adsight.settings import PRECISIONS, Settings
from adsight.system.command_line import add_settings_options, chosen_settings, run_command
from adsight.triton.repository import write_repository
from adsight_export import CALIBRATION_FOLDER
from adsight_export.engines import cached_engines, check_compilation
from adsight_export.gpu_repository import write_gpu_repository
from adsight_export.heads import add_encoder, write_heads
from adsight_export.staging import staged


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="adsight-export", description="Builds bundles, graphs, engines and Triton repositories."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    bundle = commands.add_parser("bundle", help="build a preset's bundle, from the shipped weights or from your own")
    bundle.add_argument("preset", choices=PRESET_NAMES, metavar="PRESET", help="one of: %(choices)s")
    bundle.add_argument(
        "--encoder", "--tower", type=Path, metavar="DIR", help=f"for large: a copy of {ENCODER} (default: download it)"
    )
    bundle.add_argument("--weights", type=Path, metavar="DIR", help="export a training run or a bundle through PyTorch")
    bundle.add_argument(
        "--ads", nargs="+", metavar="PATH", help=f"real ads for --weights (default: DIR/{CALIBRATION_FOLDER})"
    )
    bundle.add_argument(
        "--out", type=Path, metavar="DIR", help="a new folder (default: PRESET-bundle, or where --model large looks)"
    )
    bundle.set_defaults(run=_bundle)

    heads = commands.add_parser("heads", help="write a large bundle without its encoder, as the package ships it")
    heads.add_argument("bundle", type=Path, metavar="BUNDLE")
    heads.add_argument("--out", type=Path, required=True, metavar="DIR")
    heads.set_defaults(run=_heads)

    graphs = commands.add_parser("graphs", help="write a bundle's graphs as plain ONNX files in one precision")
    graphs.add_argument(
        "--model", default=Settings.model, metavar="M", help="a preset or a bundle folder (default: %(default)s)"
    )
    graphs.add_argument("--precision", choices=PRECISIONS, default="int8", help="default: %(default)s")
    graphs.add_argument("--out", type=Path, required=True, metavar="DIR")
    graphs.set_defaults(run=_graphs)

    repository = commands.add_parser("repository", help="write the Triton model repository")
    repository.add_argument(
        "--out", type=Path, default=Path("model_repository"), metavar="DIR", help="default: %(default)s"
    )
    repository.add_argument("--gpu", action="store_true", help="with TensorRT engines, which are built unless cached")
    add_settings_options(repository)
    repository.set_defaults(run=_repository)

    engines = commands.add_parser("engines", help="compile a bundle for this GPU, check the engines and cache them")
    engines.add_argument(
        "--model", default=Settings.model, metavar="M", help="a preset or a bundle folder (default: %(default)s)"
    )
    engines.add_argument("--precision", choices=("fp16", "fp32"), default="fp16", help="default: %(default)s")
    engines.add_argument("--ads", nargs="+", default=[], metavar="PATH", help="also check on these files and folders")
    engines.add_argument("--check", action="store_true", help="without a GPU: only see that both precisions compile")
    engines.set_defaults(run=_engines)
    return run_command(parser, argv)


def _bundle(arguments: argparse.Namespace) -> None:
    preset, weights = arguments.preset, arguments.weights
    if (arguments.ads and not weights) or (arguments.encoder and (weights or ships_whole(preset))):
        raise AdsightError("--ads goes with --weights, and --encoder with the shipped heads of large")
    if not weights and preset not in shipped_presets():
        raise AdsightError(f"{preset} ships no weights; give --weights a run of `adsight-train`")
    completes_preset = not (weights or arguments.out or ships_whole(preset))
    out = preset_folder(preset) if completes_preset else arguments.out or Path(f"{preset}-bundle")
    if not (completes_preset and out.exists()):
        with staged(out) as folder:
            _fill(folder, arguments)
    print(f"{open_bundle(out.resolve()).id} is in {out}")


def _fill(folder: Path, arguments: argparse.Namespace) -> None:
    if arguments.weights:
        from adsight.networks.presets import find_preset, preset_of
        from adsight_export.bundles import build_bundle

        paths = arguments.ads or [str(arguments.weights / CALIBRATION_FOLDER)]
        ads = [ad for path in paths for ad in ImageFinder().expand(path)]
        stored = open_bundle(arguments.weights.resolve()) if (arguments.weights / MANIFEST).exists() else None
        preset = preset_of(stored) if stored and stored.preset == arguments.preset else find_preset(arguments.preset)
        print(*build_bundle(preset, arguments.weights, ads, folder), sep="\n")
    elif ships_whole(arguments.preset):
        shutil.copytree(open_bundle(arguments.preset).folder, folder, dirs_exist_ok=True)
    else:
        add_encoder(arguments.preset, arguments.encoder, folder)


def _heads(arguments: argparse.Namespace) -> None:
    with staged(arguments.out) as folder:
        write_heads(open_bundle(arguments.bundle), folder)
    print(f"wrote {arguments.out}")


def _graphs(arguments: argparse.Namespace) -> None:
    bundle = open_bundle(arguments.model)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for step in GRAPH_STEPS:
        path = arguments.out / f"{step}.{arguments.precision}.onnx"
        path.write_bytes(derive_graph(bundle.graph_path(step), arguments.precision))
        print(f"wrote {path}")


def _repository(arguments: argparse.Namespace) -> None:
    chosen = chosen_settings(arguments)
    if not arguments.gpu:
        write_repository(arguments.out, Settings(**chosen))
    elif arguments.runtime or arguments.precision == "int8":
        raise AdsightError("--gpu runs TensorRT in fp16 or fp32, so it takes no --runtime and no int8")
    else:
        settings = Settings(**chosen, runtime="torch-tensorrt")  # For its precisions, which are the engines'.
        arguments.extra = "tensorrt"
        with staged(arguments.out) as folder:
            write_gpu_repository(folder, settings, cached_engines(open_bundle(settings.model), settings.precision, []))
    print(f"wrote {arguments.out}")


def _engines(arguments: argparse.Namespace) -> None:
    bundle = open_bundle(arguments.model)
    ads = [ad for path in arguments.ads for ad in ImageFinder().expand(path)]
    arguments.extra = "tensorrt-check" if arguments.check else "tensorrt"
    if arguments.check:
        for line in check_compilation(bundle, ads):
            print(line, flush=True)
    else:
        print(f"the engines of {bundle.id} are in {cached_engines(bundle, arguments.precision, ads)}")
