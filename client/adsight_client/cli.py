"""The `adsight` command."""

import argparse
from collections.abc import Sequence

from adsight.system.command_line import run_command
from adsight_client import install_command, rank_command, report_command, score_command, serve_command


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="adsight", description="Scores advertisement images.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    score_command.define(commands.add_parser("score", help="score files and folders, here or on a server"))
    rank_command.define(commands.add_parser("rank", help="stop broken and off-brief variants, and order the rest"))
    report_command.define(commands.add_parser("report", help="write one HTML file that shows and explains the scores"))
    serve_command.define(commands.add_parser("serve", help="serve the Triton ensemble over gRPC and HTTP"))
    install_command.define(commands.add_parser("install-triton", help="install the server that `serve` runs"))
    return run_command(parser, argv)
