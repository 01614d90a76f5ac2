"""The error codes as HTTP answers."""

from http import HTTPStatus

from aiohttp import web

from adsight.errors import ErrorCode, ScoringError
from adsight.results import Failure

STATUSES = {
    ErrorCode.INVALID_REQUEST: HTTPStatus.BAD_REQUEST,
    ErrorCode.IMAGE_TOO_LARGE: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    ErrorCode.UNREADABLE_IMAGE: HTTPStatus.UNPROCESSABLE_ENTITY,
    ErrorCode.INTERNAL: HTTPStatus.INTERNAL_SERVER_ERROR,
    ErrorCode.UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
}


def invalid(message: str) -> ScoringError:
    return ScoringError(ErrorCode.INVALID_REQUEST, message)


def unavailable(message: str) -> ScoringError:
    return ScoringError(ErrorCode.UNAVAILABLE, message)


def error_response(error: ScoringError | Failure, status: int | None = None) -> web.Response:
    """An ad's failure is the record that the command prints for it."""
    record = (error if isinstance(error, Failure) else Failure(None, None, error.code, error.message)).to_dict()
    headers = {"Retry-After": "1"} if error.code == ErrorCode.UNAVAILABLE else {}
    return web.json_response(record, status=status or STATUSES[error.code], headers=headers)
