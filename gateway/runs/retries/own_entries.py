"""Moves one try from list to list as it runs and ends."""

import asyncio

from gateway.runs.retries.lists import ANSWERED, BROKEN, OVERTAKING, TryLists
from gateway.runs.retries.tries import TryRecord


class OwnEntries:
    """`plan` says where the try belongs, and `apply` makes the store agree, however often that has to be tried."""

    def __init__(self, lists: TryLists, owner: str) -> None:
        self._lists = lists
        self._owner = owner
        self._planned: dict[str, TryRecord] = {}  # by the name of the list
        self._listed_in: set[str] = set()  # the lists that may have the try now
        self._lock = asyncio.Lock()

    async def add_as_running(self, record: TryRecord, *, overtaking: bool) -> list[str]:
        """Returns the names of the lists that it has joined, which the caller must publish."""
        names = [self._lists.running, OVERTAKING] if overtaking else [self._lists.running]
        self._planned = dict.fromkeys(names, record)
        self._listed_in.update(names)
        await asyncio.gather(*(self._lists.add(name, record) for name in names))
        return names

    def plan(self, list_name: str | None, record: TryRecord | None = None, *, stays_overtaking: bool = True) -> None:
        """With no `list_name`, the try is to leave all lists."""
        overtaking = self._planned.get(OVERTAKING)
        self._planned = {list_name: record} if list_name and record else {}
        if self._planned and overtaking and stays_overtaking:
            self._planned[OVERTAKING] = overtaking

    async def apply(self) -> None:
        """The try joins its new list before it leaves the old ones, so that a reader never misses it."""
        async with self._lock:
            planned = self._planned
            for name in planned.keys() & (BROKEN, ANSWERED):
                self._listed_in.add(name)
                await self._lists.add(name, planned[name])
                if name == BROKEN:
                    await self._lists.publish(BROKEN)
            left = self._listed_in - planned.keys() - {ANSWERED}  # only the next answer displaces an answer
            await asyncio.gather(*(self._lists.remove(name, self._owner) for name in left))
            self._listed_in -= left
