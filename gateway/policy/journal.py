"""The journal of a run that writes, awaits approval or has an idempotency key.

It holds the run's rounds, and is saved by compare-and-set before each write leaves, with that write marked `unknown`.
So whoever resumes the run knows what may have been sent, and a replica that has lost the run stops at its next save.
"""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import msgspec
from msgspec import Struct

from gateway.policy.digest import digest
from gateway.policy.formats import FORMAT, read_stored
from gateway.policy.keys import Caller
from gateway.policy.pulse import Pulse
from gateway.policy.retries import RETRY_WINDOW, Lineage
from gateway.protocol.errors import ApiError
from gateway.protocol.events import Envelope
from gateway.protocol.large import aside_if_large
from gateway.protocol.request import ChatRequest
from gateway.protocol.turns import Round
from gateway.store.base import Store, StoreError

KEY_LIFETIME = 24 * 3600
_POLL = 0.05
_RESAVE = 60  # so that a journal's lifetime counts from about when its replica died


class Saved(Struct):
    id: str  # the idempotency keys and approvals of the run's calls are named after it
    format: int = FORMAT
    owner: str = ""
    intent: str = ""  # the request's digest
    envelope: tuple[str, str, int] = ("", "", 0)
    rounds: list[Round] = []
    done: bool = False


class Superseded(Exception):
    """Another run speaks for this request. Follow it."""


class Journal:
    """Costs nothing until it is opened or claimed."""

    def __init__(
        self,
        store: Store,
        caller: Caller,
        request: ChatRequest,
        envelope: Envelope,
        idempotency_key: str | None,
        sdk_retry: bool,
    ) -> None:
        self.saved = Saved(secrets.token_hex(12))
        self.owned = False
        self.followed = False
        self._store = store
        self._caller = caller
        self._request = request
        self._envelope = envelope
        self._idempotency_key = idempotency_key
        self._sdk_retry = sdk_retry
        self._arrived = asyncio.get_running_loop().time()
        self._superseded = False
        self._slot = ""  # where the journal is stored
        self._version = ""
        self._changes = self._saved_changes = 0
        self._lock = asyncio.Lock()
        self._pulse: Pulse | None = None
        self._lineage: Lineage | None = None
        self._resaving: asyncio.Task[None] | None = None

    @property
    def wrote(self) -> bool:
        return any(outcome and outcome.write for round in self.saved.rounds for outcome in round.outcomes)

    async def open(self) -> None:
        """Before the first round of a request that says it may be a retry. Raises Superseded if it is one."""
        if self._idempotency_key:
            await self.claim()
        elif self._sdk_retry:
            await self.look_back()

    async def look_back(self) -> None:
        """Raises Superseded if a request with no journal of its own is the retry of one that has."""
        if not self._slot and not self._idempotency_key and (slot := await (await self._start()).earlier_run()):
            self._yield_to(slot)

    async def claim(self) -> None:
        """Make sure that this run alone acts for its request, or raise Superseded."""
        async with self._lock:
            if self._superseded:
                raise Superseded
            if self.owned:
                return
            lineage, key = await self._start(), self._idempotency_key
            self._slot = f"journal:{digest(self._caller.id, key) if key else self.saved.id}"
            if key:
                await self._write()
            elif slot := await lineage.join(self._slot):
                self._yield_to(slot)
            self.owned = True

    async def save(self) -> None:
        """Store the rounds as they stand. Calls that save at the same time share the work."""
        self._changes += 1
        needed = self._changes
        await asyncio.sleep(0)
        async with self._lock:
            if not self.owned:
                raise Superseded
            if self._saved_changes < needed:
                await self._write()

    async def follow(self, on_wait: Callable[[], None]) -> None:
        """Wait until the other run is done, or take it over once its owner is gone."""
        while self._superseded:
            record = await self._store.get(self._slot)
            saved = read_stored(record.value, Saved) if record and record.value else None
            if saved and saved.intent != self.saved.intent:
                raise ApiError(422, _OTHER_BODY, code="idempotency_key_reused")
            if saved and not saved.done and await self._live().is_held_by_another(saved.owner):
                on_wait()
                await asyncio.sleep(_POLL)
                continue
            self._superseded, self.followed = False, saved is not None
            with suppress(Superseded):
                if record and saved:
                    await self._adopt(saved, record.version)
                else:  # it ended before any write, so this one starts afresh
                    self.saved, self._version = Saved(secrets.token_hex(12), intent=self.saved.intent), ""
                    await self.open()

    def client_left(self) -> None:
        if self._pulse:
            self._pulse.mark_left()

    async def finish(self) -> None:
        """Store the whole answer. Without it a retry would still repeat no write, so a failure here fails nothing."""
        if self.owned:
            self.saved.done = True
            with suppress(StoreError, Superseded):
                await self.save()

    async def suspend(self, *, failed: bool) -> None:
        """Leave an unfinished run for a retry to resume, or forget one that has nothing to resume."""
        if not self.owned or self.saved.done:
            return
        with suppress(StoreError, Superseded):
            if self.wrote or (self.saved.rounds and not failed):
                await self.save()
            else:
                self.owned = False
                await self._store.put(self._slot, None, 0, self._version)

    async def close(self, *, delivered: bool) -> None:
        if self._resaving:
            self._resaving.cancel()
        if delivered and self._lineage and self._slot and not self._idempotency_key:
            with suppress(StoreError):
                await self._lineage.delivered(self._slot)
        if self._pulse:
            self._pulse.stop()

    def _live(self) -> Pulse:
        if self._pulse is None:
            self._pulse = Pulse(self._store)
        return self._pulse

    async def _start(self) -> Lineage:
        if self._lineage is None:
            self.saved.intent = await aside_if_large(len(self._request.body), lambda: digest(self._request.intent()))
            name = digest(self._caller.id, self.saved.intent)
            self._lineage = Lineage(
                self._store, name, self._live(), self._sdk_retry, self._arrived, self._caller.key.loop.timeout
            )
        return self._lineage

    def _yield_to(self, slot: str) -> NoReturn:
        self._slot, self._superseded, self.owned = slot, True, False
        raise Superseded

    async def _adopt(self, saved: Saved, version: str) -> None:
        self.saved, self._version = saved, version
        if saved.envelope[0]:
            self._envelope.adopt(*saved.envelope)
        if not saved.done:
            await self._write()
            if self._lineage and not self._idempotency_key:
                await self._lineage.took_over(self._slot)

    async def _write(self) -> None:
        pulse, saved, changes = self._live(), self.saved, self._changes
        await pulse.start()
        saved.owner = pulse.owner
        saved.envelope = (self._envelope.id, self._envelope.model, self._envelope.created)
        binds_key = self._idempotency_key and (saved.done or self.wrote)
        lifetime = KEY_LIFETIME if binds_key else RETRY_WINDOW + _RESAVE
        value = msgspec.json.encode(saved)
        while (version := await self._store.put(self._slot, value, lifetime, self._version)) is None:
            # An earlier save of ours may have been applied although its reply was lost.
            record = await self._store.get(self._slot)
            if not (record and record.value) or read_stored(record.value, Saved).owner != pulse.owner:
                self._yield_to(self._slot)
            self._version = record.version
        self._version, self._saved_changes, self.owned = version, changes, True
        if self._resaving is None:
            self._resaving = asyncio.create_task(self._resave())

    async def _resave(self) -> None:
        while True:
            await asyncio.sleep(_RESAVE)
            with suppress(StoreError, Superseded):
                await self.save()


_OTHER_BODY = "This Idempotency-Key was used with another request body. Use a new key for a new request."
