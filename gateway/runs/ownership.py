"""Makes sure that one try at a time acts for a request, and that its retries get the same run.

A try begins with a run of its own in memory. To write, it *claims* that run by storing its journal. If the journal's
name is taken (an Idempotency-Key names it), or the retry detector finds an earlier try, it is `Superseded`. It then
*joins* that run: it follows the journal while the owner is at work, and takes it over once the owner has stopped.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from gateway.core.backoff import Backoff
from gateway.core.errors import CLIENT_LEFT, ApiError
from gateway.core.events import Envelope
from gateway.runs import format1
from gateway.runs.heartbeat import Heartbeat
from gateway.runs.identity import RequestIdentity, journal_name
from gateway.runs.journal import Journal, Superseded
from gateway.runs.retries.detector import RetryDetector
from gateway.runs.retries.errors import PossibleDuplicate, invites_retry
from gateway.runs.retries.table import MARKED_WINDOW
from gateway.runs.state import Head, RunState
from gateway.store.base import Store, StoreError

KEY_LIFETIME = 24 * 3600
_OTHER_BODY = "This Idempotency-Key was used with another request body. Use a new key for a new request."


class Ownership:
    """One try's hold on its run. It costs the store nothing until it is opened or claimed."""

    def __init__(
        self,
        store: Store,
        heartbeat: Heartbeat,
        identity: RequestIdentity,
        envelope: Envelope,
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_wait` is called when the try starts to wait for another."""
        self.state = RunState(Head(secrets.token_hex(12)))
        self.following = False  # `state` is a copy of what another try is still working on
        # A background run is stopped and resumed at will, so its journal is always kept, and for this many seconds.
        self.background = 0.0
        self._store = store
        self._heartbeat = heartbeat
        self._identity = identity
        self._envelope = envelope
        self._on_wait = on_wait
        self._id = f"{heartbeat.worker}:{self.state.head.id}"
        self._arrived = asyncio.get_running_loop().time()
        self._lock = asyncio.Lock()
        self._backoff = Backoff()
        self._own: Journal | None = None  # the journal that it owns
        self._other: Journal | None = None  # or the one that it has been superseded by
        self._has_claimed = False  # its claim held, so that it was free to write
        self._beats = self._has_left = False
        self._refusal: PossibleDuplicate | None = None
        self._detector: RetryDetector | None = None  # never for a try with an Idempotency-Key

    # Leading a run

    async def open(self, *, look_now: bool = False) -> None:
        """Before the first round. Raises Superseded or PossibleDuplicate if the try is known by now as a retry.

        An unmarked try is otherwise looked into at its first write, so that one which never writes costs nothing.
        """
        if self._identity.idempotency_key:
            await self.claim()
        elif (self._identity.marked or look_now) and not (self._own or self._other or self._refusal):
            await self._look_for_earlier()

    async def claim(self) -> None:
        """Before the first write or approval: become the run's owner, or raise Superseded or PossibleDuplicate."""
        async with self._lock:
            if self._refusal:
                raise self._refusal
            if not (self._other or (self._own and self._has_claimed)):
                await self._claim()
            if not self._own:
                raise Superseded

    async def save(self) -> None:
        if not (journal := self._own):
            raise Superseded
        head, envelope = self.state.head, self._envelope
        if not head.envelope[0]:
            head.envelope = (envelope.id, envelope.model, envelope.created)
        lifetime = MARKED_WINDOW + (self._identity.principal.key.loop.timeout if head.is_open else 0)
        # A long result is stored once, so it must last for as long as later saves may keep the journal.
        content_lifetime = lifetime + (KEY_LIFETIME if self._identity.idempotency_key else MARKED_WINDOW)
        if self._identity.idempotency_key and (self.state.writes or head.status == "done"):
            lifetime = max(lifetime, KEY_LIFETIME)
        try:
            await journal.save(lifetime + self.background, content_lifetime + self.background)
        except Superseded:
            self._own, self._other = None, journal
            raise

    async def _claim(self, replaces: str = "") -> None:
        """`replaces` is the version of a journal that has the name but is free to be replaced."""
        principal, key, head = self._identity.principal, self._identity.idempotency_key, self.state.head
        head.fingerprint = await self._identity.fingerprint()
        head.headers, head.owner = principal.header_digests, self._id
        if not self._own:
            name = f"journal:{head.id}"
            if key:
                name = await format1.keyed_journal(self._store, principal, key) or journal_name(principal, key)
            self._own = Journal(self._store, name, self.state, replaces)
            self._start_beating()
        name = self._own.name
        await self.save()
        if not key:
            await self._look_for_earlier(name)
        self._has_claimed = True

    async def _look_for_earlier(self, own_journal: str = "") -> None:
        try:
            earlier = await (await self._get_detector()).find_earlier(self._on_wait, own_journal)
        except PossibleDuplicate as refusal:
            self._refuse(refusal)
        if earlier:
            self._discard_journal()
            self._other = Journal(self._store, earlier.record.journal)
            raise Superseded

    def _refuse(self, refusal: PossibleDuplicate) -> NoReturn:
        self._discard_journal()
        self._refusal = refusal
        raise refusal

    def _discard_journal(self) -> Awaitable[object]:
        journal, self._own = self._own, None
        return self._heartbeat.record(journal.delete) if journal else asyncio.gather()

    def _start_beating(self) -> None:
        if not self._beats:
            self._beats = True
            self._heartbeat.acquire()

    async def _get_detector(self) -> RetryDetector:
        if self._detector is None:
            body = await self._identity.fingerprint()
            self._detector = RetryDetector(self._store, self._heartbeat, self._identity, body, self._id, self._arrived)
        return self._detector

    # Joining another try's run

    async def join(self) -> None:
        """After Superseded: take the other run over, or follow it from its first round, or start afresh without it."""
        assert self._other
        self._on_wait()
        if self._detector:
            await self._detector.unlist()
        if self._has_claimed and not self._identity.identifies_caller:
            raise PossibleDuplicate  # it stalled, and its run may have gone to anyone
        self._other = Journal(self._store, self._other.name)
        await self._catch_up()
        while self.following and not self.state.rounds:
            await self._backoff.pause()
            await self._catch_up()

    async def await_news(self) -> None:
        """While following: read the journal again after a while. Raises Superseded if the run is gone."""
        followed = self.state
        await self._backoff.pause()
        await self._catch_up()
        if self.state is not followed:
            raise Superseded

    async def _catch_up(self) -> None:
        """Read the other run's journal, and take the run over unless its owner is still at work."""
        journal, identity, listed = self._other, self._identity, self._detector and self._detector.earlier
        assert journal
        while await journal.refresh():
            head, version = journal.state.head, journal.version
            is_going = head.is_open and head.owner != self._id and await self._heartbeat.is_alive(head.owner)
            if head.fingerprint != await identity.fingerprint():
                if is_going or journal.state.must_not_restart or head.status == "done":
                    raise ApiError(422, _OTHER_BODY, code="idempotency_key_reused")
                return await self._start_afresh(version)  # it broke off before any write, which frees its key
            if header := identity.principal.differing_header(head.headers):
                self._refuse(PossibleDuplicate.for_header(header))
            if listed and not identity.identifies_caller and (is_going or head.owner != listed.record.owner):
                await self._backoff.pause()
                return await self._start_afresh()  # it must look at how things stand now
            if is_going or (head.status == "done" and identity.idempotency_key):
                return self._adopt(journal.state, following=is_going)
            with suppress(Superseded):
                return await self._take_over(journal)
        return await self._start_afresh()

    async def _take_over(self, journal: Journal) -> None:
        before, detector = self.state, self._detector
        self._start_beating()
        if detector:
            await detector.begin_takeover(journal)
        # It counts as the owner from here, since a save whose reply is lost may have made it so.
        self.state, self._own, self._other = journal.state, journal, None
        self.state.resume(self._id)
        try:
            await self.save()
        except Superseded:
            self.state = before
            if detector:
                await detector.unlist()
            raise
        self._has_claimed = True
        self._adopt(journal.state, following=False)
        if detector:
            await detector.end_takeover()

    async def _start_afresh(self, replaces: str = "") -> None:
        if self.state.writes:
            raise StoreError("it has lost the journal of a run that wrote")
        self._adopt(RunState(Head(secrets.token_hex(12))), following=False)
        self._other, self._has_claimed = None, False
        await (self._claim(replaces) if self._identity.idempotency_key else self.open())

    def _adopt(self, state: RunState, *, following: bool) -> None:
        self.state, self.following = state, following
        if state.head.envelope[0] and not (envelope := self._envelope).id:
            envelope.id, envelope.model, envelope.created = state.head.envelope

    # Ending

    def client_left(self) -> None:
        """A retry may come while a write is still being finished, and must not take this try for a stranger's."""
        self._has_left = True
        if self._own and self._detector and self.state.must_not_restart:
            self._detector.list_as_broken(self._own, expects_retry=True)

    async def finish(self) -> None:
        """Store the whole answer. Without it a retry would still repeat no write, so a failure here fails nothing."""
        if self._own and self.state.head.is_open:
            self.state.finish()
            await self._heartbeat.record(self._save_ending)

    async def fail(self, error: ApiError, *, may_write: bool) -> None:
        """Before the client hears of an error: leave the run for a retry to resume, or forget it if it did nothing."""
        state, journal, record = self.state, self._own, self._heartbeat.record
        if journal and (state.must_not_restart or self.background or not state.head.is_open):
            if state.head.is_open:
                state.stop("cancelled" if error.status == CLIENT_LEFT else "failed")
            await record(self._save_ending)
            if self._detector:
                await self._detector.list_as_broken(journal, expects_retry=invites_retry(error))
            return
        if self._detector:
            await record(self._detector.unlist)
        await self._discard_journal()
        if may_write and not self._identity.idempotency_key:
            with suppress(ApiError):  # a body that cannot be read has no equal that wrote
                await record(partial((await self._get_detector()).note_failure, error), optional=True)

    async def close(self, *, delivered: bool) -> None:
        """Runs once the response has been sent, or sending has failed."""
        if self._own and self._detector and self.state.head.status == "done":
            if delivered:
                await self._detector.list_as_answered(self._own)
            else:
                await self._detector.list_as_broken(self._own, expects_retry=self._has_left)
        if self._beats:
            self._heartbeat.release()

    async def _save_ending(self) -> None:
        with suppress(Superseded):
            await self.save()
