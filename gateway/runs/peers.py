"""Finds out from their beats whether other workers are alive.

Only a new beat counts as proof, never a timestamp, so a clock that is set back cannot keep a dead worker alive.
"""

import asyncio
import math
from dataclasses import dataclass, field
from functools import lru_cache

from gateway.store.base import Store

LEASE = 5.0  # seconds without a beat after which a worker counts as dead
_SHORTEST_WATCH = 1.0  # after an outage every beat is old, so a worker gets this long to send a new one
_POLL = 0.05


def beats_of(worker: str) -> str:
    """The store's index that holds a worker's latest beat."""
    return f"heartbeat:{worker}"


@dataclass
class _Watch:
    """What this worker has seen of another. Times are on the event loop's clock."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # one reader serves all who ask
    beat: str | None = None  # the latest
    first_seen: float = 0  # when that beat was first read
    last_read: float = -math.inf
    alive_at: float = -math.inf  # it has certainly beaten since then


class Peers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._watch_of = lru_cache(maxsize=1024)(lambda _worker: _Watch())

    async def dead_for(self, worker: str, since: float) -> float | None:
        """Watch until the worker has beaten after `since`, which gives None, or is dead, which gives its beat's age."""
        watch, now = self._watch_of(worker), asyncio.get_running_loop().time
        async with watch.lock:
            while watch.alive_at < since:
                asked = now()
                latest = await self._store.entries(beats_of(worker), 1)
                beat, age = (latest[0].member, latest[0].age) if latest else ("", math.inf)
                if beat != watch.beat:  # so it was sent after the read before this one
                    if beat:
                        watch.alive_at = watch.last_read
                    watch.beat, watch.first_seen = beat, asked
                watch.last_read = asked
                # The beat's age can only shorten the watch. Death is judged on this worker's own clock.
                if asked - watch.first_seen > (_SHORTEST_WATCH if age > LEASE else LEASE):
                    return age
                if watch.alive_at < since:
                    await asyncio.sleep(_POLL)
        return None
