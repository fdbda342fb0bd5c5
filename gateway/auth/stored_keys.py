"""Keys that are made at run time, and each worker's copy of them.

The store has one log, to which every change appends the key as it then stands. A worker reads on from where it left
off, so requests are let in from memory. A change is appended only if the log has not grown since it was read.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.auth.last_use import LastUse
from gateway.core.messages import Json
from gateway.core.tasks import cancel_and_wait
from gateway.store.base import FOREVER, NotApplied, Store, StoreError

SECRET_PREFIX = "tw-key-"
POLL_EVERY = 0.5
TRUSTED_FOR = 1.5  # seconds after a read for which a worker's copy may authorize a write

_LOG = "keys:log"
_CONFIGURED = "keys:configured"  # every name that a key in the config has had
PAGE = 1000
_SHORTEST_PAUSE = 0.02  # seconds between reads, which anyone can cause by sending an unknown secret


class StoredKey(Struct, frozen=True, omit_defaults=True):
    name: str
    fields: Json  # those of a key in the config, as they were given
    hashes: dict[str, float | None]  # its secrets' hashes, each with when it stops working (None: the current one)
    created_at: float
    created_by: str
    change: str = ""  # the id of its latest change, which sorts after those of its earlier ones
    expires_at: float | None = None
    revoked_at: float | None = None

    def is_later_than(self, other: "StoredKey") -> bool:
        """Whether it is a later state of the same key. Revoking is final."""
        if self.created_at != other.created_at:  # the store lost one key, and its name was then given to another
            return False
        return (bool(self.revoked_at), self.change) > (bool(other.revoked_at), other.change)

    @property
    def status(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= time.time() else "active"


_decode = msgspec.json.Decoder(StoredKey).decode


class _Copy:
    """The log as far as a worker has read it."""

    def __init__(self) -> None:
        self.by_name: dict[str, StoredKey] = {}  # with the revoked ones, whose names stay taken
        self.by_hash: dict[str, StoredKey] = {}
        self.length, self.last_entry, self.version = 0, b"", ""

    def add(self, entry: bytes) -> None:
        key = _decode(entry)
        for secret_hash in self.by_name[key.name].hashes if key.name in self.by_name else ():
            del self.by_hash[secret_hash]
        self.by_name[key.name] = key
        self.by_hash.update(dict.fromkeys(key.hashes, key))
        self.length, self.last_entry = self.length + 1, entry


class StoredKeys:
    def __init__(self, store: Store) -> None:
        self.last_use = LastUse(store)
        self._store = store
        self._copy = _Copy()
        self.by_name, self.by_hash = self._copy.by_name, self._copy.by_hash
        self._read_at = -math.inf  # the copy has every change that was stored before this
        self._reading = asyncio.Lock()
        self._failure: tuple[float, StoreError] | None = None
        self._unreserved: set[str] = set()
        self._polling: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._polling = asyncio.create_task(self._poll())

    async def close(self) -> None:
        await cancel_and_wait(self._polling)
        await self.last_use.save()

    async def refresh(self) -> None:
        """Read every change that was stored before this call. Concurrent callers share one read."""
        called_at = time.monotonic()
        async with self._reading:
            if self._read_at >= called_at:
                return
            if self._failure and self._failure[0] >= called_at:
                raise NotApplied(*self._failure[1].args)
            await asyncio.sleep(max(0, self._read_at + _SHORTEST_PAUSE - time.monotonic()))
            try:
                await self._read()
            except StoreError as error:
                self._failure = time.monotonic(), error
                raise

    async def confirm(self) -> None:
        """Make sure that the copy is recent enough to authorize a write. Raises StoreError if it cannot."""
        if time.monotonic() > self._read_at + TRUSTED_FOR:
            await self.refresh()
        if time.monotonic() > self._read_at + TRUSTED_FOR:
            raise NotApplied("it answers too slowly to confirm a key")

    async def change(self, make: Callable[[], StoredKey]) -> StoredKey:
        """Store the key that `make` returns. `make` is called again if another worker's change comes first."""
        async with self._reading:
            while True:
                await self._read()
                key = make()
                # A hybrid logical clock: the time, or just after the key's last change if this clock is behind that.
                microseconds = max(int(time.time() * 1e6), int(key.change[:13] or "0", 16) + 1)
                key = replace(key, change=f"{microseconds:013x}{self._store.new_id()}")
                if await self._append(self._copy, key):
                    return key

    def reserve_names(self, names: Iterable[str]) -> None:
        """Bar the names of the config's keys for good: a later key would get their memory, usage and approvals."""
        self._unreserved.update(names)

    async def reserved_names(self) -> list[str]:
        return [*self._unreserved, *await self._store.counts(_CONFIGURED)]

    async def _read(self) -> None:
        """Read the new entries. A page starts with the last one read, to notice a store that has lost data."""
        copy = self._copy
        while True:
            started = time.monotonic()
            tail = await self._store.tail(_LOG, max(0, copy.length - 1), PAGE)
            entries = tail.entries if tail else []
            if copy.length and entries[:1] != [copy.last_entry]:
                copy = _Copy()  # the old one serves until this one is whole
                continue
            for entry in entries[bool(copy.length) :]:
                copy.add(entry)
            copy.version = tail.version if tail else ""
            if len(entries) < PAGE and (copy is self._copy or await self._restore_lost_changes(copy)):
                self._copy, self.by_name, self.by_hash, self._read_at = copy, copy.by_name, copy.by_hash, started
                return

    async def _restore_lost_changes(self, copy: _Copy) -> bool:
        """Append what a store that has gone back in time lacks, so that no revoked key, secret or grant comes back.

        Returns False if another worker appended first.
        """
        for known in self.by_name.values():
            if (stored := copy.by_name.get(known.name)) and known.is_later_than(stored):
                # Each entry must be unique, since a worker knows its place in the log by the last one that it read.
                restored = replace(known, change=known.change + self._store.new_id())
                if not await self._append(copy, restored):
                    return False
        return True

    async def _append(self, copy: _Copy, key: StoredKey) -> bool:
        """Append the key to the log. Returns False if the log has grown since it was read."""
        entry = msgspec.json.encode(key)
        if version := await self._store.append(_LOG, b"", [entry], copy.length, FOREVER, copy.version):
            copy.add(entry)
            copy.version = version
        return bool(version)

    async def _poll(self) -> None:
        """Keep the copy current. An empty one needs no polling, since an unknown secret causes a read."""
        while True:
            with suppress(StoreError):
                if self.by_name or self._read_at < 0:
                    await self.refresh()
                await self.last_use.save_if_due()
                if names := dict.fromkeys(self._unreserved, 0):
                    await self._store.count(_CONFIGURED, names, FOREVER)
                    self._unreserved.difference_update(names)
            await asyncio.sleep(POLL_EVERY)
