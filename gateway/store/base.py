"""What a store must do. All times are seconds on the store's own clock, and everything expires.

Operations started in one turn of the event loop travel together, in one round trip, and apply in the order in which
they were started. None is ever applied twice. Each returns a future, so a caller need not wait for it.
"""

from abc import ABC, abstractmethod
from asyncio import Future
from collections.abc import Mapping

from msgspec import Struct


class StoreError(Exception):
    """The store is away. The operation may or may not have been applied."""


class Record(Struct):
    value: bytes
    version: str


class Entry(Struct):
    member: str
    value: bytes
    age: float  # since the member was first put


class Store(ABC):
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

    @abstractmethod
    async def close(self) -> None:
        """Finish what was started, then let go of connections."""
