"""`adsight serve`."""

import argparse
import functools
import signal
import sys
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from adsight.errors import AdsightError
from adsight.settings import Settings
from adsight.system import malloc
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
    parser.add_argument(
        "--repository",
        type=Path,
        metavar="DIR",
        help="serve what `adsight-export repository --gpu` wrote, on the tritonserver in PATH",
    )
    http = parser.add_argument_group("HTTP")
    http.add_argument("--http-port", type=int, metavar="PORT", help="also serve the HTTP API, and a page for ads at /")
    http.add_argument(
        "--http-name",
        action="append",
        default=[],
        metavar="NAME",
        help="answer only to loopback's names and each of these (default: off loopback, to any)",
    )
    http.add_argument("--triton", metavar="HOST:PORT", help="serve only HTTP, for the ensemble in a running Triton")
    add_settings_options(parser)
    tls = parser.add_argument_group("TLS, as PEM files")
    tls.add_argument("--tls-cert", type=Path, metavar="FILE", help="the server's certificate")
    tls.add_argument("--tls-key", type=Path, metavar="FILE", help="its key")
    tls.add_argument(
        "--tls-client-ca", type=Path, metavar="FILE", help="admit only callers whose certificate this signed"
    )
    parser.set_defaults(run=serve)


def serve(arguments: argparse.Namespace) -> int:
    if arguments.http_port is None and (arguments.http_name or arguments.triton):
        raise AdsightError("--http-name and --triton need --http-port")
    if arguments.triton and arguments.repository:
        raise AdsightError("give --triton or --repository, not both")
    if (arguments.triton or arguments.repository) and (
        unused := chosen_settings(arguments).keys() - {"threads", "placements"}
    ):
        option = "--triton" if arguments.triton else "--repository"
        raise AdsightError(f"--{min(unused)} has no effect with {option}; give it to `adsight-export repository`")
    tls_files = (arguments.tls_cert, arguments.tls_key, arguments.tls_client_ca)
    http = (arguments.http_port, tuple(arguments.http_name))
    listener = Listener(arguments.host, arguments.port, arguments.metrics_port, *tls_files, *http)
    malloc.return_large_blocks()  # Reports and logos are decoded here. It also keeps requests' buffers for reuse.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.default_int_handler)
    try:
        return (_serve_http_alone if arguments.triton else _serve_the_ensemble)(arguments, listener)
    except KeyboardInterrupt:
        return 0


def _serve_the_ensemble(arguments: argparse.Namespace, listener: Listener) -> int:
    from adsight.triton.gpu import GpuServer  # These need an extra.
    from adsight.triton.server import Server

    if listener.http_port is not None:
        from adsight_client.web.api import http_port  # Before the models load, in case its extra is missing.

    settings = Settings(**chosen_settings(arguments))
    start = functools.partial(GpuServer, arguments.repository) if arguments.repository else Server
    with start(settings, listener, arguments.decode_memory) as server:
        places = [f"{server.model_id} on {server.address}", f"metrics at {server.listener.metrics_url}"]
        if listener.http_port is not None:
            server.gate.open(http_port(server.gate, server.listener, settings))
            places.append(f"HTTP at {server.listener.http_url}")
        print(f"adsight is ready: {', '.join(places)}", flush=True)
        print(f"adsight: error: {server.wait_for_a_fault()}; stopping", file=sys.stderr)
        return 1


def _serve_http_alone(arguments: argparse.Namespace, listener: Listener) -> int:
    from adsight.triton.admission import Admission
    from adsight.triton.gate import Gate
    from adsight_client.web.api import http_port

    settings, listener = Settings(**chosen_settings(arguments)), replace(listener, port=0, metrics_port=0).checked()
    with closing(Gate(arguments.triton, None, Admission(settings.thread_count, arguments.decode_memory))) as gate:
        gate.open(http_port(gate, listener, settings))
        print(f"adsight is ready: Triton on {arguments.triton}, HTTP at {listener.http_url}", flush=True)
        threading.Event().wait()
    return 0
