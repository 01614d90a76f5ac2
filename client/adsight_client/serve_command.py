"""`adsight serve`."""

import argparse
import signal
import sys
from pathlib import Path

from adsight.settings import Settings
from adsight.system.command_line import add_settings_options, chosen_settings
from adsight.triton.listener import Listener


def define(parser: argparse.ArgumentParser) -> None:
    parser.description = "Serves the ensemble until Ctrl-C or SIGTERM. Exits 1 if one of its processes dies or hangs."
    parser.add_argument(
        "--port", type=int, default=Listener.port, help="for gRPC; 0 takes a free one (default: %(default)s)"
    )
    parser.add_argument(
        "--metrics-port", type=int, default=0, metavar="PORT", help="for Prometheus (default: a free one)"
    )
    parser.add_argument("--host", default=Listener.host, help="the IPv4 address to listen on (default: %(default)s)")
    parser.add_argument(
        "--decode-memory",
        type=int,
        metavar="MB",
        help="for large pictures (default: 400 a core, at least 800)",
    )
    add_settings_options(parser)
    tls = parser.add_argument_group("TLS, as PEM files")
    tls.add_argument("--tls-cert", type=Path, metavar="FILE", help="the server's certificate")
    tls.add_argument("--tls-key", type=Path, metavar="FILE", help="its key")
    tls.add_argument(
        "--tls-client-ca", type=Path, metavar="FILE", help="admit only callers whose certificate this signed"
    )
    parser.set_defaults(run=serve)


def serve(arguments: argparse.Namespace) -> int:
    from adsight.triton.server import Server  # Needs the `serve` extra.

    tls_files = (arguments.tls_cert, arguments.tls_key, arguments.tls_client_ca)
    listener = Listener(arguments.host, arguments.port, arguments.metrics_port, *tls_files)
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.default_int_handler)
    try:
        with Server(Settings(**chosen_settings(arguments)), listener, arguments.decode_memory) as server:
            print(
                f"adsight is ready: {server.model_id} on {server.address}, metrics at {server.listener.metrics_url}",
                flush=True,
            )
            print(f"adsight: error: {server.wait_for_a_fault()}; stopping", file=sys.stderr)
            return 1
    except KeyboardInterrupt:
        return 0
