"""Tells other workers that this one is alive, and finds out whether they are.

A beat promises more than life: it is sent only once every run that ended before it has been recorded as ended. So a run
that is listed as open, on a worker that has beaten since, really is open. Only a new beat counts as proof, never a
timestamp, so that a clock which is set back cannot keep a dead worker alive.

If the store is up and yet keeps refusing one ending, the worker gives it up and takes a new name. To the others that is
a death, from which every run and approval recovers safely.
"""

import asyncio
import itertools
import logging
import math
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache

from gateway.core.tasks import cancel_and_wait
from gateway.store.base import Store, StoreError

BEAT_EVERY = 0.25
LEASE = 5.0  # seconds without a beat after which a worker counts as dead
_SHORTEST_WATCH = 1.0  # after an outage every beat is old, so a worker gets this long to send a new one
_LINGER = 1.0  # beats go on after the last run, for those who saw it open and await one
_REMEMBERED = 3600  # how long the time of a worker's last beat is kept
_RECENT = 2.0
_POLL = 0.05
_MAX_BACKLOG = 10_000
_MAX_REFUSALS = LEASE / BEAT_EVERY  # in a row; by then the others take this worker for dead anyway

Step = Callable[[], Awaitable[object]]


class _Unrecorded(StoreError):
    """A step has failed again, although the store may be up."""


@dataclass
class _Watch:
    """What this worker has seen of another's beats. Times are on the event loop's clock."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    beat: str | None = None
    first_seen: float = 0
    last_read: float = -math.inf
    alive_at: float = -math.inf


class Heartbeat:
    def __init__(self, store: Store) -> None:
        self.worker = secrets.token_hex(8)
        self._store = store
        self._serial = itertools.count()
        self._holders = 0
        self._needed_until = 0.0
        self._beating: asyncio.Task[None] | None = None
        self._unrecorded: dict[Step, asyncio.Task[bool]] = {}
        self._watch_of = lru_cache(maxsize=1024)(lambda _worker: _Watch())

    def acquire(self) -> None:
        """Beat until the matching `release`."""
        self._holders += 1
        self._keep_beating()

    def release(self) -> None:
        self._holders -= 1
        self._keep_beating()

    @contextmanager
    def beating(self) -> Iterator[None]:
        self.acquire()
        try:
            yield
        finally:
            self.release()

    def record(self, step: Step, *, optional: bool = False) -> Awaitable[object]:
        """Run a step that stores how something ended: now and, if the store is unreachable, before each beat.

        The result never raises, and need not be awaited. An `optional` step is not retried if many are waiting.
        """
        task = asyncio.create_task(self._attempt(step))
        if not optional or len(self._unrecorded) < _MAX_BACKLOG:
            self._unrecorded[step] = task
        return asyncio.shield(task)

    def new_token(self) -> str:
        """A unique name for something that this worker is doing, by which others can tell whether it still is."""
        return f"{self.worker}:{self._store.new_id()}"

    async def is_alive(self, token: str) -> bool:
        """Whether a worker, or the one behind a token, has beaten lately. For those who keep asking while they wait."""
        worker = token.partition(":")[0]
        return await self.dead_for(worker, asyncio.get_running_loop().time() - _RECENT) is None

    async def dead_for(self, worker: str, since: float) -> float | None:
        """None if the worker has beaten after `since`, on the event loop's clock. Else the seconds since its last beat.

        It waits until one or the other is certain. The seconds are negative if the store's clock was set back.
        """
        if worker == self.worker:
            if self._has_failures():
                await self._flush()
            return None
        watch, now = self._watch_of(worker), asyncio.get_running_loop().time
        async with watch.lock:
            while watch.alive_at < since:
                asked = now()
                latest = await self._store.entries(f"heartbeat:{worker}", 1)
                beat, age = (latest[0].member, latest[0].age) if latest else ("", math.inf)
                if beat != watch.beat:
                    watch.alive_at = watch.last_read if beat else watch.alive_at
                    watch.beat, watch.first_seen = beat, asked
                watch.last_read = asked
                if asked - watch.first_seen > (_SHORTEST_WATCH if age > LEASE else LEASE):
                    return age
                if watch.alive_at < since:
                    await asyncio.sleep(_POLL)
        return None

    async def close(self) -> None:
        with suppress(StoreError):
            await self._flush()
        await cancel_and_wait(self._beating)

    def _keep_beating(self) -> None:
        self._needed_until = asyncio.get_running_loop().time() + _LINGER
        if self._beating is None or self._beating.done():
            self._beating = asyncio.create_task(self._beat_while_needed())

    async def _beat_while_needed(self) -> None:
        refusals = 0
        while self._holders or self._unrecorded or asyncio.get_running_loop().time() < self._needed_until:
            try:
                refusals = 0 if await self._beat() else refusals + 1
            except StoreError:
                refusals = 0
            if refusals >= _MAX_REFUSALS:
                logging.getLogger("toolway").error("The store keeps refusing the end of a run, so it is given up.")
                self.worker, refusals = secrets.token_hex(8), 0
                self._unrecorded = {step: task for step, task in self._unrecorded.items() if not task.done()}
            await asyncio.sleep(BEAT_EVERY)

    async def _beat(self) -> bool:
        """False if a step stands in the way although the store takes other writes."""
        try:
            await self._flush()
        except _Unrecorded:
            await self._store.put("check", b"1", BEAT_EVERY)
            return False
        await self._store.enter(f"heartbeat:{self.worker}", str(next(self._serial)), b"1", _REMEMBERED, keep=1)
        return True

    def _has_failures(self) -> bool:
        return any(task.done() for task in self._unrecorded.values())

    async def _flush(self) -> None:
        if self._has_failures():
            await self._store.get("check")  # one failure a beat is enough during an outage
        for step, task in self._unrecorded.items():
            if task.done():
                self._unrecorded[step] = asyncio.create_task(self._attempt(step))
        if self._unrecorded:
            done, _ = await asyncio.wait(self._unrecorded.values())
            if not all(task.result() for task in done):
                raise _Unrecorded("the end of a run is not yet recorded")

    async def _attempt(self, step: Step) -> bool:
        try:
            await step()
        except StoreError:
            self._keep_beating()
            return False
        except Exception:  # trying it for ever would stop the beats
            logging.getLogger("toolway").exception("The end of a run could not be recorded")
        if self._unrecorded.get(step) is asyncio.current_task():
            del self._unrecorded[step]
        return True
