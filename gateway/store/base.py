"""What a store must do. All times are seconds on the store's own clock, and everything expires.

Operations started in one turn of the event loop travel together, in one round trip, and apply in the order in which
they were started. None takes effect twice. Each returns a future, so a caller need not wait for it.
"""

from abc import ABC, abstractmethod
from asyncio import Future
from collections.abc import Mapping, Sequence

from msgspec import Struct

FORMAT = 1  # of the keys, tables and windows themselves; a store that holds a higher one is refused
BUCKETS = 64  # a window is kept in this many parts, so room comes back at most 1/64 of its length late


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
    errors = 0  # round trips that failed
    waived = 0  # checks of limits that `on_error: allow` went without

    # Records

    @abstractmethod
    def get(self, key: str) -> Future[Record | None]: ...

    @abstractmethod
    def put(self, key: str, value: bytes | None, ttl: float, expect: str | None = None) -> Future[str | None]:
        """Write (for None, delete) and return the new version, which is never reused. Durable once it returns.

        With `expect`, only if the version is still that one ("": if there is no record); else return None.
        """

    # Expiring indexes

    @abstractmethod
    def enter(self, index: str, member: str, value: bytes | None, ttl: float, keep: int = 10_000) -> Future[None]:
        """Add, update or (for None) remove a member. An update keeps its place. Past `keep`, the oldest go."""

    @abstractmethod
    def entries(self, index: str, limit: int = 10_000) -> Future[list[Entry]]:
        """The newest `limit` live members, in the order in which they were first put."""

    # Counters

    @abstractmethod
    def count(self, key: str, amounts: Mapping[str, int], ttl: float) -> Future[None]: ...

    @abstractmethod
    def counts(self, key: str) -> Future[dict[str, int]]: ...

    # Limits

    @abstractmethod
    def charge(self, claims: Sequence[Claim], lease: str = "", ttl: float = 0) -> Future[Verdict]:
        """Grant all of the claims or none. Slots are held in the name of `lease`, for `ttl`."""

    @abstractmethod
    def settle(self, changes: Sequence[Claim], stamp: int) -> Future[None]:
        """Correct windows, whatever their size: less comes off the charge made at `stamp`, and more counts from now."""

    @abstractmethod
    def renew(self, slots: str, leases: Sequence[str], ttl: float) -> Future[None]:
        """Hold these leases for `ttl` from now, even ones that had lapsed. A `ttl` of 0 frees them."""

    # Life

    @abstractmethod
    async def check(self) -> None:
        """Log a warning if the store is away or may lose data."""

    @abstractmethod
    async def close(self) -> None:
        """Finish what was started, then let go of connections."""
