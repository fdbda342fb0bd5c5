"""Wakes the runs that wait for an approval. Each change adds an id to a short stored list, which one task polls."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from gateway.store.base import Store, StoreError

_FEED = "approvals:changes"
_LENGTH, _LIFETIME = 256, 3600  # how many changes it keeps, and for how many seconds
_POLL_EVERY = 0.1


class ChangeFeed:
    def __init__(self, store: Store, config: Callable[[], object]) -> None:
        """`config` gives a new object after a reload. That wakes everyone, since a grant may have gone."""
        self._store = store
        self._config = config
        self._watchers: dict[asyncio.Event, str] = {}  # with the id of the approval that each watches
        self._polling: asyncio.Task[None] | None = None

    def publish(self, approval_id: str) -> asyncio.Future[None]:
        return self._store.enter(_FEED, self._store.new_id(), approval_id.encode(), _LIFETIME, _LENGTH)

    async def latest(self) -> str:
        """A value that differs after any approval has changed."""
        entries = await self._store.entries(_FEED, 1)
        return entries[0].member if entries else ""

    @contextmanager
    def watch(self, approval_id: str) -> Iterator[asyncio.Event]:
        """The event is set whenever the approval may have changed. Clear it before reading the approval."""
        self._watchers[event := asyncio.Event()] = approval_id
        self._polling = self._polling or asyncio.create_task(self._poll())
        try:
            yield event
        finally:
            del self._watchers[event]
            if self._polling and not self._watchers:
                self._polling.cancel()
                self._polling = None

    async def _poll(self) -> None:
        seen, config = "", None
        while True:
            with suppress(StoreError):
                if await self.latest() != seen or config is not self._config():
                    entries = await self._store.entries(_FEED, _LENGTH)
                    members = [entry.member for entry in entries]
                    changed = set(self._watchers.values())  # after a reload, or if some changes were missed
                    if seen in members and config is self._config():
                        changed = {entry.value.decode() for entry in entries[members.index(seen) + 1 :]}
                    for event, approval_id in self._watchers.items():
                        if approval_id in changed:
                            event.set()
                    seen, config = members[-1] if members else "", self._config()
            await asyncio.sleep(_POLL_EVERY)
