"""Gathers operations into round trips, of which one is under way at a time."""

import asyncio
import logging
import math
import time
from abc import abstractmethod
from asyncio import Future
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct, field

from gateway.store.base import NotApplied, Store, StoreError, StoreFull

log = logging.getLogger("toolway")

MAX_BATCH = 500  # operations in a round trip, so that none blocks other replicas for long
STEADY_AFTER = 60  # seconds without a failure after which a store that was full or flapping counts as recovered


class StoreOperation(Struct):
    kind: str
    names: tuple[str, ...]
    arguments: tuple[Any, ...]  # with lifetimes in milliseconds
    values: Sequence[bytes] = ()
    future: Future[Any] = field(default_factory=Future)
    applied: bool = False

    @property
    def is_cleanup(self) -> bool:
        """Whether it frees slots or content, which does no harm twice and must not be forgotten."""
        return self.kind in ("account", "evict") or (self.kind == "renew" and not self.arguments[1])

    def resolve(self, result: object) -> None:
        self.applied = True
        if not self.future.done():
            self.future.set_result(result)

    def fail(self, error: StoreError) -> None:
        if not self.future.done():
            self.future.set_exception(type(error)(*error.args))  # a shared one would gather every waiter's traceback
            self.future.exception()  # marks it as retrieved, since a caller need not await it


class OutageLog:
    """Logs one line when an outage begins and one when it ends, even if some operations succeed in between."""

    def __init__(self) -> None:
        self._in_outage = False
        self._flapping = False
        self._last_failure = -math.inf

    def failed(self, error: StoreError) -> None:
        now, full = time.monotonic(), isinstance(error, StoreFull)
        if not self._in_outage:
            self._in_outage, self._flapping = True, now < self._last_failure + STEADY_AFTER
            log.warning("The store is %s: %s", "full" if full else "unreachable", error)
        self._flapping |= full
        self._last_failure = now

    def succeeded(self) -> None:
        if self._in_outage and (not self._flapping or time.monotonic() > self._last_failure + STEADY_AFTER):
            self._in_outage = False
            log.warning("The store is back.")


class BatchingStore(Store):
    def __init__(self, max_content: int | None = None) -> None:
        super().__init__(max_content)
        self._waiting: deque[StoreOperation] = deque()
        self._failed_cleanups: deque[StoreOperation] = deque(maxlen=MAX_BATCH)  # any more are left to expire
        self._sender: asyncio.Task[None] | None = None
        self._outages = OutageLog()
        self._closed = False

    @abstractmethod
    async def _apply(self, batch: list[StoreOperation]) -> None:
        """Send the batch and resolve its operations. If it raises StoreError, the unresolved ones fail with that."""

    @abstractmethod
    async def _disconnect(self) -> None: ...

    async def check(self) -> None:
        with suppress(StoreError):  # it has been logged
            await self.get("check")

    async def close(self) -> None:
        await asyncio.sleep(0)  # an audit entry is handed over one turn of the event loop after its write ends
        while self._sender:
            await asyncio.wait([self._sender])
        self._closed = True
        await self._disconnect()

    def _start(
        self, kind: str, names: tuple[str, ...], arguments: tuple[Any, ...], values: Sequence[bytes] = ()
    ) -> Future[Any]:
        operation = StoreOperation(kind, names, arguments, values)
        if self._closed:
            operation.fail(NotApplied("it has been closed"))
        else:
            self._waiting.append(operation)
            self._sender = self._sender or asyncio.create_task(self._send_all())
        return operation.future

    def _prepend(self, operations: Iterable[StoreOperation]) -> None:
        """Put these at the front of the next batch. Call it only while a batch is being applied."""
        self._waiting.extendleft(operations)

    async def _send_all(self) -> None:
        waiting = self._waiting
        try:
            while waiting:
                batch = [waiting.popleft() for _ in range(min(len(waiting), MAX_BATCH))]
                while self._failed_cleanups:
                    batch.insert(0, self._failed_cleanups.pop())
                try:
                    await self._apply(batch)
                except StoreError as error:
                    self._give_up(batch, error)
                except Exception as error:
                    log.exception("A store operation failed unexpectedly.")
                    self._give_up(batch, StoreError(repr(error)))
                else:
                    self._outages.succeeded()
        finally:
            self._sender = None

    def _give_up(self, batch: list[StoreOperation], error: StoreError) -> None:
        self.errors += 1
        self._outages.failed(error)
        for operation in batch:
            self._fail(operation, error)
        # After a timeout, also fail the queued operations, which would otherwise wait through a second timeout.
        while self._waiting and isinstance(error.__cause__, TimeoutError):
            self._fail(self._waiting.popleft(), NotApplied(*error.args))

    def _fail(self, operation: StoreOperation, error: StoreError) -> None:
        """Fail the operation. If it is a cleanup, also send it again with the next batch."""
        operation.fail(error)
        if operation.is_cleanup and not operation.applied:
            self._failed_cleanups.append(operation)
