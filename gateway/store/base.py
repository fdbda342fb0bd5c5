"""The store's interface. Times are seconds on the store's own clock. Everything expires, unless its ttl is FOREVER.

Operations started in one turn of the event loop travel together, in one round trip, and apply in the order in which
they were started (on a sharded Redis, only those on one key, on one index, or on limits). None takes effect twice.
Each returns a future, so a caller need not wait for it.
"""

import hashlib
import itertools
import math
import secrets
from abc import ABC, abstractmethod
from asyncio import Future
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct

FORMAT = 2  # of the keys, tables and windows themselves; a store that holds a higher one is refused
BUCKETS = 64  # a window is kept in this many parts, so room comes back at most 1/64 of its length late
MAX_AMOUNT = 2**53  # Lua's numbers are exact up to this
FOREVER = 100 * 366 * 86_400  # a record's or counter's ttl for which Redis sets none, so no volatile-* policy evicts it
QUEUE_LIFE_MS = 30 * 86_400_000  # how long a due member is sure to wait for a worker

_name = attrgetter("name")


class StoreError(Exception):
    """The store is unreachable. The operation may or may not have been applied."""


class NotApplied(StoreError):
    """The store is unreachable, and the operation certainly changed nothing."""


class StoreFull(NotApplied):
    """The store has no room left on its disk or in its memory."""


def require_known_format(found: int) -> None:
    if found > FORMAT:
        raise NotApplied(f"its data has format {found}, and this Toolway knows only {FORMAT}: upgrade Toolway")


class Record(Struct):
    value: bytes
    version: str


class Tail(Struct):
    """A record's head, and the end of its log."""

    value: bytes
    version: str
    entries: list[bytes]


class Entry(Struct):
    member: str
    value: bytes
    age: float  # since the member was first entered; negative if the store's clock has been set back past that
    place: int  # rises with each new member


class Leased(Struct, array_like=True):
    member: str
    due: int  # when the lease ends; for `expect`


class Claim(Struct, array_like=True, gc=False):
    """A request to consume quota: an amount of a sliding window, or one of a set of slots."""

    name: str
    size: int
    window_ms: int  # 0 for slots
    amount: int  # 0 only reads the level, and is never refused


class Level(Struct, array_like=True, gc=False):
    """How a claim's limit stands after the charge."""

    used: int
    reset_ms: int  # until the window is empty
    wait_ms: int  # until the claim would fit: 0 if it does, and 1 for slots, which may come free at any moment


class Verdict(Struct, array_like=True, gc=False):
    granted: bool
    stamp: int  # the time of the charge, by which `settle` finds it
    levels: list[Level]


class Store(ABC):
    def __init__(self, max_content: int | None) -> None:
        self.max_content = max_content  # None for the store's default. A reload may change it
        self.errors = 0  # round trips that failed
        self.waived = 0  # checks of limits that `on_error: allow` went without
        self._origin = secrets.token_hex(8)
        self._serial = itertools.count()

    def new_id(self) -> str:
        """An id for a version or a lease, unique across replicas."""
        return f"{self._origin}{next(self._serial):x}"

    # Records

    def get(self, key: str) -> Future[Record | None]:
        return self._start("get", (key,), ())

    def put(
        self, key: str, value: bytes | None, ttl: float, expect: str | None = None, *, content: bool = False
    ) -> Future[str | None]:
        """Write (for None, delete) and return the new version. Durable once it returns. A write keeps the log.

        With `expect`, only if the version is still that one ("": if there is no record); else return None.
        With `content`, the record counts toward `store.max_content` and may be evicted. Its latest write decides.
        """
        ttl_ms = 0 if value is None else _ms(ttl)
        return self._start("put", (key,), (self.new_id(), ttl_ms, expect, content, 0, 0), (value or b"",))

    def append(
        self,
        key: str,
        head: bytes,
        entries: Sequence[bytes],
        start: int,
        ttl: float,
        expect: str,
        *,
        content: bool = False,
    ) -> Future[str | None]:
        """A `put` of `head` that atomically also writes `entries` to the record's log, from position `start` on.

        The log starts at 0, and is deleted or expires with the record. A position that is written again is replaced.
        """
        arguments = (self.new_id(), _ms(ttl), expect, content, start, len(entries))
        return self._start("put", (key,), arguments, (head, *entries))

    def tail(self, key: str, start: int, limit: int = 2**31) -> Future[Tail | None]:
        """A record with its log, from position `start` up to the first that was never written, or to `limit`."""
        return self._start("tail", (key,), (start, start + limit))

    # Expiring indexes

    def enter(
        self,
        index: str,
        member: str,
        value: bytes | None,
        ttl: float,
        keep: int | None = 10_000,
        *,
        content: bool = False,
    ) -> Future[None]:
        """Add, update or (for None) remove a member. An update keeps its place. Past `keep`, the oldest go.

        Enforcing `keep` takes time in proportion to it, so give a large index None.
        With `content`, the member counts toward `store.max_content` and may be evicted.
        """
        return self._start(
            "enter", (index,), (member, 0 if value is None else _ms(ttl), keep, content), (value or b"",)
        )

    def take(self, index: str) -> Future[bool]:
        """Remove the oldest live member, and say whether there was one."""
        return self._start("take", (index,), ())

    def entries(self, index: str, limit: int = 10_000, before: int | None = None) -> Future[list[Entry]]:
        """The newest `limit` live members, in the order in which they were first put.

        For the next older page, pass the `place` of this page's first entry as `before`.
        """
        return self._start("entries", (index,), (limit, MAX_AMOUNT if before is None else before))

    # Queues

    def schedule(self, queue: str, member: str, delay: float | None, expect: int | None = None) -> Future[bool]:
        """Make a member due in `delay`, or (for None) remove it. Durable once it returns.

        With `expect`, only if its due time is still that one (0: if it is not queued); else return False.
        A worker passes its lease's `due`, so that it cannot undo what was scheduled while it worked.
        """
        return self._start("schedule", (queue,), (member, None if delay is None else _ms(max(0, delay)), expect))

    def lease(self, queue: str, limit: int, duration: float) -> Future[list[Leased]]:
        """Take up to `limit` due members, the longest due first, and make them due again in `duration`.

        If none is due, it only reads.
        """
        return self._start("lease", (queue,), (limit, _ms(duration)))

    # Trails: entries in the order of their ids, which are found by tag and never evicted

    def record(
        self, trail: str, entry_id: str, value: bytes, tags: Sequence[str], ttl: float, replace: bool
    ) -> Future[bool]:
        """Add an entry, and say whether it is new. Durable once it returns. One that is replaced keeps its tags.

        An id is 20 hex digits, of which the first 13 are a time in microseconds.
        """
        return self._start("record", (trail,), (entry_id, list(map(_short_tag, tags)), _ms(ttl), replace), (value,))

    def scan(self, trail: str, tag: str | None, low: str, high: str, limit: int) -> Future[list[bytes]]:
        """The values of the last `limit` entries with ids from `low` to just below `high`, the last first.

        With `tag`, those that have it, and rarely some that have another with the same hash.
        """
        return self._start("scan", (trail,), (tag and _short_tag(tag), low, high, limit))

    # Counters

    def count(self, key: str, amounts: Mapping[str, int], ttl: float) -> Future[None]:
        bounded = {field: min(amount, MAX_AMOUNT) for field, amount in amounts.items()}
        return self._start("count", (key,), (bounded, _ms(ttl)))

    def counts(self, key: str) -> Future[dict[str, int]]:
        return self._start("counts", (key,), ())

    # Limits

    def charge(self, claims: Sequence[Claim], lease: str = "", ttl: float = 0) -> Future[Verdict]:
        """Grant all of the claims or none. Slots are held in the name of `lease`, for `ttl`."""
        return self._start("charge", tuple(map(_name, claims)), (claims, lease, _ms(ttl)))

    def settle(self, changes: Sequence[Claim], stamp: int) -> Future[None]:
        """Correct windows, even past their size. A refund comes off the charge at `stamp`; more counts from now."""
        return self._start("settle", tuple(map(_name, changes)), (changes, stamp))

    def renew(self, slots: str, leases: Sequence[str], ttl: float) -> Future[None]:
        """Hold these leases for `ttl` from now, even ones that had lapsed. A `ttl` of 0 frees them."""
        return self._start("renew", (slots,), (leases, _ms(ttl)))

    # Lifecycle

    @abstractmethod
    async def check(self) -> None:
        """Log a warning if the store is unreachable or may lose data."""

    @abstractmethod
    async def close(self) -> None:
        """Finish what was started, then let go of connections."""

    @abstractmethod
    def _start(
        self, kind: str, names: tuple[str, ...], arguments: tuple[Any, ...], values: Sequence[bytes] = ()
    ) -> Future[Any]:
        """Start one of the operations in lua/ and sqlite_operations.py."""


def _short_tag(tag: str) -> str:
    return hashlib.blake2b(tag.encode(), digest_size=4).hexdigest()


def _ms(seconds: float) -> int:
    return math.ceil(seconds * 1000)
