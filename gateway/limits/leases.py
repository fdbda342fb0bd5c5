"""Renews the leases on this process's concurrency slots. Those of a process that has died run out."""

import asyncio
from asyncio import Future

from gateway.store.base import Store

LEASE_LIFE = 10.0
RENEW_EVERY = 2.5


class Leases:
    """This process's leases. The renewal timer keeps this object alive until all are freed, even after a reload."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: dict[str, list[str]] = {}  # the names of each lease's slots
        self._timer: asyncio.TimerHandle | None = None

    def hold(self, lease: str, names: list[str]) -> "Slot":
        self._held[lease] = names
        self._timer = self._timer or asyncio.get_running_loop().call_later(RENEW_EVERY, self._renew)
        return Slot(self, lease)

    def free(self, lease: str) -> Future[None] | None:
        """Free a lease's slots. The future is done when the store has freed all of them."""
        freeing = [self._store.renew(name, (lease,), 0) for name in self._held.pop(lease, ())]
        return freeing[-1] if freeing else None

    def _renew(self) -> None:
        by_name: dict[str, list[str]] = {}
        for lease, names in self._held.items():
            for name in names:
                by_name.setdefault(name, []).append(lease)
        for name, leases in by_name.items():
            self._store.renew(name, leases, LEASE_LIFE)
        self._timer = asyncio.get_running_loop().call_later(RENEW_EVERY, self._renew) if by_name else None


class Slot:
    """A request's or call's place under each `concurrent` limit that applies to it."""

    def __init__(self, leases: Leases | None = None, lease: str = "") -> None:
        self._leases = leases
        self._lease = lease

    def release(self) -> Future[None] | None:
        """Free the slot. It is safe to call this twice, and to ignore the future."""
        return self._leases.free(self._lease) if self._leases else None


NO_SLOT = Slot()
