"""Writes a folder whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from adsight.errors import AdsightError


def check_free(out: Path) -> None:
    if out.exists() and any(out.iterdir()):
        raise AdsightError(f"{out} is not empty; remove it, or name a new folder with --out")


@contextmanager
def staged(out: Path, keep_rival: bool = False) -> Iterator[Path]:
    """A folder that becomes `out` if the block succeeds. It never replaces anything.

    With `keep_rival`, it is no fault if another process has made `out` in the meantime.
    """
    check_free(out)
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export-") as parent:
        (folder := Path(parent) / "bundle").mkdir()
        yield folder
        if not (keep_rival and out.exists()):
            folder.replace(out)
