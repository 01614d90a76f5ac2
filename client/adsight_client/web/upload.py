"""Reads a request's body, as one file or as a form, no faster than the gate admits it."""

import asyncio
import io
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import ExitStack, aclosing
from dataclasses import dataclass, field
from typing import cast

from aiohttp import hdrs, web
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from adsight.errors import ErrorCode, ScoringError
from adsight.triton import callers
from adsight.triton.admission import MB, Admission
from adsight.triton.payload import MAX_INLINE_BYTES, MAX_REQUEST_BYTES
from adsight_client.web.connections import Connection
from adsight_client.web.errors import invalid

MAX_ADS = 100
MAX_LOGO_BYTES = 4 * MB
_MAX_PARTS = 3 * MAX_ADS


@dataclass
class Upload:
    images: list[tuple[str | None, bytes]] = field(default_factory=list)
    """Each file's name, if it came with one, and its bytes."""
    fields: list[tuple[str, bytes]] = field(default_factory=list)
    """The query's and the form's."""
    is_large: bool = False


async def receive(request: web.Request, admission: Admission, holder: ExitStack) -> Upload:
    """The whole request, with a place."""
    admission.check_room()
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise _too_long()
    if request.headers.get(hdrs.CONTENT_ENCODING, "identity").lower() != "identity":
        raise invalid("send the body without a Content-Encoding")
    content_type, options = parse_options_header(request.headers.get(hdrs.CONTENT_TYPE, ""))
    if content_type == "application/json":
        raise invalid("send the file itself, as the body or in a multipart form; the server opens no path or URL")

    upload = Upload(fields=[(name, text.encode(errors="surrogateescape")) for name, text in request.query.items()])
    async with aclosing(_chunks(request, admission, holder, upload)) as chunks:
        if content_type == "multipart/form-data":
            await _read_form(chunks, options.get("boundary", ""), upload)
        else:
            body = io.BytesIO()
            async for chunk in chunks:
                body.write(chunk)
            upload.images.append((None, body.getvalue()))
    await admission.take_place(holder, is_streamed=False, wait=upload.is_large)
    cast(Connection, request.protocol).admit()
    return upload


async def _chunks(
    request: web.Request, admission: Admission, holder: ExitStack, upload: Upload
) -> AsyncGenerator[bytes, None]:
    connection, loop = cast(Connection, request.protocol), asyncio.get_running_loop()
    length, received, stall = request.content_length, 0, None
    # A length alone earns no turn.
    next_step = callers.UPLOAD_STEP_BYTES if (length or 0) > MAX_INLINE_BYTES else MAX_INLINE_BYTES
    try:
        while chunk := await _next_chunk(request, connection):
            if (received := received + len(chunk)) > MAX_REQUEST_BYTES:
                raise _too_long()
            if received > next_step:
                if stall:
                    stall.cancel()
                else:
                    await admission.make_room_to_upload(length or MAX_REQUEST_BYTES, holder)
                    connection.admit()
                    upload.is_large = True
                next_step = received + callers.UPLOAD_STEP_BYTES
                stall = loop.call_later(callers.UPLOAD_STEP_S, connection.turn_away, callers.STALLED)
            yield chunk
    finally:
        if stall:
            stall.cancel()


async def _next_chunk(request: web.Request, connection: Connection) -> bytes:
    connection.awaits_caller = True
    try:
        return await request.content.readany()
    except web.RequestPayloadError:
        raise invalid("the body is cut off, or its chunks are malformed") from None
    finally:
        connection.awaits_caller = False


async def _read_form(chunks: AsyncIterator[bytes], boundary: str, upload: Upload) -> None:
    try:
        with PushMultipartParser(boundary, max_segment_count=_MAX_PARTS) as parser:
            async for chunk in chunks:
                for event in parser.parse(chunk):
                    if isinstance(event, MultipartSegment):
                        part, contents = event, io.BytesIO()
                    elif event is not None:
                        contents.write(event)
                    else:
                        _add_part(part, contents.getvalue(), upload)
    except MultipartError as error:
        raise invalid(f"the form cannot be read: {error}") from None


def _add_part(part: MultipartSegment, contents: bytes, upload: Upload) -> None:
    if part.name in ("image", "logo") and part.filename is None and contents.isascii():
        raise invalid(f"{part.name} must be a file, not its path or URL; in curl, -F {part.name}=@FILE")
    if part.name == "image":
        upload.images.append((part.filename or None, contents))
    else:
        upload.fields.append((part.name, contents))
    if len(upload.images) > MAX_ADS:
        raise invalid(f"a request holds up to {MAX_ADS} ads; for more, use the command")
    if part.name == "logo" and len(contents) > MAX_LOGO_BYTES:
        raise invalid(f"the logo is over the limit of {MAX_LOGO_BYTES // MB} MB")
    if sum(len(contents) for name, contents in upload.fields if name != "logo") > MAX_INLINE_BYTES:
        raise invalid(f"the fields besides files are over the limit of {MAX_INLINE_BYTES // MB} MB")


def _too_long() -> ScoringError:
    return ScoringError(ErrorCode.IMAGE_TOO_LARGE, f"the request is over the limit of {MAX_REQUEST_BYTES // MB} MB")
