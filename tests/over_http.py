"""Calling the HTTP port, as tests do."""

import contextlib
import dataclasses

import requests

from adsight.settings import Settings
from adsight_client.web.api import http_port


class Caller(requests.Session):
    def __init__(self, url):
        super().__init__()
        self.url, self.trust_env = url, False

    def request(self, method, path, **options):
        return super().request(method, self.url + path, timeout=120, **options)


@contextlib.contextmanager
def http_for(server, **listening):
    """Opens an HTTP port on a running server's gate, which spares starting another Triton."""
    listener = dataclasses.replace(server.listener, port=0, metrics_port=0, http_port=0, **listening).checked()
    port = http_port(server.gate, listener, Settings())
    server.gate.run([port.listen()])
    try:
        with Caller(listener.http_url) as caller:
            caller.port, caller.address = port, (listener.host, listener.http_port)
            yield caller
    finally:
        server.gate.run([port.stop(0)])
        server.gate.run([port.wait_for_handlers()])


def images(*paths):
    return [("image", (path.name, path.read_bytes())) for path in paths]


def refusal(response):
    error = response.json()["error"]
    return f"{response.status_code} {error['code']}: {error['message']}"
