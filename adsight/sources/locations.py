"""A location is a path, a URL, or a shard's member: `SHARD::NAME`."""

import hashlib
import os
import posixpath
import re
from urllib.parse import quote, unquote, urljoin

_URL = re.compile(r"(https?|s3|gs)://", re.IGNORECASE)
_WEB_URL = re.compile(r"(https?://)(?:[^/?#]*@)?([^?#]*)\??([^#]*)", re.IGNORECASE)
_IN_SHARD = "::"
_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# How S3, CloudFront, Google Cloud and Azure sign a URL. These change each time, and say nothing of which ad it is.
_SIGNATURE = re.compile(r"(x-amz-|x-goog-)?signature=|sig=", re.IGNORECASE)
_SIGNING = re.compile(
    r"(x-amz-[^=]+|x-goog-[^=]+|signature|expires|policy|awsaccesskeyid|googleaccessid|key-pair-id|keyname"
    r"|sig|s[eiprstv]|sip|spr|srt|sk(oid|tid|[estv]))=",
    re.IGNORECASE,
)


def protocol_of(location: str) -> str | None:
    return found[1].lower() if (found := _URL.match(location)) else None


def is_on_web(location: str) -> bool:
    return protocol_of(location) in ("http", "https")


def is_in_bucket(location: str) -> bool:
    return protocol_of(location) in ("s3", "gs")


def is_path(location: str) -> bool:
    return not (_URL.match(location) or split_member(location))


def shard_kind(location: str) -> str | None:
    """`zip` or `tar`, by its suffix. A shard inside a shard is not opened."""
    return None if split_member(location) else _kind(location)


def member_location(shard: str, name: str) -> str:
    return f"{shard}{_IN_SHARD}{name}"


def split_member(location: str) -> tuple[str, str] | None:
    """The shard's location, and the member's name."""
    for found in re.finditer(_IN_SHARD, location):
        if _kind(shard := location[: found.start()]):
            return shard, location[found.end() :]
    return None


def base_name(location: str) -> str:
    return posixpath.basename(member[1]) if (member := split_member(location)) else _last_name(location)


def public_name(location: str) -> str:
    """What results and messages call it. Any part of a query may be a secret, so only its hash tells ads apart."""
    if member := split_member(location):
        return member_location(public_name(member[0]), member[1])
    if not (url := _WEB_URL.match(location)):
        return location
    parameters = [*filter(None, url[3].split("&"))]
    if any(map(_SIGNATURE.match, parameters)):
        parameters = [each for each in parameters if not _SIGNING.match(each)]
    digest = hashlib.sha256(ascii(parameters).encode()).hexdigest()[:16]
    return f"{url[1]}{url[2]}#{digest}" if parameters else f"{url[1]}{url[2]}"


def absolute(name: str) -> str:
    """One spelling for each place, however a path to it was typed."""
    return name if protocol_of(name) else os.path.abspath(name)


def beside(manifest: str, location: str) -> str:
    """Where a manifest's `location` lies. A manifest from elsewhere cannot name a file of this machine."""
    if member := split_member(location):
        return member_location(beside(manifest, member[0]), member[1])
    if protocol_of(location) or not location:  # An empty name must not come to mean the whole folder.
        return location
    if is_on_web(manifest):
        return urljoin(manifest, quote(location, errors="surrogateescape"))
    if is_in_bucket(manifest):
        protocol, _, bucket, key = manifest.split("/", 3)
        path = posixpath.normpath(posixpath.join("/", posixpath.dirname(key), location)).strip("/")
        return f"{protocol}//{bucket}/{path}{'/' if path and location.endswith('/') else ''}"
    return os.path.join(os.path.dirname(manifest), location)


def _last_name(location: str) -> str:
    return posixpath.basename(unquote(url[2]) if (url := _WEB_URL.match(location)) and "/" in url[2] else location)


def _kind(location: str) -> str | None:
    name = _last_name(location).lower()
    return "zip" if name.endswith(".zip") else "tar" if name.endswith(_TAR_SUFFIXES) else None
