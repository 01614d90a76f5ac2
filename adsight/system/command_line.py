"""What the three commands share: the options that choose a model, and how they end."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from adsight.errors import AdsightError
from adsight.settings import PRECISIONS, RUNTIMES, Settings

_SETTINGS = ("model", "runtime", "precision", "threads", "placements")
_EXTRAS_BY_MODULE = {
    **dict.fromkeys(("h2", "psutil"), "serve"),
    **dict.fromkeys(("aiohttp", "multipart"), "http"),
    **dict.fromkeys(("huggingface_hub", "safetensors"), "large"),
    "pyarrow": "parquet",
    "ray": "ray",
}


def add_settings_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("--model", metavar="M", help=f"a preset or a bundle folder (default: {Settings.model})")
    group.add_argument("--runtime", choices=RUNTIMES, help=f"default: {Settings.runtime}")
    group.add_argument("--precision", choices=PRECISIONS, help="default: int8, fp16 on a GPU, fp32 on torch-cpu")
    group.add_argument("--threads", type=int, metavar="N", help="cores to use (default: all)")
    group.add_argument("--placements", metavar="FILE", help="a TOML file that adds or changes placements")


def chosen_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of `add_settings_options` that the user gave, as arguments for `Settings` or `Scorer`."""
    return {name: value for name in _SETTINGS if (value := getattr(arguments, name)) is not None}


def terminal_lines(*lines: str) -> str:
    """A file's name, or an ad's words, must not drive the terminal."""
    return "".join("".join(each if each.isprintable() else ascii(each)[1:-1] for each in line) + "\n" for line in lines)


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    """Calls the chosen subcommand's `run`, and turns what the user can put right into a message and status 2."""
    parser.add_argument("--version", action="version", version=f"adsight {version('adsight')}")
    arguments = parser.parse_args(argv)
    try:
        return arguments.run(arguments) or 0
    except BrokenPipeError:  # A reader such as `head` has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    except ModuleNotFoundError as error:
        extra = getattr(arguments, "extra", None) or _EXTRAS_BY_MODULE.get(error.name or "", "train")
        problem = f'{error.name} is not installed; run `pip install ".[{extra}]"` in a clone of adsight'
    except (AdsightError, OSError) as error:
        problem = str(error)
    print(f"{parser.prog}: error: {problem}", file=sys.stderr)
    return 2
