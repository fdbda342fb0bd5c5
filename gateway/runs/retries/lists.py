"""The store's lists of the tries that share one caller and body. Reading them costs the same however many there are.

    runs:ID                   the root: the latest answered try and rejection, and which of the lists below exist
    runs:ID:running:WORKER    a list for each worker, so that one heartbeat vouches for all of its tries
    runs:ID:broken
    runs:ID:overtaking
    runs:ID:due               the retries that are due

To *publish* a list is to name it in the root, under a new value by which a reader can tell that it has changed. A try
lists itself before it reads the root, so of two that race, the later always sees the earlier.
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
from gateway.runs.retries.table import MARKED_WINDOW, RETRY_GRACE
from gateway.runs.retries.tries import EarlierTries, EarlierTry, TryKind, TryRecord
from gateway.store.base import Entry, Store
from gateway.store.formats import read_stored

BROKEN, OVERTAKING, ANSWERED = "broken", "overtaking", "last"  # the lists' stored names
_DUE, _REJECTED, _RUNNING = "due", "rejected", "running:"
_READ_AT_ONCE = 8

_Root = dict[str, tuple[str, Entry]]  # by member: the index that has it, and its entry


class TryLists:
    def __init__(self, store: Store, heartbeat: Heartbeat, principal: Principal, fingerprint: str) -> None:
        self.running = _RUNNING + heartbeat.worker  # the name of this worker's list
        self._store = store
        self._heartbeat = heartbeat
        self._root = f"runs:{digest(principal.id, fingerprint)}"
        old_name = format1.name_with_headers(principal, fingerprint)
        self._roots = [f"runs:{old_name}", self._root] if old_name else [self._root]
        self._lifetime = principal.key.loop.timeout + MARKED_WINDOW

    # Writing

    def add(self, list_name: str, record: TryRecord) -> asyncio.Future[None]:
        """Others find the try once the list has been published. An answered one is in the root, and found at once."""
        value = msgspec.json.encode(record)
        if list_name == ANSWERED:
            self._store.enter(self._root, ANSWERED, None, 0)  # so that its age counts from now
            return self._store.enter(self._root, ANSWERED, value, MARKED_WINDOW)
        lifetime = MARKED_WINDOW - record.backdated if list_name == BROKEN else self._lifetime
        return self._store.enter(self._index(list_name), record.owner, value, max(0, lifetime))

    def publish(self, list_name: str) -> asyncio.Future[None]:
        version = msgspec.json.encode(TryRecord(secrets.token_hex(6)))  # any new value, shaped as a record
        return self._store.enter(self._root, list_name, version, self._lifetime)

    def remove(self, list_name: str, owner: str) -> asyncio.Future[None]:
        return self._store.enter(self._index(list_name), owner, None, 0)

    async def remove_broken(self, broken: EarlierTry) -> None:
        await self.publish(BROKEN)
        await self._store.enter(broken.index, broken.member, None, 0)

    async def add_due(self, owner: str, seconds: float) -> None:
        await asyncio.gather(self._store.enter(self._index(_DUE), owner, b"1", seconds), self.publish(_DUE))

    def take_due(self) -> asyncio.Future[bool]:
        """Use up one due retry, and say whether there was one."""
        return self._store.take(self._index(_DUE))

    def note_rejection(self) -> asyncio.Future[None]:
        self._store.enter(self._root, _REJECTED, None, 0)  # so that its age counts from now
        return self._store.enter(self._root, _REJECTED, b"1", RETRY_GRACE)

    # Reading

    async def read(self, owner: str, arrived: float, *, all_rows: bool, publish: Iterable[str]) -> EarlierTries:
        """The tries other than `owner`, which came at `arrived`. The lists in `publish` are published first.

        Without `all_rows`, the caller has no use for running and answered tries, which spares some reads.
        """
        _, root = await asyncio.gather(asyncio.gather(*map(self.publish, publish)), self._read_root())
        while True:
            earlier, root_before = EarlierTries(), root
            if names := await self._lists_to_read(root, all_rows):
                await asyncio.gather(*(self._read_list(name, earlier, owner, arrived) for name in names))
                root = await self._read_root()
            if any(_version(root, name) != _version(root_before, name) for name in (BROKEN, OVERTAKING)):
                continue  # a try has moved between lists while they were read
            _add_from_root(root, earlier)
            if not await self._drop_outdated(earlier, all_rows):
                return earlier
            root = await self._read_root()

    async def others(self, list_name: str, owner: str) -> list[EarlierTry]:
        """The latest few tries in a list, apart from `owner`'s."""
        index = self._index(list_name)
        kind: TryKind = "broken" if list_name == BROKEN else "running"
        entries = await self._store.entries(index, _READ_AT_ONCE)
        return [_earlier_try(kind, index, entry) for entry in entries if entry.member != owner]

    async def _read_root(self) -> _Root:
        found = zip(self._roots, await asyncio.gather(*map(self._store.entries, self._roots)), strict=True)
        return {entry.member: (index, entry) for index, entries in found for entry in entries}

    async def _lists_to_read(self, root: _Root, all_rows: bool) -> list[str]:
        """Other workers' running tries always count, since they are broken ones if their worker has died."""
        names = [name for name in root if name in (BROKEN, OVERTAKING, _DUE) or name.startswith(_RUNNING)]
        worker = self._heartbeat.worker
        if not all_rows and _RUNNING + worker in names:
            await self._heartbeat.retry_failed_endings()
            names.remove(_RUNNING + worker)
        return names

    async def _read_list(self, name: str, earlier: EarlierTries, owner: str, arrived: float) -> None:
        if name == _DUE:
            earlier.retry_due = bool(await self._store.entries(self._index(name), 1))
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

    async def _drop_outdated(self, earlier: EarlierTries, with_answered: bool) -> bool:
        """Unlist tries whose run is gone, and broken ones whose run has a new owner. Returns whether there were any."""
        # A try is found twice if its client left and then its worker died.
        earlier.broken = list({each.record.owner: each for each in earlier.broken}.values())
        tries = [*earlier.broken, *earlier.overtaking, *(earlier.answered if with_answered else ())]
        journals = await asyncio.gather(*(self._store.get(each.record.journal) for each in tries))
        outdated = [
            each
            for each, journal in zip(tries, journals, strict=True)
            if not (journal and journal.value)
            or (each.kind == "broken" and read_head(journal.value).owner != each.record.owner)
        ]
        await asyncio.gather(*(self._store.enter(each.index, each.member, None, 0) for each in outdated))
        return bool(outdated)

    def _index(self, list_name: str) -> str:
        return f"{self._root}:{list_name}"


def _add_from_root(root: _Root, earlier: EarlierTries) -> None:
    for member, (index, entry) in root.items():
        if member == ANSWERED:
            earlier.answered.append(_earlier_try("answered", index, entry))
        elif member == _REJECTED:
            earlier.rejected_at = asyncio.get_running_loop().time() - entry.age
        elif member.startswith("journal:"):  # format 1 listed unfinished tries here
            earlier.broken.append(_earlier_try("broken", index, entry))


def _earlier_try(kind: TryKind, index: str, entry: Entry) -> EarlierTry:
    now = asyncio.get_running_loop().time()
    return EarlierTry(read_stored(entry.value, TryRecord), kind, entry.age, index, entry.member, now)


def _version(root: _Root, list_name: str) -> bytes | None:
    return root[list_name][1].value if list_name in root else None
