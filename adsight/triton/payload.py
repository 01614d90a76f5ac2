"""What the gate reads from an inference request, and what it changes before Triton gets it."""

import json
import logging
import zlib
from dataclasses import dataclass

from google.protobuf.message import DecodeError
from grpc import StatusCode
from tritonclient.grpc.service_pb2 import ModelInferRequest

from adsight.ads import MAX_FILE_BYTES
from adsight.ensemble import ENSEMBLE_NAME, GPU_BATCHES, IMAGE
from adsight.errors import ErrorCode
from adsight.triton.footprint import decoding_bytes
from adsight.triton.spool import TICKET, Ticket
from adsight.triton.transport import StatusError

# Room for a file at the limit with its boxes, and for one a little over it to get its error code.
MAX_REQUEST_BYTES = MAX_FILE_BYTES + 2**20
MAX_INLINE_BYTES = 2**20
"""A longer request's images go through the spool."""
PARSING_COPIES = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    message: bytes
    id: str
    decoding_bytes: list[int]
    """For each image."""


def refusal(code: ErrorCode, reason: str) -> StatusError:
    """Worded as Triton words a step's."""
    return StatusError(StatusCode.INVALID_ARGUMENT, f"in ensemble '{ENSEMBLE_NAME}', {code}: {reason}")


def too_long() -> StatusError:
    return StatusError(StatusCode.RESOURCE_EXHAUSTED, f"the request is over the limit of {MAX_REQUEST_BYTES >> 20} MB")


def inflated(compressed: bytearray, limit: int) -> bytes | None:
    """None if it is longer than `limit`."""
    inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)  # gzip or deflate.
    try:
        message = inflater.decompress(compressed, limit + 1)
    except zlib.error:
        raise StatusError(StatusCode.UNIMPLEMENTED, "a request may be compressed with gzip or deflate") from None
    return message if len(message) <= limit else None


def prepare(received: bytearray, is_compressed: bool, ticket: Ticket) -> Prepared:
    """Empties `received`, so that a large file is not kept in memory while it waits."""
    message = inflated(received, MAX_REQUEST_BYTES) if is_compressed else received
    if message is None:
        raise too_long()
    is_large = len(message) > MAX_INLINE_BYTES
    try:
        request = ModelInferRequest.FromString(message)
    except DecodeError:
        raise refusal(ErrorCode.INVALID_REQUEST, "the message is no ModelInferRequest") from None
    del message
    received.clear()

    images = _elements(request, IMAGE.name)
    reads_text = any(map(_asks_for_ocr, _elements(request, "explain_options")))
    costs = [decoding_bytes(image, reads_text) for image in images]
    if is_large:
        _spool(request, images, ticket)
    request.parameters[TICKET].int64_param = ticket.number
    return Prepared(request.SerializeToString(), request.id, costs)


def _place_of(request: ModelInferRequest, name: str) -> int | None:
    places = (place for place, tensor in enumerate(request.inputs) if (tensor.name, tensor.datatype) == (name, "BYTES"))
    return next(places, None)


def _elements(request: ModelInferRequest, name: str) -> list[bytes]:
    """A BYTES input's, in either of the protocol's two forms."""
    if (place := _place_of(request, name)) is None:
        return []
    if place < len(request.raw_input_contents):
        raw, at, elements = request.raw_input_contents[place], 0, list[bytes]()
        while at < len(raw) and len(elements) <= GPU_BATCHES[-1]:
            start, at = at + 4, at + 4 + int.from_bytes(raw[at : at + 4], "little")
            elements.append(raw[start:at])
        is_whole = at == len(raw)
    else:
        elements, is_whole = request.inputs[place].contents.bytes_contents[: GPU_BATCHES[-1] + 1], True
    if not is_whole or len(elements) > GPU_BATCHES[-1]:
        raise refusal(ErrorCode.INVALID_REQUEST, f"{name} must hold one element for each ad, raw ones after a length")
    return elements


def _asks_for_ocr(options: bytes) -> bool:
    try:
        return len(options) <= MAX_INLINE_BYTES and bool(json.loads(options).get("ocr"))
    except (ValueError, AttributeError, RecursionError):  # The explain step will say what is wrong.
        return False


def _spool(request: ModelInferRequest, images: list[bytes], ticket: Ticket) -> None:
    """Leaves an empty element in place of each image."""
    if (place := _place_of(request, IMAGE.name)) is not None:
        if place < len(request.raw_input_contents):
            request.raw_input_contents[place] = bytes(4 * len(images))
        else:
            request.inputs[place].contents.bytes_contents[:] = [b""] * len(images)
    if request.ByteSize() > MAX_INLINE_BYTES:
        reason = f"the inputs besides a BYTES image are over the limit of {MAX_INLINE_BYTES >> 20} MB"
        raise refusal(ErrorCode.INVALID_REQUEST, reason)
    try:
        for row, image in enumerate(images):
            ticket.put_image(row, image)
    except OSError as error:
        log.error("cannot keep a large file in the temporary folder (TMPDIR): %s", error)
        reason = f"the server cannot keep a large file in its temporary folder: {error.strerror}"
        raise StatusError(StatusCode.UNAVAILABLE, reason) from None
