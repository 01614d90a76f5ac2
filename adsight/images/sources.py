"""Finds the images in folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from adsight.images.decoding import looks_like_image

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic", ".heif", ".gif", ".bmp", ".tif", ".tiff"}


class ImageFinder:
    def __init__(self, excluded_folder: Path | None = None) -> None:
        self._excluded = excluded_folder and os.path.realpath(excluded_folder)
        self.strays = 0
        """Entries that were passed over: hidden ones, links to folders, and files that are no images."""

    def expand(self, path: str) -> Iterator[str]:
        """A folder's images by name, subfolders included. Any other path stands for itself, whatever it holds."""
        try:
            names = sorted(os.listdir(path))
        except (OSError, ValueError):  # Reading it as a file reports why.
            yield path
            return
        for name in names:
            entry = os.path.join(path, name)
            if name.startswith("."):
                self.strays += 1
            elif os.path.isdir(entry) and not os.path.islink(entry):
                if os.path.realpath(entry) != self._excluded:
                    yield from self.expand(entry)
            elif _is_image(Path(entry)):
                yield entry
            else:
                self.strays += 1


def _is_image(path: Path) -> bool:
    """A damaged ad still has its suffix and must get its error; a download may have none."""
    if path.exists() and not path.is_file():
        return False
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            return looks_like_image(file.read(32))
    except OSError:
        return False
