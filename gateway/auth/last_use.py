"""When each stored key was last used. Workers merge what they have seen into one record, in the background."""

import math
import time
from contextlib import suppress

import msgspec

from gateway.store.base import FOREVER, Store, StoreError

SAVE_EVERY = 10.0

_RECORD = "keys:last_use"
_decode = msgspec.msgpack.Decoder(dict[str, int]).decode


class LastUse:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved: dict[str, int] = {}
        self._saved_at = -math.inf

    def note(self, name: str) -> None:
        self._unsaved[name] = int(time.time())

    async def read(self) -> dict[str, int]:
        return (await self._merged())[0]

    async def save_if_due(self) -> None:
        if time.monotonic() > self._saved_at + SAVE_EVERY:
            await self.save()

    async def save(self) -> None:
        """Merge the unsaved times into the record. If that fails, they are kept for the next save."""
        if not self._unsaved:
            return
        with suppress(StoreError):
            times, version = await self._merged()
            if await self._store.put(_RECORD, msgspec.msgpack.encode(times), FOREVER, version):
                self._unsaved = {name: at for name, at in self._unsaved.items() if at > times.get(name, 0)}
                self._saved_at = time.monotonic()

    async def _merged(self) -> tuple[dict[str, int], str]:
        record = await self._store.get(_RECORD)
        times = _decode(record.value) if record else {}
        times |= {name: at for name, at in self._unsaved.items() if at > times.get(name, 0)}
        return times, record.version if record else ""
