"""A folder through which the gate tells the steps what must not go through Triton.

Triton copies a tensor five times, into shared memory that it never gives back, so a large file waits here instead.
And since a cancellation can crash Triton, a mark here says that a request's caller has left.
"""

import os
from pathlib import Path
from typing import Any, Self

SPOOL_VARIABLE = "ADSIGHT_SPOOL"
TICKET = "adsight_ticket"
"""The request parameter that holds the gate's number for it."""


class Ticket:
    """One request's files in the spool."""

    def __init__(self, folder: Path | str, number: int) -> None:
        self.number = number
        self._stem = f"{folder}/{number}"
        self._written: list[Path] = []

    @classmethod
    def of_request(cls, parameters: dict[str, Any]) -> Self | None:
        """For a step. Without a gate there is no spool, whatever a caller's parameters say."""
        folder = os.environ.get(SPOOL_VARIABLE)
        number = parameters.get(TICKET) if folder else None
        return cls(folder, int(number)) if folder and number else None

    def put_images(self, images: list[bytes]) -> None:
        """In one file, since making one costs as much as writing an ad."""
        self._write("images", [part for image in images for part in (len(image).to_bytes(4), image)])

    def images(self, count: int) -> list[bytes] | None:
        """None if none were put."""
        try:
            with open(f"{self._stem}.images", "rb") as file:
                return [file.read(int.from_bytes(file.read(4))) for _ in range(count)]
        except FileNotFoundError:
            return None

    def abandon(self) -> None:
        self._write("abandoned", [])

    def is_abandoned(self) -> bool:
        return os.access(f"{self._stem}.abandoned", os.F_OK)

    def discard(self) -> None:
        for path in self._written:
            path.unlink(missing_ok=True)

    def _write(self, suffix: str, contents: list[bytes]) -> None:
        self._written.append(path := Path(f"{self._stem}.{suffix}"))
        with path.open("wb") as file:
            file.writelines(contents)
