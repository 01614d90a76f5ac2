"""Where and how a server listens."""

import socket
import ssl
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from adsight.errors import AdsightError

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Listener:
    host: str = LOOPBACK
    port: int = 8001
    """For gRPC. Either port may be 0, which takes any free one."""
    metrics_port: int = 0
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    """If given, callers must show a certificate that it signed."""

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def metrics_url(self) -> str:
        return f"http://{self.host}:{self.metrics_port}/metrics"

    def checked(self) -> Self:
        """Returns the listener with its ports chosen, or says why it cannot be used."""
        self.tls_context()
        with self._bind(self.port, "--port") as grpc, self._bind(self.metrics_port, "--metrics-port") as metrics:
            (host, port), (_, metrics_port) = grpc.getsockname(), metrics.getsockname()
            return replace(self, host=host, port=port, metrics_port=metrics_port)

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

    def tls_context(self) -> ssl.SSLContext | None:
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
        context.set_alpn_protocols(["h2"])
        return context
