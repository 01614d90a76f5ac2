"""The asyncio client. Paths and URLs are read, and calls are made, on the blocking client's threads."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, closing
from typing import Any, Unpack

from adsight.results import Failure, Result, expect_result
from adsight.scorer.base import Extras, Image
from adsight_client.client import DEFAULT_SERVER, Client


class AsyncClient(AbstractAsyncContextManager["AsyncClient"]):
    """Takes `Client`'s arguments and has its methods, awaited."""

    def __init__(self, server: str | Sequence[str] = DEFAULT_SERVER, **options: Any) -> None:
        self._client = Client(server, **options)

    async def score(self, image: Image, **extras: Unpack[Extras]) -> Result:
        return expect_result(await asyncio.wrap_future(self._client.submit(image, **extras)))

    async def score_many(self, images: Iterable[Image], **extras: Unpack[Extras]) -> list[Result | Failure]:
        return [outcome async for outcome in self.stream(images, **extras)]

    async def stream(self, images: Iterable[Image], **extras: Unpack[Extras]) -> AsyncIterator[Result | Failure]:
        with closing(self._client.submit_each(images, **extras)) as futures:
            for future in futures:
                yield await asyncio.wrap_future(future)

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)

    async def __aexit__(self, *_: object) -> None:
        await self.close()
