"""Tells other workers that this one is alive, and sees to it that its runs' endings reach the store.

The two belong together, because a beat promises more than life: it is sent only once every ending before it has been
stored. So a run that is listed as open, on a worker that has beaten since, really is open.

If the store is up and yet keeps refusing one ending, the worker gives it up and takes a new name. To the others that is
a death, from which every run and approval recovers safely.
"""

import asyncio
import itertools
import logging
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from gateway.core.tasks import cancel_and_wait
from gateway.runs.peers import LEASE, Peers, beats_of
from gateway.store.base import Store, StoreError

BEAT_EVERY = 0.25
_LINGER = 1.0  # beats go on after the last run, for those who saw it open and await one
_REMEMBERED = 3600  # how long the time of a worker's last beat is kept
_RECENT = 2.0  # seconds within which a beat is proof enough for `is_alive`
_PROBE = "check"  # a record that is touched to tell an outage from one ending that is refused
_MAX_BACKLOG = 10_000  # of optional endings
_MAX_REFUSALS = LEASE / BEAT_EVERY  # in a row; by then the others take this worker for dead anyway

Ending = Callable[[], Awaitable[object]]  # stores how a run or a call ended, and is safe to repeat


class _EndingRefused(StoreError):
    """An ending has failed again, although the store may be up."""


class Heartbeat:
    """It beats only while something holds it, so an idle worker costs the store nothing."""

    def __init__(self, store: Store) -> None:
        self.worker = secrets.token_hex(8)
        self._store = store
        self._serial = itertools.count()
        self._holders = 0
        self._needed_until = 0.0
        self._beating: asyncio.Task[None] | None = None
        self._unstored: dict[Ending, asyncio.Task[bool]] = {}  # each with its latest attempt
        self._peers = Peers(store)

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

    def store_ending(self, ending: Ending, *, optional: bool = False) -> Awaitable[object]:
        """Store an ending now and, for as long as that fails, again before each beat.

        The result never raises, and need not be awaited. An `optional` ending is not retried if many are waiting.
        """
        task = asyncio.create_task(self._attempt(ending))
        if not optional or len(self._unstored) < _MAX_BACKLOG:
            self._unstored[ending] = task
        return asyncio.shield(task)

    def new_token(self) -> str:
        """A unique name for something that this worker is doing, by which others can tell whether it still is."""
        return f"{self.worker}:{self._store.new_id()}"

    async def is_alive(self, token: str) -> bool:
        """Whether a worker, or the one behind a token, has beaten lately. It can take LEASE seconds to say no."""
        worker = token.partition(":")[0]
        return await self.dead_for(worker, asyncio.get_running_loop().time() - _RECENT) is None

    async def dead_for(self, worker: str, since: float) -> float | None:
        """None if the worker has beaten after `since`, on the event loop's clock. Else the seconds since its last beat.

        It waits until one or the other is certain. The seconds are negative if the store's clock was set back.
        """
        if worker == self.worker:
            await self.retry_failed_endings()
            return None
        return await self._peers.dead_for(worker, since)

    async def retry_failed_endings(self) -> None:
        """Raises StoreError if one fails again, since this worker's lists of running tries are then out of date."""
        if self._has_failures():
            await self._flush()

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
        while self._holders or self._unstored or asyncio.get_running_loop().time() < self._needed_until:
            try:
                refusals = 0 if await self._beat() else refusals + 1
            except StoreError:
                refusals = 0
            if refusals >= _MAX_REFUSALS:
                logging.getLogger("toolway").error("The store keeps refusing the end of a run, so it is given up.")
                self.worker, refusals = secrets.token_hex(8), 0
                self._unstored = {ending: task for ending, task in self._unstored.items() if not task.done()}
            await asyncio.sleep(BEAT_EVERY)

    async def _beat(self) -> bool:
        """Send a beat. False if an ending stands in the way although the store takes other writes."""
        try:
            await self._flush()
        except _EndingRefused:
            await self._store.put(_PROBE, b"1", BEAT_EVERY)
            return False
        await self._store.enter(beats_of(self.worker), str(next(self._serial)), b"1", _REMEMBERED, keep=1)
        return True

    def _has_failures(self) -> bool:
        return any(task.done() for task in self._unstored.values())

    async def _flush(self) -> None:
        """Wait for the endings under way, and try the failed ones again. Raises StoreError if any is left."""
        if self._has_failures():
            await self._store.get(_PROBE)  # one failure a beat is enough during an outage
        for ending, task in self._unstored.items():
            if task.done():
                self._unstored[ending] = asyncio.create_task(self._attempt(ending))
        if self._unstored:
            done, _ = await asyncio.wait(self._unstored.values())
            if not all(task.result() for task in done):
                raise _EndingRefused("the end of a run is not yet recorded")

    async def _attempt(self, ending: Ending) -> bool:
        try:
            await ending()
        except StoreError:
            self._keep_beating()
            return False
        except Exception:  # trying it for ever would stop the beats
            logging.getLogger("toolway").exception("The end of a run could not be recorded")
        if self._unstored.get(ending) is asyncio.current_task():
            del self._unstored[ending]
        return True
