"""Writes a folder whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from adsight.errors import AdsightError
from adsight.system.files import atomic_write


def check_free(out: Path) -> None:
    if out.exists() and any(out.iterdir()):
        raise AdsightError(f"{out} is not empty; remove it, or name a new folder with --out")


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A folder that becomes `out` if the block succeeds. It never replaces anything."""
    check_free(out)
    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(out) as folder:
        folder.mkdir()
        yield folder
