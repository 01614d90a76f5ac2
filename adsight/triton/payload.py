"""What the gate reads from an inference request, and what it changes before Triton gets it."""

import base64
import json
import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from google.protobuf.message import DecodeError
from grpc import StatusCode
from tritonclient.grpc.service_pb2 import ModelInferRequest

from adsight.ads import MAX_FILE_BYTES
from adsight.ensemble import ENSEMBLE_NAME, EXPLAIN_OUTPUT_NAMES, GPU_BATCHES, IMAGE, Tensors
from adsight.errors import ErrorCode
from adsight.triton.footprint import decoding_bytes, logo_bytes
from adsight.triton.spool import TICKET, Ticket
from adsight.triton.status import StatusError, refusal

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
    ticket: Ticket | None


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


def prepare(received: bytearray, is_compressed: bool, ticket: Ticket | None) -> Prepared:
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
    if is_large and ticket:
        _take_out_images(request, len(images))
        _check_other_inputs(request)
        _spool(images, ticket)
    return _prepared(request, images, ticket)


def prepare_inputs(inputs: Tensors, output_names: Sequence[str], ticket: Ticket | None) -> Prepared:
    """The request for one ad. A large file is never copied into it."""
    image = inputs[IMAGE.name].item()
    request = ModelInferRequest(model_name=ENSEMBLE_NAME, outputs=[{"name": name} for name in output_names])
    for name, values in inputs.items():
        if name != IMAGE.name:
            datatype, field = ("BYTES", "bytes_contents") if values.dtype == object else ("FP32", "fp32_contents")
            request.inputs.add(name=name, datatype=datatype, shape=values.shape, contents={field: [*values.flat]})
    _check_other_inputs(request)
    inline = image
    if ticket and request.ByteSize() + len(image) > MAX_INLINE_BYTES:
        _spool([image], ticket)
        inline = b""
    request.inputs.add(name=IMAGE.name, datatype="BYTES", shape=[1, 1], contents={"bytes_contents": [inline]})
    return _prepared(request, [image], ticket)


def _prepared(request: ModelInferRequest, images: list[bytes], ticket: Ticket | None) -> Prepared:
    if ticket:
        request.parameters[TICKET].int64_param = ticket.number
    return Prepared(request.SerializeToString(), request.id, _costs(request, images), ticket)


def _costs(request: ModelInferRequest, images: list[bytes]) -> list[int]:
    """Options cost nothing unless the explain step runs, and then it reads the text unless they say otherwise."""
    if request.outputs and not any(output.name in EXPLAIN_OUTPUT_NAMES for output in request.outputs):
        return [*map(decoding_bytes, images)]
    options = _elements(request, "explain_options") + [b""] * len(images)
    return [*map(_explaining_bytes, images, options)]


def _explaining_bytes(image: bytes, encoded_options: bytes) -> int:
    try:
        options = json.loads(encoded_options or b"{}")
        logo = base64.b64decode((options.get("brief") or {}).get("logo") or "")
    except (ValueError, TypeError, AttributeError, RecursionError):  # The explain step will say what is wrong.
        return decoding_bytes(image)
    return decoding_bytes(image, reads_text=options.get("ocr") is not False) + logo_bytes(logo)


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


def _take_out_images(request: ModelInferRequest, count: int) -> None:
    """Leaves an empty element in place of each."""
    if (place := _place_of(request, IMAGE.name)) is not None:
        if place < len(request.raw_input_contents):
            request.raw_input_contents[place] = bytes(4 * count)
        else:
            request.inputs[place].contents.bytes_contents[:] = [b""] * count


def _check_other_inputs(request: ModelInferRequest) -> None:
    if request.ByteSize() > MAX_INLINE_BYTES:
        reason = f"the inputs besides a BYTES image are over the limit of {MAX_INLINE_BYTES >> 20} MB"
        raise refusal(ErrorCode.INVALID_REQUEST, reason)


def _spool(images: list[bytes], ticket: Ticket) -> None:
    try:
        for row, image in enumerate(images):
            ticket.put_image(row, image)
    except OSError as error:
        log.error("cannot keep a large file in the temporary folder (TMPDIR): %s", error)
        reason = f"the server cannot keep a large file in its temporary folder: {error.strerror}"
        raise StatusError(StatusCode.UNAVAILABLE, reason) from None
