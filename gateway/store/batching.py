"""Gathers operations into round trips, of which one is under way at a time."""

import asyncio
import itertools
import logging
import math
import secrets
from abc import abstractmethod
from asyncio import Future
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from gateway.store.base import FORMAT, Claim, Entry, NotApplied, Record, Store, StoreError, Verdict

log = logging.getLogger("toolway")

MAX_BATCH = 500  # so that no round trip keeps the store from other replicas for long
MAX_AMOUNT = 2**53  # Lua's numbers are exact up to this


class Operation(Struct):
    kind: str
    names: Sequence[str]
    arguments: tuple[Any, ...]  # with lifetimes in milliseconds
    value: bytes | None
    future: Future[Any]

    def resolve(self, result: object) -> None:
        if not self.future.done():
            self.future.set_result(result)

    def fail(self, error: StoreError) -> None:
        if not self.future.done():
            self.future.set_exception(type(error)(*error.args))  # a shared one would gather every waiter's traceback
            self.future.exception()  # nobody has to wait for it


def require_known_format(found: int) -> None:
    if found > FORMAT:
        raise NotApplied(f"its data has format {found}, and this Toolway knows only {FORMAT}: upgrade Toolway")


def _ms(seconds: float) -> int:
    return math.ceil(seconds * 1000)


class BatchingStore(Store):
    def __init__(self) -> None:
        self._waiting: deque[Operation] = deque()
        self._unfreed: deque[Operation] = deque(maxlen=MAX_BATCH)  # any more are left to expire
        self._sender: asyncio.Task[None] | None = None
        self._away = False
        self._closed = False
        self._origin = secrets.token_hex(8)
        self._serial = itertools.count()

    @abstractmethod
    async def _apply(self, batch: list[Operation]) -> None:
        """Resolve the operations. Those left when StoreError is raised fail with it."""

    @abstractmethod
    async def _disconnect(self) -> None: ...

    def get(self, key: str) -> Future[Record | None]:
        return self._start("get", (key,), ())

    def put(self, key: str, value: bytes | None, ttl: float, expect: str | None = None) -> Future[str | None]:
        version = f"{self._origin}{next(self._serial):x}"
        return self._start("put", (key,), (version, 0 if value is None else _ms(ttl), expect), value or b"")

    def enter(self, index: str, member: str, value: bytes | None, ttl: float, keep: int = 10_000) -> Future[None]:
        return self._start("enter", (index,), (member, 0 if value is None else _ms(ttl), keep), value or b"")

    def entries(self, index: str, limit: int = 10_000) -> Future[list[Entry]]:
        return self._start("entries", (index,), (limit,))

    def count(self, key: str, amounts: Mapping[str, int], ttl: float) -> Future[None]:
        bounded = {field: min(amount, MAX_AMOUNT) for field, amount in amounts.items()}
        return self._start("count", (key,), (bounded, _ms(ttl)))

    def counts(self, key: str) -> Future[dict[str, int]]:
        return self._start("counts", (key,), ())

    def charge(self, claims: Sequence[Claim], lease: str = "", ttl: float = 0) -> Future[Verdict]:
        return self._start("charge", [claim.name for claim in claims], (claims, lease, _ms(ttl)))

    def settle(self, changes: Sequence[Claim], stamp: int) -> Future[None]:
        return self._start("settle", [change.name for change in changes], (changes, stamp))

    def renew(self, slots: str, leases: Sequence[str], ttl: float) -> Future[None]:
        return self._start("renew", (slots,), (leases, _ms(ttl)))

    async def close(self) -> None:
        while self._sender:
            await asyncio.wait([self._sender])
        self._closed = True
        await self._disconnect()

    def _start(
        self, kind: str, names: Sequence[str], arguments: tuple[Any, ...], value: bytes | None = None
    ) -> Future[Any]:
        loop = asyncio.get_running_loop()
        operation = Operation(kind, names, arguments, value, loop.create_future())
        if self._closed:
            operation.fail(NotApplied("it has been closed"))
        else:
            self._waiting.append(operation)
            self._sender = self._sender or loop.create_task(self._send_all())
        return operation.future

    async def _send_all(self) -> None:
        waiting = self._waiting
        try:
            while waiting:
                batch = [waiting.popleft() for _ in range(min(len(waiting), MAX_BATCH))]
                while self._unfreed:
                    batch.insert(0, self._unfreed.pop())
                try:
                    await self._apply(batch)
                except StoreError as error:
                    self._give_up(batch, error)
                except Exception as error:
                    log.exception("A store operation failed unexpectedly.")
                    self._give_up(batch, StoreError(repr(error)))
                else:
                    if self._away:
                        self._away = False
                        log.warning("The store is back.")
        finally:
            self._sender = None

    def _give_up(self, batch: list[Operation], error: StoreError) -> None:
        self.errors += 1
        if not self._away:
            self._away = True
            log.warning("The store is away: %s", error)
        for operation in batch:
            self._fail(operation, error)
        # What piled up behind a store that hangs has waited long enough, and would now wait as long again.
        while self._waiting and isinstance(error.__cause__, TimeoutError):
            self._fail(self._waiting.popleft(), NotApplied(*error.args))

    def _fail(self, operation: Operation, error: StoreError) -> None:
        """Freeing a slot twice does no harm, so that goes again with the next batch. Else it would stay taken."""
        operation.fail(error)
        if operation.kind == "renew" and not operation.arguments[1]:
            self._unfreed.append(operation)
