"""What the gate reads from an inference request, and what it changes before Triton gets it."""

import base64
import itertools
import json
import logging
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from google.protobuf.message import DecodeError
from grpc import StatusCode
from tritonclient.grpc.service_pb2 import ModelInferRequest

from adsight.ads import MAX_FILE_BYTES
from adsight.ensemble import EXPLAIN_STATUS, FAIL_ALONE, IMAGE, MAX_REQUEST_ADS, REFUSAL, Tensors, status_name
from adsight.errors import ErrorCode
from adsight.triton.footprint import decoding_bytes, logo_bytes
from adsight.triton.messages import add_inputs, inputs_of, raw_elements, request_of
from adsight.triton.spool import TICKET, Ticket
from adsight.triton.status import StatusError, refusal

# Room for a file at the limit with its boxes, and for one a little over it to get its error code.
MAX_REQUEST_BYTES = MAX_FILE_BYTES + 2**20
MAX_INLINE_BYTES = 2**20
"""A longer request's images go through the spool."""
PARSING_COPIES = 3
ORDINARY_DECODING_BYTES = 24 * 2**20
"""Up to this, the number of the steps' threads is bound enough."""

type NewTicket = Callable[[], Ticket | None]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Part:
    """One call to Triton: a few ordinary ads, or one that is costly to decode."""

    message: bytes
    decoding_bytes: int
    """Of its costliest ad."""
    ticket: Ticket | None

    def refused(self, reason: str) -> Self:
        """Preprocess will give its ad that status, and decode nothing."""
        request = ModelInferRequest.FromString(self.message)
        request.parameters[REFUSAL].string_param = reason
        return replace(self, message=request.SerializeToString())


@dataclass(frozen=True)
class Prepared:
    parts: list[Part]
    id: str
    ad_count: int
    explains: bool
    fail_alone: bool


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


def prepare(received: bytearray, is_compressed: bool, new_ticket: NewTicket, part_ads: int) -> Prepared:
    """Empties `received`, so that a large file is not kept in memory while it waits."""
    message = inflated(received, MAX_REQUEST_BYTES) if is_compressed else received
    if message is None:
        raise too_long()
    try:
        request = ModelInferRequest.FromString(message)
    except DecodeError:
        raise refusal(ErrorCode.INVALID_REQUEST, "the message is no ModelInferRequest") from None
    del message
    received.clear()

    images = _elements(request, IMAGE.name)
    _put_images(request, [b""] * len(images))
    return _prepared(request, images, new_ticket, part_ads)


def prepare_inputs(inputs: Tensors, output_names: Sequence[str], new_ticket: NewTicket) -> Prepared:
    """The request for one ad. A large file is never copied into it."""
    request = request_of(inputs | {IMAGE.name: np.array([[b""]], object)}, output_names)
    return _prepared(request, [inputs[IMAGE.name].item()], new_ticket, part_ads=1)


def _prepared(request: ModelInferRequest, images: list[bytes], new_ticket: NewTicket, part_ads: int) -> Prepared:
    """`request` has an empty element in place of each of its images."""
    if (length := request.ByteSize()) > MAX_INLINE_BYTES:
        reason = f"the inputs besides a BYTES image are over the limit of {MAX_INLINE_BYTES >> 20} MB"
        raise refusal(ErrorCode.INVALID_REQUEST, reason)
    is_large = length + sum(map(len, images)) > MAX_INLINE_BYTES
    names = {output.name for output in request.outputs}
    status = status_name(names)
    # Only a caller who reads the status can tell a stand-in's scores from an ad's.
    explains, fail_alone = status == EXPLAIN_STATUS.name or not names, status in names
    request.parameters.clear()
    request.parameters[FAIL_ALONE].bool_param = fail_alone

    # Options cost nothing unless the explain step runs, and then it reads the text unless they say otherwise.
    options = _elements(request, "explain_options") + [b""] * len(images) if explains else []
    costs = [*(map(_explaining_bytes, images, options) if explains else map(decoding_bytes, images))]
    spans, parts = _spans(costs, part_ads), []
    for part, span in zip(_split(request, spans) if len(spans) > 1 else [request], spans, strict=True):
        if ticket := new_ticket():
            part.parameters[TICKET].int64_param = ticket.number
        if ticket and is_large:
            _spool(images[span], ticket)
        else:
            _put_images(part, images[span])
        parts.append(Part(part.SerializeToString(), max(costs[span], default=0), ticket))
    return Prepared(parts, request.id, len(images), explains, fail_alone)


def _spans(costs: list[int], part_ads: int) -> list[slice]:
    starts = [0]
    for row in range(1, len(costs)):
        if row - starts[-1] == part_ads or max(costs[row - 1 : row + 1]) > ORDINARY_DECODING_BYTES:
            starts.append(row)
    return [*itertools.starmap(slice, itertools.pairwise([*starts, len(costs)]))]


def _split(request: ModelInferRequest, spans: list[slice]) -> list[ModelInferRequest]:
    try:
        inputs = inputs_of(request)
    except ValueError:
        inputs = {}
    if {len(values) for values in inputs.values()} != {spans[-1].stop}:
        raise refusal(ErrorCode.INVALID_REQUEST, "each input must be BYTES or FP32, and hold a row for each ad")
    del request.inputs[:], request.raw_input_contents[:]
    parts = [ModelInferRequest() for _ in spans]
    for part, span in zip(parts, spans, strict=True):
        part.CopyFrom(request)
        add_inputs(part, {name: values[span] for name, values in inputs.items()})
    return parts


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
    is_raw = place < len(request.raw_input_contents)
    given = raw_elements(request.raw_input_contents[place]) if is_raw else request.inputs[place].contents.bytes_contents
    try:
        elements = [*itertools.islice(given, MAX_REQUEST_ADS + 1)]
    except ValueError:
        reason = f"{name} must hold one element for each ad, raw ones after a length"
        raise refusal(ErrorCode.INVALID_REQUEST, reason) from None
    if len(elements) > MAX_REQUEST_ADS:
        raise refusal(ErrorCode.INVALID_REQUEST, f"a request may hold up to {MAX_REQUEST_ADS} ads")
    return elements


def _put_images(request: ModelInferRequest, images: list[bytes]) -> None:
    if (place := _place_of(request, IMAGE.name)) is not None:
        if place < len(request.raw_input_contents):
            request.raw_input_contents[place] = b"".join(len(each).to_bytes(4, "little") + each for each in images)
        else:
            request.inputs[place].contents.bytes_contents[:] = images


def _spool(images: list[bytes], ticket: Ticket) -> None:
    try:
        ticket.put_images(images)
    except OSError as error:
        log.error("cannot keep a large file in the temporary folder (TMPDIR): %s", error)
        reason = f"the server cannot keep a large file in its temporary folder: {error.strerror}"
        raise StatusError(StatusCode.UNAVAILABLE, reason) from None
