"""Decides which requests the server works on, by count, by bytes and by pixels, so that its memory is bounded.

A request holds nothing until it brings work. Costly ones wait in queues of their own, which ordinary ads never join.
"""

from contextlib import ExitStack

from adsight.errors import AdsightError, ErrorCode
from adsight.triton.budget import Budget
from adsight.triton.callers import Holdings
from adsight.triton.payload import MAX_REQUEST_BYTES
from adsight.triton.repository import MAX_QUEUE
from adsight.triton.status import refusal

MB = 2**20
DECODE_MB_A_CORE = 400
ORDINARY_DECODING_BYTES = 24 * MB
"""Up to this, the number of the steps' threads is bound enough."""
MEDIUM_UPLOAD_BYTES = 8 * MB
# Neither streams nor large pictures can take every place.
STREAM_PLACES, LARGE_PICTURE_PLACES = MAX_QUEUE // 2, MAX_QUEUE * 3 // 4


class Admission:
    """Whatever a request is given goes back when its `holder` closes."""

    def __init__(self, threads: int, decode_mb: int | None) -> None:
        if decode_mb is not None and decode_mb < 1:
            raise AdsightError(f"--decode-memory must be at least 1 MB, not {decode_mb}")
        self.holdings = Holdings()
        self._threads, cores = threads, max(2, threads)
        self._places = Budget(MAX_QUEUE, "requests")
        self._stream_places = Budget(STREAM_PLACES, "streamed requests")
        self._large_picture_places = Budget(LARGE_PICTURE_PLACES, "large pictures")
        self._medium_uploads = Budget(cores * 2 * MEDIUM_UPLOAD_BYTES, "large files")
        self._large_uploads = Budget(cores * MAX_REQUEST_BYTES // 2, "large files")
        self.decoding_capacity = (decode_mb or cores * DECODE_MB_A_CORE) * MB
        self._memory = Budget(self.decoding_capacity, "large pictures")

    def check_room(self) -> None:
        """Lets overload be refused before any image is read."""
        self._places.check_room()

    async def make_room_to_upload(self, length: int, holder: ExitStack) -> None:
        await (self._medium_uploads if length <= MEDIUM_UPLOAD_BYTES else self._large_uploads).take(length, holder)

    async def take_place(self, holder: ExitStack, is_streamed: bool, wait: bool) -> None:
        if is_streamed:
            await self._stream_places.take(1, holder, wait)
        await self._places.take(1, holder, wait)

    async def make_room_in_the_gate(self, needed: int, holder: ExitStack) -> None:
        """For the gate's own work, such as parsing."""
        if needed > ORDINARY_DECODING_BYTES:
            await self._memory.take(min(needed, self.decoding_capacity), holder)

    async def make_room_to_decode(self, costs: list[int], holder: ExitStack, is_streamed: bool) -> None:
        """`costs` has the bytes that each of a request's images takes."""
        if max(costs, default=0) <= ORDINARY_DECODING_BYTES:
            return
        needed, capacity = sum(sorted(costs)[-self._threads :]), self.decoding_capacity
        if needed > capacity:
            advice = "send one ad a request" if max(costs) <= capacity else "send a smaller picture"
            reason = f"decoding takes {-(-needed // MB):,} MB, and this server's --decode-memory is {capacity // MB:,}"
            raise refusal(ErrorCode.IMAGE_TOO_LARGE, f"{reason}; raise that, or {advice}")
        await self._large_picture_places.take(1, holder, wait=is_streamed)
        await self._memory.take(needed, holder)
