"""Errors whose message is meant for the user."""

from enum import StrEnum
from typing import Self


class AdsightError(Exception):
    """Something that the user can put right: a missing bundle, a taken port, an absent server."""


class WriteError(AdsightError, OSError):
    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"


class ErrorCode(StrEnum):
    """Why one ad got no score."""

    UNREADABLE_FILE = "unreadable_file"
    UNREADABLE_IMAGE = "unreadable_image"
    IMAGE_TOO_LARGE = "image_too_large"
    INVALID_REQUEST = "invalid_request"
    UNAVAILABLE = "unavailable"
    DEADLINE_EXCEEDED = "deadline_exceeded"
    INTERNAL = "internal"


class ScoringError(AdsightError):
    """One ad could not be scored. Its text, `code: message`, is also what a gRPC caller reads."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    @classmethod
    def parsed(cls, text: str) -> Self:
        code, _, message = text.partition(": ")
        return cls(ErrorCode(code), message)

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"
