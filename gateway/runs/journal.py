"""A run's state in the store. Every save is a compare-and-set, so an owner that has lost the run cannot change it.

A journal that guards a write is never evicted, so it must stay small. A large result is therefore stored apart, as
content that may be evicted, and the log keeps only its start and all that write safety needs.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import msgspec

from gateway.core.messages import ToolResult
from gateway.runs import format1
from gateway.runs.state import CallEnded, Head, LogEntry, RunState
from gateway.store.base import Store
from gateway.store.formats import FORMAT, read_stored

_LARGE = 2000  # characters, above which a result is stored apart
_START = 500  # characters of such a result that the log keeps
_FOLLOWED_FOR = 60  # seconds within which a follower finds that a journal is gone
_decode_entry = msgspec.json.Decoder(LogEntry).decode


class Superseded(Exception):
    """Another try owns the run that this request belongs to."""


def read_head(value: bytes) -> Head:
    head = read_stored(value, Head)
    return format1.upgrade_journal(value)[0] if head.format == 1 else head


def shortened_result(result: ToolResult, length: int) -> ToolResult:
    """Without images, and with at most `length` characters of its text."""
    if len(result.text) <= length and not result.images:
        return result
    text, images = result.text[:length] + "\n[The rest of this result was not kept.]", len(result.images)
    return msgspec.structs.replace(result, text=text, images=[], images_removed=result.images_removed or images)


async def delete_large_results(store: Store, name: str) -> None:
    """Delete what a journal has stored apart, once no try will read it again."""
    tail = await store.tail(name, 0)
    entries = map(_decode_entry, tail.entries if tail else ())
    await asyncio.gather(
        *(store.put(each.whole, None, 0) for each in entries if type(each) is CallEnded and each.whole)
    )


async def changed_nothing(store: Store, state: RunState) -> bool:
    """Whether a run whose journal is gone made no write, given the last that was seen of it."""
    return not state.write_count or bool(await store.get(f"unwritten:{state.head.owner}"))


class Journal:
    """Its owner calls `save`, and a follower `refresh`."""

    def __init__(self, store: Store, name: str, state: RunState | None = None, version: str = "") -> None:
        """`version` is that of a stored run which this one is to replace."""
        self.name = name
        self.state = state or RunState(Head(""))
        self.version = version
        self._store = store
        self._stored = 0  # log entries known to be in the store
        self._saves_asked = self._saves_made = 0
        self._lock = asyncio.Lock()

    async def refresh(self) -> bool:
        """Read what the owner has added. False if the run is gone, or another has taken its name."""
        state = self.state
        tail = await self._store.tail(self.name, len(state.log))
        if not (tail and tail.value):
            return False
        head = read_head(tail.value)
        if state.head.id not in ("", head.id):
            return False
        if head.format == 1:
            entries = format1.upgrade_journal(tail.value)[1][len(state.log) :]
            head.format = FORMAT
        else:
            entries = [_decode_entry(entry) for entry in tail.entries[: head.length - len(state.log)]]
            await asyncio.gather(*(self._restore(each) for each in entries if type(each) is CallEnded and each.whole))
            self._stored = head.length
        for entry in entries:
            state.apply(entry)
        state.head, self.version = head, tail.version
        return True

    async def save(self, lifetime: float, content_lifetime: float) -> None:
        """Store the head and the new log entries. Calls that save at the same time share one round trip."""
        self._saves_asked = ticket = self._saves_asked + 1
        await asyncio.sleep(0)  # lets the round's other calls ask too
        async with self._lock:
            if self._saves_made >= ticket:
                return
            covered, state, start = self._saves_asked, self.state, self._stored
            state.head.length = length = len(state.log)
            # A finished run that changed nothing can safely run again, so all of it may be evicted.
            is_evictable = state.head.status == "done" and not state.must_not_restart
            new = [each if is_evictable else self._store_apart(each, content_lifetime) for each in state.log[start:]]
            head, entries = msgspec.json.encode(state.head), list(map(msgspec.json.encode, new))
            append = partial(self._store.append, self.name, head, entries, start, lifetime, content=is_evictable)
            await self._fenced(append)
            self._stored, self._saves_made = length, covered

    async def delete(self) -> None:
        """For a run that changed nothing. A follower may last have seen a write on its way, so that is noted first."""
        async with self._lock:
            if any(type(each) is CallEnded and each.result and each.result.write for each in self.state.log):
                await self._store.put(f"unwritten:{self.state.head.owner}", b"1", _FOLLOWED_FOR)
            with suppress(Superseded):
                await self._fenced(partial(self._store.put, self.name, None, 0))

    def _store_apart(self, entry: LogEntry, lifetime: float) -> LogEntry:
        """The entry as the log keeps it. A large result goes under a new name, which no earlier owner can overwrite."""
        if not (type(entry) is CallEnded and (result := entry.result) and (result.images or len(result.text) > _LARGE)):
            return entry
        name = f"journal-result:{self._store.new_id()}"
        self._store.put(name, msgspec.json.encode(result), lifetime, content=True)
        return CallEnded(entry.path, shortened_result(result, _START), name)

    async def _restore(self, entry: CallEnded) -> None:
        if record := await self._store.get(entry.whole):
            entry.result = msgspec.json.decode(record.value, type=ToolResult)

    async def _fenced(self, write: Callable[[str], Awaitable[str | None]]) -> None:
        """Call `write` with the version that it must find. Raises Superseded if the run has another owner."""
        while (version := await write(self.version)) is None:
            # An earlier save of ours may have been applied although its reply was lost.
            record = await self._store.get(self.name)
            if not (record and record.value) or read_head(record.value).owner != self.state.head.owner:
                raise Superseded
            self.version = record.version
        self.version = version
