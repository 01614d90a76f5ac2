"""Turns the paths of `adsight score` into ads: files, folders, URLs, prefixes, shards, standard input and manifests."""

import posixpath
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from adsight.ads import Ad
from adsight.errors import AdsightError
from adsight.images.decoding import looks_like_image
from adsight.images.sources import IMAGE_SUFFIXES, ImageFinder
from adsight.sources import remote, shards
from adsight.sources.locations import (
    base_name,
    is_in_bucket,
    is_path,
    member_location,
    protocol_of,
    public_name,
    shard_kind,
    split_member,
)
from adsight.sources.reading import Fetched
from adsight.system.command_line import terminal_lines
from adsight_client.manifests import Manifests

STANDARD_INPUT = "-"


def list_ads(paths: Sequence[str], finder: ImageFinder, manifests: Manifests) -> Iterator[Ad]:
    """A shard stands as one ad here, until `unpacked`."""
    for path in paths:
        if path == STANDARD_INPUT:
            lines = (line.decode("utf-8-sig", "surrogateescape").rstrip("\r\n") for line in sys.stdin.buffer)
            yield from (Ad(file) for line in lines if line.strip() for file in _expand(line, finder))
        elif base_name(path).lower().endswith(".jsonl"):
            for ad in manifests.ads(path):
                if (named := str(ad.image)).endswith("/"):
                    yield from (replace(ad, image=file) for file in _expand(named, finder))
                else:
                    yield ad
        else:
            yield from map(Ad, _expand(path, finder))


def count_ads(paths: Sequence[str], finder: ImageFinder, manifests: Manifests) -> int | None:
    """Finds a faulty manifest or an empty folder before any scoring. Pipes and shards are read once, and give None."""
    rereadable = [path for path in paths if path != STANDARD_INPUT and (protocol_of(path) or not Path(path).is_fifo())]
    count, is_exact = 0, len(rereadable) == len(paths)
    for ad in list_ads(rereadable, finder, manifests):
        count += not is_shard(ad) or bool(count) or any(unpacked([ad], finder))
        is_exact &= not is_shard(ad)
    if not count and len(rereadable) == len(paths):
        raise AdsightError(with_left_out(f"no images in {', '.join(map(public_name, paths))}", finder))
    return count if is_exact else None


def is_shard(ad: Ad) -> bool:
    return isinstance(ad.image, str) and bool(shard_kind(ad.image))


def unpacked(ads: Iterable[Ad], finder: ImageFinder) -> Iterator[Ad]:
    """A shard's images in its place, as they are stored. What a manifest says of a shard holds for each."""
    for ad in ads:
        if is_shard(ad):
            yield from (replace(ad, image=image) for image in _shard_images(str(ad.image), finder))
        else:
            yield ad


def with_left_out(summary: str, finder: ImageFinder) -> str:
    return terminal_lines(f"{summary}; {left_out}" if (left_out := finder.left_out()) else summary).rstrip("\n")


def _expand(path: str, finder: ImageFinder) -> Iterator[str]:
    if is_path(path):
        yield from finder.expand(path)
    elif not is_in_bucket(path) or _suffix(path) in IMAGE_SUFFIXES or shard_kind(path) or split_member(path):
        yield path
    else:
        yield from _prefix_images(path, finder)


def _prefix_images(path: str, finder: ImageFinder) -> Iterator[str]:
    """Its images and shards. Without a closing slash, a path that has nothing under it is an object."""
    prefix, is_prefix = path.removesuffix("/") + "/", path.endswith("/") or path.count("/") == 2
    try:
        for key, size in remote.list_prefix(prefix):
            is_prefix = True
            if not key or key.endswith("/"):  # A console's marker for a folder.
                continue
            # To look into each object would cost a request, so one with no suffix is taken for a download.
            is_wanted = _suffix(key) in IMAGE_SUFFIXES or shard_kind(key) or (size and not _suffix(key))
            if is_wanted and not _is_hidden(key):
                yield prefix + key
            else:
                finder.pass_over(prefix + key, _is_hidden(key))
    except Exception as error:
        if is_prefix or isinstance(error, AdsightError):
            raise AdsightError(f"cannot list {prefix}: {remote.reason(error)}") from None
    if not is_prefix:
        yield path


def _shard_images(shard: str, finder: ImageFinder) -> Iterator[Fetched]:
    """A shard that cannot be read to its end fails as an ad does, after those that it gave."""
    try:
        for name, read in shards.members(shard):
            location = member_location(shard, name)
            member = Fetched.now(location, read) if read and not _is_hidden(name) else None
            if member and (_suffix(name) in IMAGE_SUFFIXES or _holds_image(member)):
                yield member
            else:
                finder.pass_over(public_name(location), _is_hidden(name))
    except Exception as error:
        yield Fetched.failed(shard, error)


def _holds_image(member: Fetched) -> bool:
    return not member.content.exception() and looks_like_image(member.content.result()[:32])


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") and part != ".." for part in name.split("/"))
