"""Decides which requests the server works on, by count, by bytes and by pixels, so that its memory is bounded.

A request holds nothing until it brings work. Costly ones wait in queues of their own, which ordinary ads never join.
"""

from contextlib import ExitStack
from dataclasses import dataclass

from adsight.errors import ErrorCode
from adsight.triton.budget import Budget
from adsight.triton.payload import MAX_INLINE_BYTES, MAX_REQUEST_BYTES, PARSING_COPIES, inflated, refusal, too_long
from adsight.triton.repository import MAX_QUEUE
from adsight.triton.transport import UPLOAD_STEP_BYTES, Call

MB = 2**20
DECODE_MB_A_CORE = 400
ORDINARY_DECODING_BYTES = 24 * MB
"""Up to this, the number of the steps' threads is bound enough."""
MEDIUM_UPLOAD_BYTES = 8 * MB
# Neither streams nor large pictures can take every place.
STREAM_PLACES, LARGE_PICTURE_PLACES = MAX_QUEUE // 2, MAX_QUEUE * 3 // 4


@dataclass(frozen=True)
class Received:
    message: bytearray
    is_compressed: bool
    parsing_bytes: int
    """0 for an ordinary ad."""


class Admission:
    """Whatever a request is given goes back when its `holder` closes."""

    def __init__(self, threads: int, decode_mb: int | None) -> None:
        self._threads, cores = threads, max(2, threads)
        self._places = Budget(MAX_QUEUE, "requests")
        self._stream_places = Budget(STREAM_PLACES, "streamed requests")
        self._large_picture_places = Budget(LARGE_PICTURE_PLACES, "large pictures")
        self._medium_uploads = Budget(cores * 2 * MEDIUM_UPLOAD_BYTES, "large files")
        self._large_uploads = Budget(cores * MAX_REQUEST_BYTES // 2, "large files")
        self._memory = Budget((decode_mb or cores * DECODE_MB_A_CORE) * MB, "large pictures")

    def check_room(self) -> None:
        """Lets overload be refused before any image is read."""
        self._places.check_room()

    async def receive(self, call: Call, holder: ExitStack, is_streamed: bool) -> Received | None:
        """The call's next request, with a place. None if it has no more."""
        if not (prefix := await call.next_prefix()):
            return None
        is_compressed, length = prefix
        if length > MAX_REQUEST_BYTES:
            raise too_long()
        longest = MAX_REQUEST_BYTES if is_compressed else length
        if is_large := length > MAX_INLINE_BYTES:
            await call.wait_for(UPLOAD_STEP_BYTES)  # A length alone earns no turn.
            await self._uploads(longest).take(longest, holder)
            message = await call.read_admitted(length)
        else:
            message = await call.read(length)
            if is_large := is_compressed and inflated(message, MAX_INLINE_BYTES) is None:
                await self._uploads(longest).take(longest, holder)
        if is_streamed:
            await self._stream_places.take(1, holder)
        await self._places.take(1, holder, wait=is_streamed or is_large)
        return Received(message, is_compressed, PARSING_COPIES * longest * is_large)

    async def make_room_to_parse(self, received: Received, holder: ExitStack) -> None:
        if received.parsing_bytes > ORDINARY_DECODING_BYTES:
            await self._memory.take(min(received.parsing_bytes, self._memory.capacity), holder)

    async def make_room_to_decode(self, costs: list[int], holder: ExitStack, is_streamed: bool) -> None:
        """`costs` has the bytes that each of a request's images takes."""
        if max(costs, default=0) <= ORDINARY_DECODING_BYTES:
            return
        needed, capacity = sum(sorted(costs)[-self._threads :]), self._memory.capacity
        if needed > capacity:
            advice = "send one ad a request" if max(costs) <= capacity else "send a smaller picture"
            reason = f"decoding takes {-(-needed // MB):,} MB, and this server's --decode-memory is {capacity // MB:,}"
            raise refusal(ErrorCode.IMAGE_TOO_LARGE, f"{reason}; raise that, or {advice}")
        await self._large_picture_places.take(1, holder, wait=is_streamed)
        await self._memory.take(needed, holder)

    def _uploads(self, length: int) -> Budget:
        return self._medium_uploads if length <= MEDIUM_UPLOAD_BYTES else self._large_uploads
