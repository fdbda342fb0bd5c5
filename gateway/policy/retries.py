"""Tells a retry from a new intent, among requests with the same caller and body and no idempotency key."""

import asyncio

import msgspec
from msgspec import Struct

from gateway.policy.formats import FORMAT, read_stored
from gateway.policy.pulse import LEFT, Pulse
from gateway.store.base import Entry, Store

RETRY_WINDOW = 600  # after a run whose client did not get the answer
SDK_RETRY_WINDOW = 60  # after one whose client seemed to
_POLL = 0.02
_LAST = "last"


class _Listed(Struct):
    slot: str
    owner: str = ""  # none once the answer has been delivered
    begun_by_retry: bool = False
    format: int = FORMAT


class Lineage:
    """The runs of one caller and body, listed in the order in which they came to their first write.

    The store fixes that order, so of two runs that race, the later always sees the earlier.
    """

    def __init__(self, store: Store, name: str, pulse: Pulse, sdk_retry: bool, arrived: float, timeout: float) -> None:
        self._store = store
        self._index = f"runs:{name}"
        self._pulse = pulse
        self._sdk_retry = sdk_retry
        self._arrived = arrived
        self._lifetime = timeout + 2 * RETRY_WINDOW
        self._begun_by_retry = sdk_retry

    async def join(self, slot: str) -> str | None:
        """List a run, unless it is a retry: then return the slot of the journal that it must follow."""
        await self._pulse.start()
        await self._enter(slot, _Listed(slot, self._pulse.owner, self._sdk_retry))
        if earlier := await self.earlier_run(slot):
            await self._enter(slot, None)
        return earlier

    async def earlier_run(self, own_slot: str = "") -> str | None:
        while listed := await self._candidate(own_slot):
            member, run = listed
            record = await self._store.get(run.slot)
            if record and record.value:
                self._begun_by_retry = run.begun_by_retry
                return run.slot
            if run.owner and await self._pulse.is_held_by_another(run.owner):
                await asyncio.sleep(_POLL)  # it is between joining and its first save
            # Its journal has expired, or was never saved. The empty record keeps a stalled owner from saving it now.
            elif record or await self._store.put(run.slot, b"", self._lifetime, ""):
                await self._enter(member, None)
        return None

    async def took_over(self, slot: str) -> None:
        await self._enter(slot, _Listed(slot, self._pulse.owner, self._begun_by_retry))

    async def delivered(self, slot: str) -> None:
        """Only the last answer stays listed, and those whose first request may yet turn up."""
        await asyncio.gather(
            self._enter(_LAST, None),  # so that its age counts from now
            self._enter(_LAST, _Listed(slot)),
            self._enter(slot, _Listed(slot, begun_by_retry=True) if self._begun_by_retry else None),
        )

    def _enter(self, member: str, run: _Listed | None) -> asyncio.Future[None]:
        return self._store.enter(self._index, member, msgspec.json.encode(run) if run else None, self._lifetime)

    async def _candidate(self, own_slot: str) -> tuple[str, _Listed] | None:
        entries = await self._store.entries(self._index)
        own_place = next((place for place, entry in enumerate(entries) if entry.member == own_slot), len(entries))
        earlier = entries[:own_place] + [entry for entry in entries[own_place:] if entry.member == _LAST]
        runs = [(entry, read_stored(entry.value, _Listed)) for entry in earlier]
        open_runs = [(entry, run) for entry, run in runs if run.owner]
        states = await asyncio.gather(*(self._pulse.state_of(run.owner) for _, run in open_runs))
        abandoned = [listed for listed, state in zip(open_runs, states, strict=True) if state in (None, LEFT)]
        if abandoned:  # a run that has just delivered its answer has no pulse either, but it left the list first
            still_listed = {entry.value for entry in await self._store.entries(self._index)}
            abandoned = [(entry, run) for entry, run in abandoned if entry.value in still_listed]
        repeated = [listed for listed in open_runs + runs if self._repeats(*listed)]
        return next(((entry.member, run) for entry, run in abandoned + repeated), None)

    def _repeats(self, entry: Entry, run: _Listed) -> bool:
        """Whether this request and a run that has, or had, a client are one intent."""
        waited = asyncio.get_running_loop().time() - self._arrived
        if entry.member == _LAST:
            return self._sdk_retry and entry.age < waited + SDK_RETRY_WINDOW
        overtaken_by_own_retry = run.begun_by_retry and entry.age < waited
        return overtaken_by_own_retry or (self._sdk_retry and bool(run.owner))
