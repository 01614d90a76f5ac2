"""Calls an adsight server over gRPC, and holds the `adsight` command."""

from adsight_client.aio import AsyncClient
from adsight_client.client import Client
from adsight_client.tls import Tls

__all__ = ["AsyncClient", "Client", "Tls"]
