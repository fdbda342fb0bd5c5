"""Bounds the memory that large tool replies take in one worker, by making them wait their turn."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar
from weakref import WeakKeyDictionary

from gateway.core.threads import LARGE

T = TypeVar("T")

MAX_HELD = 64 << 20
WRITE_PATIENCE = 10  # well below the time after which servers drop a client that has stopped reading

_holders: WeakKeyDictionary[asyncio.AbstractEventLoop, list["ReplyQuota"]] = WeakKeyDictionary()  # oldest first
_parser = ThreadPoolExecutor(1, "reply-parser")


async def parse_in_turn(size: int, parse: Callable[..., T], *arguments: object) -> T:
    """Run `parse`. Large replies queue for one thread, since parsed JSON takes many times its size."""
    if size <= LARGE:
        return parse(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_parser, parse, *arguments)


class ReplyQuota:
    """One reply's share of MAX_HELD, from its first byte until the `with` block ends. A small reply needs none.

    The oldest large reply never waits, so replies that each hold a part of the quota cannot block one another.
    """

    def __init__(self, writes: bool, deadline: asyncio.Timeout) -> None:
        self._size = 0
        self._patience: float | None = WRITE_PATIENCE if writes else None
        self._deadline = deadline
        self._holders: list[ReplyQuota] = []
        self._freed: asyncio.Future[None] | None = None
        self._ended = False

    def __enter__(self) -> "ReplyQuota":
        return self

    def __exit__(self, *_: object) -> None:
        self._ended = True
        if self._holders:
            self._holders.remove(self)
            for holder in (self, *self._holders):
                if holder._freed and not holder._freed.done():
                    holder._freed.set_result(None)

    async def hold(self, size: int) -> None:
        """Note how much has been read, and wait until more may be. The call's deadline moves by the time waited."""
        self._size = size
        if size <= LARGE or self._ended:
            return
        loop = asyncio.get_running_loop()
        if not self._holders:
            self._holders = _holders.setdefault(loop, [])
            self._holders.append(self)
        if not self._must_wait():
            return
        start, due = loop.time(), self._deadline.when()
        self._move_deadline(None)
        with suppress(TimeoutError):  # a write goes over the quota rather than risk its reply
            async with asyncio.timeout(self._patience):
                while self._must_wait():
                    self._freed = loop.create_future()
                    await self._freed
        waited = loop.time() - start
        self._patience = self._patience and max(self._patience - waited, 0)
        self._move_deadline(due and due + waited)

    def _must_wait(self) -> bool:
        if self._ended or self._patience == 0 or self._holders[0] is self:
            return False
        return sum(holder._size for holder in self._holders) > MAX_HELD

    def _move_deadline(self, when: float | None) -> None:
        with suppress(RuntimeError):  # it has passed, or the call is over: the MCP SDK reads in a task of its own
            self._deadline.reschedule(when)
