"""Something of which the server has only so much: places for ads, or bytes."""

import asyncio
from collections import deque
from contextlib import ExitStack

MAX_WAITING = 32


class OverloadError(Exception):
    """There is no room, and no waiting for it."""


class Budget:
    """Is shared out in order of arrival, so that small claims cannot starve a large one."""

    def __init__(self, capacity: int, holds: str) -> None:
        self.capacity = self._free = capacity
        self._holds = holds
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    def check_room(self, amount: int = 1) -> None:
        if self._waiting or amount > self._free:
            raise self._overload()

    async def take(self, amount: int, holder: ExitStack, wait: bool = True) -> None:
        """`holder` gives it back when it closes."""
        if not wait:
            self.check_room(amount)
        if self._waiting or amount > self._free:
            await self._wait_for(amount)
        else:
            self._free -= amount
        holder.callback(self._give_back, amount)

    def overdraw(self, amount: int, holder: ExitStack) -> None:
        """Takes it whether or not it is free. Other claims then find no room until the debt is paid."""
        self._free -= amount
        holder.callback(self._give_back, amount)

    async def _wait_for(self, amount: int) -> None:
        if len(self._waiting) >= MAX_WAITING:
            raise self._overload()
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append((amount, granted))
        try:
            await asyncio.shield(granted)
        except asyncio.CancelledError:
            if not granted.done():
                self._waiting.remove((amount, granted))
            self._give_back(amount if granted.done() else 0)
            raise

    def _give_back(self, amount: int) -> None:
        self._free += amount
        while self._waiting and self._waiting[0][0] <= self._free:
            claimed, granted = self._waiting.popleft()
            self._free -= claimed
            granted.set_result(None)

    def _overload(self) -> OverloadError:
        return OverloadError(f"the server already holds all the {self._holds} that it can; try again")
