"""Buckets and the web, through fsspec."""

import functools
import io
import logging
import os
import re
import threading
import time
from collections.abc import Iterator
from http import HTTPStatus
from typing import IO, Any
from urllib.parse import quote

from adsight.errors import AdsightError
from adsight.sources.limits import MAX_FILE_BYTES, check_file_size
from adsight.sources.locations import is_on_web, protocol_of, public_name

SILENCE_S = 30
DOWNLOAD_S = 300
RETRY_PAUSES_S = (0.25, 1.0)
BLOCK_BYTES = 8 * 2**20
_EXTRAS = {"s3": "s3", "gs": "gcs"}
_LOCK = threading.Lock()


def download(url: str) -> bytes:
    """One request, and never much more than a file may weigh. The buckets' libraries try again by themselves."""
    if not is_on_web(url):
        try:
            encoded: bytes = filesystem(url).cat_file(_as_sent(url), start=0, end=MAX_FILE_BYTES + 1)
        except Exception as error:
            if "not satisfiable" not in str(error):  # An empty object has no range.
                raise
            return b""
        check_file_size(len(encoded))
        return encoded
    for pause_s in RETRY_PAUSES_S:
        try:
            return _download_from_web(url)
        except Exception as error:
            if not _may_pass(error):
                raise
        time.sleep(pause_s)
    return _download_from_web(url)


def open_stream(url: str) -> IO[bytes]:
    """To be read once, from start to end. A web server need not serve ranges for it."""
    return filesystem(url).open(_as_sent(url), block_size=0) if is_on_web(url) else open_ahead(url)


def open_ahead(url: str) -> IO[bytes]:
    """Seekable. The next block is fetched while this one is read."""
    options = {"block_size": BLOCK_BYTES, "cache_type": "background", "cache_options": {"maxblocks": 3}}
    return filesystem(url).open(_as_sent(url), **options)


def open_scattered(url: str) -> IO[bytes]:
    """For reads that jump about."""
    return filesystem(url).open(_as_sent(url), block_size=2**18, cache_type="readahead")


def list_prefix(prefix: str) -> Iterator[tuple[str, int]]:
    """Each object's key past `prefix`, and its size, by name. It goes page by page; fsspec's `find` holds them all."""
    _, _, bucket, start = prefix.split("/", 3)
    pages = _s3_pages if protocol_of(prefix) == "s3" else _gcs_pages
    for page in pages(filesystem(prefix), bucket, start):
        yield from ((key.removeprefix(start), size) for key, size in page)


def filesystem(url: str) -> Any:
    with _LOCK:  # fsspec would make one for each thread, and a bucket's takes a while.
        return _filesystem("http" if is_on_web(url) else protocol_of(url), os.getpid())


def reason(error: BaseException) -> str:
    """Why a file could not be read, in words that hold no secret."""
    cause = error.__cause__ if hasattr(error.__cause__, "status") else error
    if status := getattr(cause, "status", None):
        return f"the server answered {status}"
    if isinstance(error, TimeoutError):
        return "the server took too long"
    if isinstance(error, FileNotFoundError):
        # fsspec says this of a web server that it cannot reach, too.
        return reason(error.__cause__) if _is_aiohttps(error.__cause__) and error.__cause__ else os.strerror(2)
    return _without_secrets(getattr(error, "strerror", None) or str(error) or type(error).__name__)


@functools.cache
def _filesystem(protocol: str, _process: int) -> Any:
    import fsspec

    if protocol == "http":
        import aiohttp

        logging.getLogger("fsspec.http").disabled = True  # All that it logs is URLs, signatures and all.
        timeout = aiohttp.ClientTimeout(sock_connect=SILENCE_S, sock_read=SILENCE_S)
        # Unless it is told that a URL is encoded, aiohttp spells it anew, which breaks a signature.
        return fsspec.filesystem("http", encoded=True, client_kwargs={"timeout": timeout, "trust_env": True})
    try:
        bucket = fsspec.filesystem(protocol, use_listings_cache=False, skip_instance_cache=True)
    except ImportError:
        raise AdsightError(
            f'{protocol}:// needs `pip install ".[{_EXTRAS[protocol]}]"` in a clone of adsight'
        ) from None
    if protocol == "s3":
        bucket.connect()
    return bucket


class _BoundedBuffer(io.BytesIO):
    def write(self, chunk: Any) -> int:
        check_file_size(self.tell() + len(chunk))
        return super().write(chunk)


def _download_from_web(url: str) -> bytes:
    from fsspec.callbacks import Callback

    stated = Callback(hooks={"limit": lambda size, _: check_file_size(size or 0)})
    filesystem(url).get_file(_as_sent(url), buffer := _BoundedBuffer(), callback=stated, timeout=DOWNLOAD_S)
    return buffer.getvalue()


def _may_pass(error: Exception) -> bool:
    """A busy server or a dropped connection. Not a timeout, which has cost enough."""
    import aiohttp

    if isinstance(error, aiohttp.ClientResponseError):
        return error.status == HTTPStatus.TOO_MANY_REQUESTS or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR
    is_dropped = isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError)
    return is_dropped and not isinstance(error, TimeoutError | aiohttp.ClientSSLError)


def _is_aiohttps(error: BaseException | None) -> bool:
    return type(error).__module__.startswith("aiohttp")


def _as_sent(url: str) -> str:
    """A web address may be typed with spaces and accents. What is escaped already stays as it was signed."""
    protocol, _, rest = url.partition("://")
    if is_on_web(url):
        rest = quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", rest), "%/?#[]@!$&'()*+,;=:", errors="surrogateescape")
    return f"{protocol.lower()}://{rest}"


def _without_secrets(text: str) -> str:
    return re.sub(r"https?://\S+", lambda url: public_name(url[0]), text)


def _s3_pages(s3: Any, bucket: str, start: str) -> Iterator[list[tuple[str, int]]]:
    onward: dict[str, str] = {}
    while True:
        page = s3.call_s3("list_objects_v2", Bucket=bucket, Prefix=start, **onward)
        yield [(each["Key"], each["Size"]) for each in page.get("Contents", ())]
        if not page.get("IsTruncated"):
            return
        onward = {"ContinuationToken": page["NextContinuationToken"]}


def _gcs_pages(gcs: Any, bucket: str, start: str) -> Iterator[list[tuple[str, int]]]:
    token = None
    while True:
        page = gcs.call("GET", "b/{}/o", bucket, prefix=start, pageToken=token, json_out=True)
        yield [(each["name"], int(each["size"])) for each in page.get("items", ())]
        if not (token := page.get("nextPageToken")):
            return
