"""Draws a report within the gate's memory."""

import io
import threading
from contextlib import ExitStack

from adsight import Failure, Result
from adsight.images.decoding import decode
from adsight.settings import Settings
from adsight.triton.footprint import decoding_bytes
from adsight.triton.gate import Gate
from adsight_client.report.page import render_report
from adsight_client.web.fields import Job

_REDUCED_SIDE = 2048


async def draw_report(gate: Gate, job: Job, outcomes: list[Result | Failure]) -> str:
    """The report decodes a picture on each core. Where that would not fit, they are first reduced one by one."""
    scored = [file for file, outcome in zip(job.files, outcomes, strict=True) if isinstance(outcome, Result)]
    needed = await gate.in_thread(lambda: sum(sorted(map(decoding_bytes, scored))[-Settings().thread_count :]))
    turn = threading.Lock()

    def file_at(index: int) -> bytes:
        if needed <= gate.admission.decoding_capacity:
            return job.files[index]
        with turn:
            decode(job.files[index], lambda size: min(max(size), _REDUCED_SIDE)).image.save(
                small := io.BytesIO(), "BMP"
            )
        return small.getvalue()

    with ExitStack() as holder:
        await gate.admission.make_room_in_the_gate(needed, holder)
        return await gate.in_thread(lambda: render_report(outcomes, file_at, job.by))
