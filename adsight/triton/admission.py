"""Decides which requests the server works on, by count, by bytes and by pixels, so that its memory is bounded.

A request holds nothing until it brings work. Costly ones wait in queues of their own, which ordinary ads never join.
"""

import asyncio
from contextlib import ExitStack

from adsight.errors import AdsightError, ErrorCode
from adsight.triton.budget import Budget
from adsight.triton.callers import Holdings
from adsight.triton.payload import MAX_REQUEST_BYTES, ORDINARY_DECODING_BYTES
from adsight.triton.repository import MAX_QUEUE
from adsight.triton.status import refusal

MB = 2**20
DECODE_MB_A_CORE = 400
MEDIUM_UPLOAD_BYTES = 8 * MB


class Admission:
    """Whatever a request is given goes back when its `holder` closes."""

    def __init__(self, threads: int, decode_mb: int | None, places: int = MAX_QUEUE, on_cpu: bool = False) -> None:
        """There is a place for each ad. `on_cpu`: Triton's steps share `threads` cores, one ad to a core."""
        if decode_mb is not None and decode_mb < 1:
            raise AdsightError(f"--decode-memory must be at least 1 MB, not {decode_mb}")
        self.holdings = Holdings()
        self.places, cores = places, max(2, threads)
        self._places = Budget(places, "ads")
        # Neither streams nor large pictures can take every place.
        self._stream_places = Budget(places // 2, "streamed requests")
        self._further_streamed_ads = Budget(places // 4, "streamed ads")
        self._large_picture_places = Budget(places * 3 // 4, "large pictures")
        # More would not keep the cores busier, and would only slow the ads that came first.
        turns = cores * 3 // 2 if on_cpu else places
        self.turns = {explains: asyncio.Semaphore(turns) for explains in (False, True)}
        """For calls to Triton. Plain scoring does not wait behind explanations."""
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

    async def count_further_ads(self, count: int, holder: ExitStack, is_streamed: bool) -> None:
        """A request with a place may overdraw the rest, or a long one would never find room on a busy server."""
        if count > 0:
            if is_streamed:
                await self._further_streamed_ads.take(min(count, self._further_streamed_ads.capacity), holder)
            else:
                self._places.check_room(0)
            self._places.overdraw(count, holder)

    async def make_room_in_the_gate(self, needed: int, holder: ExitStack) -> None:
        """For the gate's own work, such as parsing."""
        if needed > ORDINARY_DECODING_BYTES:
            await self._memory.take(min(needed, self.decoding_capacity), holder)

    async def make_room_to_decode(self, needed: int, holder: ExitStack, wait: bool) -> None:
        """`needed` is the bytes that one picture takes."""
        if needed <= ORDINARY_DECODING_BYTES:
            return
        if needed > (capacity := self.decoding_capacity):
            reason = f"decoding takes {-(-needed // MB):,} MB, and this server's --decode-memory is {capacity // MB:,}"
            raise refusal(ErrorCode.IMAGE_TOO_LARGE, f"{reason}; raise that, or send a smaller picture")
        await self._large_picture_places.take(1, holder, wait)
        await self._memory.take(needed, holder)
