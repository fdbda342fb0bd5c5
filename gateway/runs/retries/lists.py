"""The store's lists of the tries that share one caller and body. Reading them costs the same however many there are.

A root index holds the latest answered try, and names the other lists that exist: each worker's running tries, and the
broken, due and overtaking ones. A try lists itself before it reads the root, so of two that race, the later always sees
the earlier. A try is added to its new list before it leaves the old one, so it is never in neither.
"""

import asyncio
import secrets
from collections.abc import Iterable
from dataclasses import replace

import msgspec

from gateway.auth.principal import Principal
from gateway.core.digest import digest
from gateway.runs import format1
from gateway.runs.heartbeat import Heartbeat
from gateway.runs.journal import read_head
from gateway.runs.retries.table import MARKED_WINDOW, RETRY_GRACE, EarlierTries, Listed, Try, TryKind
from gateway.store.base import Entry, Store
from gateway.store.formats import read_stored

BROKEN, OVERTAKING, ANSWERED = "broken", "overtaking", "last"
_DUE, _REJECTED = "due", "rejected"
_RUNNING = "running:"
_READ_AT_ONCE = 8


class TryLists:
    def __init__(self, store: Store, heartbeat: Heartbeat, principal: Principal, fingerprint: str) -> None:
        self.running = _RUNNING + heartbeat.worker
        self._store = store
        self._heartbeat = heartbeat
        self._root = f"runs:{digest(principal.id, fingerprint)}"
        old_name = format1.name_with_headers(principal, fingerprint)
        self._roots = [f"runs:{old_name}", self._root] if old_name else [self._root]
        self._lifetime = principal.key.loop.timeout + MARKED_WINDOW

    def add(self, list_name: str, entry: Try) -> asyncio.Future[None]:
        """Others find the entry once the list has been published."""
        value = msgspec.json.encode(entry)
        if list_name == ANSWERED:
            self._store.enter(self._root, ANSWERED, None, 0)  # so that its age counts from now
            return self._store.enter(self._root, ANSWERED, value, MARKED_WINDOW)
        lifetime = MARKED_WINDOW - entry.backdated if list_name == BROKEN else self._lifetime
        return self._store.enter(self._index(list_name), entry.owner, value, max(0, lifetime))

    def publish(self, list_name: str) -> asyncio.Future[None]:
        """Name a list in the root, under a new value by which a reader can tell that it has changed."""
        return self._store.enter(self._root, list_name, msgspec.json.encode(Try(secrets.token_hex(6))), self._lifetime)

    def remove(self, list_name: str, owner: str) -> asyncio.Future[None]:
        return self._store.enter(self._index(list_name), owner, None, 0)

    async def remove_broken(self, listed: Listed) -> None:
        await self.publish(BROKEN)
        await self._store.enter(listed.index, listed.member, None, 0)

    async def add_due(self, owner: str, seconds: float) -> None:
        await asyncio.gather(self._store.enter(self._index(_DUE), owner, b"1", seconds), self.publish(_DUE))

    def note_rejection(self) -> asyncio.Future[None]:
        return self._store.enter(self._root, _REJECTED, b"1", RETRY_GRACE)

    def take_due(self) -> asyncio.Future[bool]:
        return self._store.take(self._index(_DUE))

    async def read(self, owner: str, arrived: float, *, with_running: bool, publish: Iterable[str]) -> EarlierTries:
        """The tries other than `owner`'s. Those of a worker that has not beaten since `arrived` count as broken."""
        _, roots = await asyncio.gather(asyncio.gather(*map(self.publish, publish)), self._read_roots())
        while True:
            earlier, before = EarlierTries(), roots
            names = [name for name in roots if name in (BROKEN, OVERTAKING, _DUE) or name.startswith(_RUNNING)]
            worker = self._heartbeat.worker
            if not with_running and _RUNNING + worker in names:
                await self._heartbeat.dead_for(worker, arrived)  # records the endings that this worker still holds
                names.remove(_RUNNING + worker)
            if names:
                await asyncio.gather(*(self._read_list(name, earlier, owner, arrived) for name in names))
                roots = await self._read_roots()
            if any(_value(roots, name) != _value(before, name) for name in (BROKEN, OVERTAKING)):
                continue
            earlier.rejected = _REJECTED in roots
            for member, (root, entry) in roots.items():
                if member == ANSWERED:
                    earlier.answered.append(_listed("answered", root, entry))
                elif member.startswith("journal:"):  # format 1 listed unfinished tries here
                    earlier.broken.append(_listed("broken", root, entry))
            if not await self._drop_outdated(earlier, with_running):
                return earlier
            roots = await self._read_roots()

    async def _read_roots(self) -> dict[str, tuple[str, Entry]]:
        found = zip(self._roots, await asyncio.gather(*map(self._store.entries, self._roots)), strict=True)
        return {entry.member: (root, entry) for root, entries in found for entry in entries}

    async def _read_list(self, name: str, earlier: EarlierTries, owner: str, arrived: float) -> None:
        index = self._index(name)
        if name == _DUE:
            earlier.retry_due = bool(await self._store.entries(index, 1))
            return
        tries = await self.others(name, owner)
        if name == BROKEN:
            earlier.broken += tries
        elif name == OVERTAKING:
            earlier.overtaking += tries
        elif tries and (dead_for := await self._heartbeat.dead_for(name.removeprefix(_RUNNING), arrived)) is not None:
            for each in await self.others(name, owner):  # read again, since some may have ended meanwhile
                earlier.broken.append(replace(each, kind="broken", age=min(each.age, dead_for)))
        else:
            earlier.running += tries

    async def others(self, list_name: str, owner: str) -> list[Listed]:
        """The latest few tries in a list, apart from `owner`'s."""
        index = self._index(list_name)
        kind: TryKind = "broken" if list_name == BROKEN else "running"
        entries = await self._store.entries(index, _READ_AT_ONCE)
        return [_listed(kind, index, entry) for entry in entries if entry.member != owner]

    async def _drop_outdated(self, earlier: EarlierTries, with_answered: bool) -> bool:
        """Unlist tries whose run is gone, and broken ones whose run has a new owner. Returns whether there were any."""
        broken = {each.entry.owner: each for each in earlier.broken}  # one whose client left is still running, too
        earlier.broken = list(broken.values())
        tries = [*earlier.broken, *earlier.overtaking, *(earlier.answered if with_answered else ())]
        records = await asyncio.gather(*(self._store.get(each.entry.journal) for each in tries))
        outdated = [
            each
            for at, (each, record) in enumerate(zip(tries, records, strict=True))
            if not (record and record.value) or (at < len(broken) and read_head(record.value).owner != each.entry.owner)
        ]
        await asyncio.gather(*(self._store.enter(each.index, each.member, None, 0) for each in outdated))
        return bool(outdated)

    def _index(self, list_name: str) -> str:
        return f"{self._root}:{list_name}"


def _listed(kind: TryKind, index: str, entry: Entry) -> Listed:
    now = asyncio.get_running_loop().time()
    return Listed(read_stored(entry.value, Try), kind, entry.age, index, entry.member, now)


def _value(roots: dict[str, tuple[str, Entry]], name: str) -> bytes | None:
    return roots[name][1].value if name in roots else None
