"""Takes a request's ads through the gate."""

import asyncio
import functools
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np

from adsight import Ad, ErrorCode, Failure, Result, ScoringError
from adsight.ads import check_file_size
from adsight.ensemble import IMAGE, Tensors
from adsight.scorer.base import request_for
from adsight.triton.budget import OverloadError
from adsight.triton.footprint import decoding_bytes
from adsight.triton.gate import Gate
from adsight.triton.payload import MAX_INLINE_BYTES
from adsight.triton.repository import MAX_BATCH
from adsight_client.web.fields import Job


async def score_job(gate: Gate, job: Job, heatmap: bool = False) -> list[Result | Failure]:
    """In the ads' order. The job has one place, and takes more while they are free, so it is never refused halfway."""
    inputs = await _shared_inputs(gate, job)
    _, output_names = request_for(heatmap, explain=job.explain or False)
    outcomes: dict[int, Result | Failure] = {}

    async def score_one(ad: Ad, file: bytes) -> Result:
        check_file_size(len(file))
        own = inputs | {IMAGE.name: np.array([[file]], object)}
        outputs = await gate.score(own, output_names, is_streamed=len(job.ads) > 1)
        result = functools.partial(Result.from_tensors, ad, own, outputs)  # It hashes the file.
        return await gate.in_thread(result) if len(file) > MAX_INLINE_BYTES else result()

    async def score_in_turn(ads: Iterator[tuple[int, Ad]], place: ExitStack) -> None:
        with place:
            for index, ad in ads:
                try:
                    outcomes[index] = await score_one(ad, job.files[index])
                except ScoringError as error:
                    if error.code == ErrorCode.UNAVAILABLE:  # A ranking without this ad could name the wrong winner.
                        raise
                    outcomes[index] = Failure.of(ad, error)

    waiting = enumerate(job.ads)
    with ExitStack() as holder:
        places = [ExitStack()]
        with suppress(OverloadError):
            while len(places) < min(len(job.ads), MAX_BATCH):
                await gate.admission.take_place(
                    place := holder.enter_context(ExitStack()), is_streamed=True, wait=False
                )
                places.append(place)
        try:
            async with asyncio.TaskGroup() as tasks:
                for place in places:
                    tasks.create_task(score_in_turn(waiting, place))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    return [replace(outcomes[index], file=name) for index, name in enumerate(job.names)]


async def _shared_inputs(gate: Gate, job: Job) -> Tensors:
    """All but the image. The logo is reduced here, once, as a client reduces it."""
    work = functools.partial(replace(job.ads[0], image=b"").to_tensors, job.explain)
    if not (job.explain and job.explain.brief and isinstance(logo := job.explain.brief.logo, bytes)):
        return work()
    with ExitStack() as holder:
        await gate.admission.make_room_to_decode(decoding_bytes(logo), holder, wait=False)
        return await gate.in_thread(work)
