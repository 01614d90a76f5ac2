"""`adsight install-triton`."""

import argparse

from adsight.runtimes import require_runtime
from adsight.settings import RUNTIMES, Settings


def define(parser: argparse.ArgumentParser) -> None:
    parser.description = "Triton runs only on Python 3.12. This makes it an environment inside the present one."
    parser.add_argument("--python", metavar="PATH", help="a Python 3.12 (default: one that is here, or a download)")
    parser.add_argument("--runtime", choices=RUNTIMES, default=Settings.runtime, help="the torch ones add PyTorch")
    parser.set_defaults(run=install, extra="serve")


def install(arguments: argparse.Namespace) -> None:
    from adsight.triton import environment, installation  # These need an extra.

    require_runtime(settings := Settings(runtime=arguments.runtime))
    environment.install(settings, arguments.python or environment.VERSION)
    installation.find_installation(settings)
    print(f"Triton is in {environment.FOLDER}")
