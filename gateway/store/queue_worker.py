"""Works through the members of a stored queue as they fall due. Every worker of every replica shares the queue."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from gateway.store.base import Leased, Store, StoreError

# Gives the seconds until the member is due again, or None if it is finished. Two workers may run it at once.
Handler = Callable[[str], Awaitable[float | None]]

_AT_ONCE = 256


class QueueWorker:
    def __init__(self, store: Store, queue: str, lease: float, handle: Handler) -> None:
        """If this worker dies or `handle` raises, the member is due again after `lease` seconds."""
        self._store = store
        self._queue = queue
        self._lease = lease
        self._handle = handle
        self._tasks: set[asyncio.Task[None]] = set()
        self._leases: dict[str, Leased] = {}  # the latest for each member in hand

    async def poll(self) -> bool:
        """Start on what is due, and say whether there was any."""
        room = _AT_ONCE - len(self._tasks)
        due = await self._store.lease(self._queue, room, self._lease) if room > 0 else []
        for leased in due:
            if leased.member not in self._leases:
                task = asyncio.create_task(self._work(leased.member))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            self._leases[leased.member] = leased
        return bool(due)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _work(self, member: str) -> None:
        try:
            while True:
                leased = self._leases[member]
                delay = await self._handle(member)
                if self._leases[member] is leased:  # else it fell due again meanwhile
                    self._store.schedule(self._queue, member, delay, leased.due)
                    return
        except StoreError:
            pass
        except Exception:
            logging.getLogger("toolway").exception("Work on %s failed unexpectedly", member)
        finally:
            del self._leases[member]
