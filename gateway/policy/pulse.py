"""A short-lived record that says that the owner of some work is alive, and whether its client is still there."""

import asyncio
import secrets
from contextlib import suppress

from gateway.store.base import Store, StoreError

LEFT = b"left"
_BEAT = 1.0
_LEASE = 5.0


class Pulse:
    def __init__(self, store: Store) -> None:
        self.owner = secrets.token_hex(12)
        self._store = store
        self._state = b"running"
        self._beating: asyncio.Task[None] | None = None

    async def start(self) -> None:
        if self._beating is None:
            self._beating = asyncio.create_task(self._keep_beating())
            await self._beat()

    def mark_left(self) -> None:
        self._state = LEFT
        if self._beating:
            self._beat()

    def stop(self) -> None:
        if self._beating:
            self._beating.cancel()
            self._beating = None
            self._store.put(f"pulse:{self.owner}", None, 0)

    async def state_of(self, owner: str) -> bytes | None:
        record = await self._store.get(f"pulse:{owner}")
        return record.value if record else None

    async def is_held_by_another(self, owner: str) -> bool:
        return owner != self.owner and await self.state_of(owner) is not None

    def _beat(self) -> asyncio.Future[str | None]:
        return self._store.put(f"pulse:{self.owner}", self._state, _LEASE)

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(_BEAT)
            with suppress(StoreError):
                await self._beat()
