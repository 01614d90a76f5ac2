"""Where and how a server listens."""

import socket
import ssl
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from adsight.errors import AdsightError

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Listener:
    host: str = LOOPBACK
    port: int = 8001
    """For gRPC. Any port may be 0, which takes any free one."""
    metrics_port: int = 0
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    """If given, callers must show a certificate that it signed."""
    http_port: int | None = None
    http_names: tuple[str, ...] = ()
    """The names, besides loopback's, by which HTTP callers may reach the server."""

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def metrics_url(self) -> str:
        return f"http://{self.host}:{self.metrics_port}/metrics"

    @property
    def http_url(self) -> str:
        return f"http{'s' if self.tls_cert else ''}://{self.host}:{self.http_port}"

    def checked(self) -> Self:
        """Returns the listener with its ports chosen, or says why it cannot be used."""
        self.tls_context("h2")
        ports = {name: port for name in ("port", "metrics_port", "http_port") if (port := vars(self)[name]) is not None}
        with ExitStack() as sockets:
            for name, port in ports.items():
                host, ports[name] = sockets.enter_context(self._bind(port, f"--{name.replace('_', '-')}")).getsockname()
        return replace(self, host=host, **ports)

    def _bind(self, port: int, option: str) -> socket.socket:
        if not self.host:
            raise AdsightError("--host is empty; 0.0.0.0 listens on every interface")
        try:
            return socket.create_server((self.host, port))
        except (OSError, OverflowError) as error:
            reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
            raise AdsightError(
                f"cannot listen on port {port} of {self.host}: {reason}; check --host and {option}"
            ) from error

    def tls_context(self, protocol: str) -> ssl.SSLContext | None:
        if not (self.tls_cert or self.tls_key or self.tls_client_ca):
            return None
        if not (self.tls_cert and self.tls_key):
            raise AdsightError("TLS needs both --tls-cert and --tls-key")
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
            if self.tls_client_ca:
                context.load_verify_locations(self.tls_client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
        except OSError as error:
            raise AdsightError(
                f"cannot load the TLS files, which must be PEM with an unencrypted key: {error}"
            ) from error
        context.set_alpn_protocols([protocol])
        return context
