"""The Prometheus page of `adsight serve`: Triton's own, plus the refusals and the waiting that Triton never sees."""

import threading
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from adsight.triton.gate import Gate
from adsight.triton.listener import LOOPBACK, Listener

_REFUSALS = """\
# HELP adsight_overload_refusals_total Requests answered with UNAVAILABLE because the server was full
# TYPE adsight_overload_refusals_total counter
adsight_overload_refusals_total {}
"""
# The gate's queue is listed as a step's would be, so that a sum over the steps is an ad's whole wait.
_QUEUE_TYPE = "# TYPE nv_inference_queue_duration_us counter\n"
_GATE_QUEUE = 'nv_inference_queue_duration_us{{model="gate",version="1"}} {:.0f}\n'


class MetricsPage:
    def __init__(self, listener: Listener, triton_port: int, gate: Gate) -> None:
        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                with closing(HTTPConnection(LOOPBACK, triton_port, timeout=self.timeout)) as triton:
                    triton.request("GET", "/metrics")
                    page = triton.getresponse().read().decode() + _REFUSALS.format(gate.overload_refusals)
                page = page.replace(_QUEUE_TYPE, _QUEUE_TYPE + _GATE_QUEUE.format(1e6 * gate.queued_s))
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
                self.end_headers()
                self.wfile.write(page.encode())

            def log_message(self, *_: object) -> None:
                """A line for every scrape would bury the server's warnings."""

        self._server = ThreadingHTTPServer((listener.host, listener.metrics_port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
