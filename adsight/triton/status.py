"""An error as a gRPC status, and as the error code that it stands for."""

import re

from grpc import StatusCode

from adsight.ensemble import ENSEMBLE_NAME
from adsight.errors import ErrorCode, ScoringError

_STEP_ERROR = re.compile(rf"in ensemble '{ENSEMBLE_NAME}', ({'|'.join(ErrorCode)}): (.*)", re.DOTALL)
_CODES = {
    StatusCode.UNAVAILABLE: ErrorCode.UNAVAILABLE,
    StatusCode.CANCELLED: ErrorCode.UNAVAILABLE,  # What a stopping server tells calls that it has not begun.
    StatusCode.DEADLINE_EXCEEDED: ErrorCode.DEADLINE_EXCEEDED,
    StatusCode.INVALID_ARGUMENT: ErrorCode.INVALID_REQUEST,
}


class StatusError(Exception):
    """Ends a call with this status."""

    def __init__(self, code: StatusCode, details: str) -> None:
        super().__init__(details)
        self.code, self.details = code, details

    def coded(self, prefix: str = "") -> ScoringError:
        """`prefix` goes before any message but a step's own."""
        if from_step := _STEP_ERROR.match(self.details):
            return ScoringError(ErrorCode(from_step[1]), from_step[2])
        return ScoringError(_CODES.get(self.code, ErrorCode.INTERNAL), prefix + self.details)


def refusal(code: ErrorCode, reason: str) -> StatusError:
    """Worded as Triton words a step's."""
    return StatusError(StatusCode.INVALID_ARGUMENT, f"in ensemble '{ENSEMBLE_NAME}', {code}: {reason}")
