"""What a store does. All times are seconds on the store's own clock, and everything expires.

Operations started in one turn of the event loop travel together, in one round trip, and apply in the order in which
they were started. None takes effect twice. Each returns a future, so a caller need not wait for it.
"""

import itertools
import math
import secrets
from abc import ABC, abstractmethod
from asyncio import Future
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

FORMAT = 1  # of the keys, tables and windows themselves; a store that holds a higher one is refused
BUCKETS = 64  # a window is kept in this many parts, so room comes back at most 1/64 of its length late
MAX_AMOUNT = 2**53  # Lua's numbers are exact up to this


class StoreError(Exception):
    """The store is away. The operation may or may not have been applied."""


class NotApplied(StoreError):
    """The store is away, and the operation certainly changed nothing."""


class Record(Struct):
    value: bytes
    version: str


class Entry(Struct):
    member: str
    value: bytes
    age: float  # since the member was first put


class Claim(Struct, array_like=True, gc=False):
    """A wish for room in a sliding window, or for one of a set of slots."""

    name: str
    size: int
    window_ms: int  # 0 for slots
    amount: int  # 0 only looks, and is never refused


class Level(Struct, array_like=True, gc=False):
    """How a claim's limit stands after the charge."""

    used: int
    reset_ms: int  # until the window is empty
    wait_ms: int  # until the claim would fit: 0 if it does, and 1 for slots, which may come free at any moment


class Verdict(Struct, array_like=True, gc=False):
    granted: bool
    stamp: int  # what `settle` finds the charge by
    levels: list[Level]


class Store(ABC):
    def __init__(self) -> None:
        self.errors = 0  # round trips that failed
        self.waived = 0  # checks of limits that `on_error: allow` went without
        self._origin = secrets.token_hex(8)
        self._serial = itertools.count()

    def new_id(self) -> str:
        """A name for a version or a lease, which no replica will use again."""
        return f"{self._origin}{next(self._serial):x}"

    # Records

    def get(self, key: str) -> Future[Record | None]:
        return self._start("get", (key,), ())

    def put(self, key: str, value: bytes | None, ttl: float, expect: str | None = None) -> Future[str | None]:
        """Write (for None, delete) and return the new version. Durable once it returns.

        With `expect`, only if the version is still that one ("": if there is no record); else return None.
        """
        return self._start("put", (key,), (self.new_id(), 0 if value is None else _ms(ttl), expect), value or b"")

    # Expiring indexes

    def enter(self, index: str, member: str, value: bytes | None, ttl: float, keep: int = 10_000) -> Future[None]:
        """Add, update or (for None) remove a member. An update keeps its place. Past `keep`, the oldest go."""
        return self._start("enter", (index,), (member, 0 if value is None else _ms(ttl), keep), value or b"")

    def entries(self, index: str, limit: int = 10_000) -> Future[list[Entry]]:
        """The newest `limit` live members, in the order in which they were first put."""
        return self._start("entries", (index,), (limit,))

    # Counters

    def count(self, key: str, amounts: Mapping[str, int], ttl: float) -> Future[None]:
        bounded = {field: min(amount, MAX_AMOUNT) for field, amount in amounts.items()}
        return self._start("count", (key,), (bounded, _ms(ttl)))

    def counts(self, key: str) -> Future[dict[str, int]]:
        return self._start("counts", (key,), ())

    # Limits

    def charge(self, claims: Sequence[Claim], lease: str = "", ttl: float = 0) -> Future[Verdict]:
        """Grant all of the claims or none. Slots are held in the name of `lease`, for `ttl`."""
        return self._start("charge", [claim.name for claim in claims], (claims, lease, _ms(ttl)))

    def settle(self, changes: Sequence[Claim], stamp: int) -> Future[None]:
        """Correct windows, whatever their size: less comes off the charge made at `stamp`, and more counts from now."""
        return self._start("settle", [change.name for change in changes], (changes, stamp))

    def renew(self, slots: str, leases: Sequence[str], ttl: float) -> Future[None]:
        """Hold these leases for `ttl` from now, even ones that had lapsed. A `ttl` of 0 frees them."""
        return self._start("renew", (slots,), (leases, _ms(ttl)))

    # Life

    @abstractmethod
    async def check(self) -> None:
        """Log a warning if the store is away or may lose data."""

    @abstractmethod
    async def close(self) -> None:
        """Finish what was started, then let go of connections."""

    @abstractmethod
    def _start(
        self, kind: str, names: Sequence[str], arguments: tuple[Any, ...], value: bytes | None = None
    ) -> Future[Any]:
        """Start one of the operations in operations.lua and sqlite_operations.py."""


def _ms(seconds: float) -> int:
    return math.ceil(seconds * 1000)
