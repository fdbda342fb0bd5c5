"""Makes charges in the store, and undoes one whose request was cancelled while it was under way."""

import asyncio
from asyncio import Future
from collections.abc import Sequence

from msgspec import structs

from gateway.limits.errors import store_unavailable
from gateway.limits.leases import LEASE_LIFE, NO_SLOT, Leases, Slot
from gateway.store.base import Claim, NotApplied, Store, StoreError, Verdict


class Ledger:
    def __init__(self, store: Store, fail_open: bool) -> None:
        self.store = store
        self._fail_open = fail_open
        self._leases = Leases(store)

    async def charge(self, claims: Sequence[Claim], *, write: bool = False) -> tuple[Verdict | None, Slot]:
        """Charge all claims or none. The verdict is None if the store is unreachable and `on_error` is `allow`."""
        slots = [claim.name for claim in claims if not claim.window_ms]
        lease = self.store.new_id() if slots else ""
        charging = self.store.charge(claims, lease, LEASE_LIFE)
        try:
            verdict = await asyncio.shield(charging)
        except (asyncio.CancelledError, StoreError) as error:
            for name in () if isinstance(error, NotApplied) else slots:
                self.store.renew(name, (lease,), 0)
            if not isinstance(error, StoreError):
                charging.add_done_callback(lambda charged: self._refund(claims, charged))
                raise
            if write or not self._fail_open:
                raise store_unavailable() from error
            self.store.waived += 1
            return None, NO_SLOT
        return verdict, self._leases.hold(lease, slots) if slots and verdict.granted else NO_SLOT

    def _refund(self, claims: Sequence[Claim], charged: Future[Verdict]) -> None:
        changes = [structs.replace(claim, amount=-claim.amount) for claim in claims if claim.window_ms]
        if changes and not charged.exception() and charged.result().granted:
            self.store.settle(changes, charged.result().stamp)
