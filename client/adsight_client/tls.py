"""What a client needs to reach a server over TLS."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Tls:
    """PEM files. Without `ca`, gRPC's own list of authorities is trusted."""

    ca: str | os.PathLike[str] | None = None
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None
