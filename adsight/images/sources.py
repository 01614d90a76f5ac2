"""Finds the images in folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from adsight.images.decoding import looks_like_image

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic", ".heif", ".gif", ".bmp", ".tif", ".tiff"}
NAMES_KEPT = 100


class ImageFinder:
    def __init__(self, excluded_folder: Path | None = None) -> None:
        self._excluded = excluded_folder and os.path.realpath(excluded_folder)
        self._stray_count = 0
        self._stray_names: dict[bool, list[str]] = {False: [], True: []}  # By whether they are hidden.

    def left_out(self, most_names: int = 5) -> str:
        """Counts and names what was passed over: hidden entries, links to folders, and files that are no images."""
        if not self._stray_count:
            return ""
        names = [*self._stray_names[False], *self._stray_names[True]][:most_names]
        rest = f" and {self._stray_count - len(names)} more" if self._stray_count > len(names) else ""
        return f"{self._stray_count} left out as hidden or not images: {', '.join(names)}{rest}"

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
                self.pass_over(entry, is_hidden=True)
            elif os.path.isdir(entry) and not os.path.islink(entry):
                if os.path.realpath(entry) != self._excluded:
                    yield from self.expand(entry)
            elif _is_image(Path(entry)):
                yield entry
            else:
                self.pass_over(entry, is_hidden=False)

    def add(self, other: "ImageFinder") -> None:
        """Takes on what another has left out."""
        self._stray_count += other._stray_count
        for is_hidden, names in self._stray_names.items():
            names += other._stray_names[is_hidden][: NAMES_KEPT - len(names)]

    def pass_over(self, entry: str, is_hidden: bool) -> None:
        self._stray_count += 1
        if len(names := self._stray_names[is_hidden]) < NAMES_KEPT:
            names.append(entry)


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
