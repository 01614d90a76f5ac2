"""Keeps web pages of other sites away. A browser lets any page post to loopback, and any name may resolve to it."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import hdrs, web

from adsight.triton.listener import Listener


def objection(request: web.Request, listener: Listener) -> str | None:
    host = request.headers.get(hdrs.HOST, "").lower()
    if listener.http_names or _is_loopback(listener.host):
        name = _name_in(host)
        if not (_is_loopback(name) or name in map(_name_in, listener.http_names)):
            return f"this server does not answer to {name[:80]!r}; call it localhost, or give the name to --http-name"
    # The scheme may differ, behind a proxy that ends TLS.
    if (origin := request.headers.get(hdrs.ORIGIN)) is not None and origin.lower().partition("://")[2] != host:
        return f"a page of {origin[:80]!r} may not call this server"
    return None


def _name_in(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""


def _is_loopback(name: str) -> bool:
    with suppress(ValueError):
        return ip_address(name).is_loopback
    return name == "localhost"
