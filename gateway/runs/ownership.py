"""Makes sure that one try at a time acts for a request, and that its retries get the same run.

A *try* is one HTTP request. It begins with a run of its own, in memory. Before its first write it *claims* that run, by
storing its journal. If an earlier try has the same Idempotency-Key, or the retry detector finds one, it is `Superseded`
instead, and *joins* that try's run: it follows the journal while its owner is at work, and then takes it over.

    in memory ---- claim ----> owning ---- finish, fail ----> ended
        |                       |  ^
        | Superseded            |  | take over
        v                       |  |
     joining <--- Superseded ---+  |
        +--------------------------+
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
from gateway.runs.journal import Journal, Superseded, changed_nothing
from gateway.runs.retries.detector import RetryDetector
from gateway.runs.retries.errors import PossibleDuplicate, invites_retry
from gateway.runs.retries.table import MARKED_WINDOW
from gateway.runs.state import Head, RunState
from gateway.store.base import Store, StoreError

IDEMPOTENCY_TTL = 24 * 3600
_OTHER_BODY = "This Idempotency-Key was used with another request body. Use a new key for a new request."


class Ownership:
    """One try's hold on its run. It costs the store nothing until a retry is suspected or the run is claimed."""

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
        self.background_ttl = 0.0
        self._store = store
        self._heartbeat = heartbeat
        self._identity = identity
        self._envelope = envelope
        self._on_wait = on_wait
        self._id = f"{heartbeat.worker}:{self.state.head.id}"
        self._arrived = asyncio.get_running_loop().time()
        self._lock = asyncio.Lock()
        self._backoff = Backoff()
        self._detector: RetryDetector | None = None  # never for a try with an Idempotency-Key
        # At most one of these three is set.
        self._owned: Journal | None = None
        self._to_join: Journal | None = None
        self._refusal: PossibleDuplicate | None = None
        self._has_claimed = False  # no earlier try was found when it claimed the run, so it has been free to write
        self._is_beating = self._has_left = False

    @property
    def is_background(self) -> bool:
        return self.background_ttl > 0

    # Leading a run

    async def raise_if_retry(self, *, look_now: bool = False) -> None:
        """Before the first round: raise Superseded or PossibleDuplicate if the try is already known to be a retry.

        Unless told to `look_now`, an unmarked try is checked only by `claim`, so one that never writes costs nothing.
        """
        if self._identity.idempotency_key:
            await self.claim()
        elif (self._identity.marked or look_now) and not (self._owned or self._to_join or self._refusal):
            await self._look_for_earlier()

    async def claim(self) -> None:
        """Before the first write or approval: become the run's owner, or raise Superseded or PossibleDuplicate."""
        async with self._lock:
            if self._refusal:
                raise self._refusal
            if not (self._to_join or (self._owned and self._has_claimed)):
                await self._claim()
            if not self._owned:
                raise Superseded

    async def save(self) -> None:
        """Store what the run has added. Raises Superseded if another try owns it by now."""
        if not (journal := self._owned):
            raise Superseded
        head, envelope = self.state.head, self._envelope
        if not head.envelope[0]:
            head.envelope = (envelope.id, envelope.model, envelope.created)
        try:
            await journal.save(*self._lifetimes())
        except Superseded:
            self._owned, self._to_join = None, journal
            raise

    def _lifetimes(self) -> tuple[float, float]:
        """The seconds for which the journal is kept, and those for which its long results are."""
        head, is_keyed = self.state.head, bool(self._identity.idempotency_key)
        journal = MARKED_WINDOW + (self._identity.principal.key.loop.timeout if head.is_open else 0)
        # A long result is stored once, so it must last for as long as later saves may keep the journal.
        results = journal + (IDEMPOTENCY_TTL if is_keyed else MARKED_WINDOW)
        if is_keyed and (self.state.write_count or head.status == "done"):
            journal = max(journal, IDEMPOTENCY_TTL)
        return journal + self.background_ttl, results + self.background_ttl

    async def _claim(self, replaces: str = "") -> None:
        """`replaces` is the version of a journal that has the name but is free to be replaced."""
        principal, key, head = self._identity.principal, self._identity.idempotency_key, self.state.head
        head.fingerprint = await self._identity.fingerprint()
        head.headers, head.owner = principal.header_digests, self._id
        if not self._owned:
            name = f"journal:{head.id}"
            if key:
                name = await format1.keyed_journal(self._store, principal, key) or journal_name(principal, key)
            self._owned = Journal(self._store, name, self.state, replaces)
            self._start_beating()
        name = self._owned.name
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
            self._to_join = Journal(self._store, earlier.record.journal)
            raise Superseded

    def _refuse(self, refusal: PossibleDuplicate) -> NoReturn:
        self._discard_journal()
        self._refusal = refusal
        raise refusal

    def _discard_journal(self) -> Awaitable[object]:
        journal, self._owned = self._owned, None
        return self._heartbeat.store_ending(journal.delete) if journal else asyncio.gather()

    def _start_beating(self) -> None:
        if not self._is_beating:
            self._is_beating = True
            self._heartbeat.acquire()

    async def _get_detector(self) -> RetryDetector:
        if self._detector is None:
            body = await self._identity.fingerprint()
            self._detector = RetryDetector(self._store, self._heartbeat, self._identity, body, self._id, self._arrived)
        return self._detector

    # Joining another try's run

    async def join(self) -> None:
        """After Superseded: take the other run over, or follow it from its first round, or start afresh without it."""
        if not self._to_join:  # `poll` has found the run gone, and has started afresh
            return
        self._on_wait()
        if self._detector:
            await self._detector.unlist()
        if self._has_claimed and not self._identity.identifies_caller:
            raise PossibleDuplicate  # it stalled, and its run may have gone to anyone
        self._to_join = Journal(self._store, self._to_join.name)
        await self._catch_up()
        while self.following and not self.state.rounds:
            await self._backoff.pause()
            await self._catch_up()

    async def poll(self) -> None:
        """While following: read the journal again after a while. Raises Superseded if the run is gone."""
        followed = self.state
        await self._backoff.pause()
        await self._catch_up()
        if self.state is not followed:
            raise Superseded

    async def _catch_up(self) -> None:
        """Read the other run's journal, and act on how it stands. If another try takes it over first, read it again.

        Refuse if its body or caller differs, follow if its owner is alive, replay if it is done and has an
        Idempotency-Key, and start afresh if it is gone or free. Otherwise take it over.
        """
        journal, identity, earlier = self._to_join, self._identity, self._detector and self._detector.earlier
        assert journal
        while await journal.refresh():
            head, version = journal.state.head, journal.version
            owner_is_alive = head.is_open and head.owner != self._id and await self._heartbeat.is_alive(head.owner)
            if head.fingerprint != await identity.fingerprint():  # only an Idempotency-Key can lead here
                if owner_is_alive or journal.state.must_not_restart or head.status == "done":
                    raise ApiError(422, _OTHER_BODY, code="idempotency_key_reused")
                return await self._start_afresh(version)  # it broke off before any write, which frees its key
            if header := identity.principal.differing_header(head.headers):
                self._refuse(PossibleDuplicate.for_header(header))
            if earlier and not identity.identifies_caller and (owner_is_alive or head.owner != earlier.record.owner):
                # The broken run has gone to another try, which may be a stranger's, so the table must decide again.
                await self._backoff.pause()
                return await self._start_afresh()
            if owner_is_alive or (head.status == "done" and identity.idempotency_key):
                return self._adopt(journal.state, following=owner_is_alive)
            with suppress(Superseded):
                return await self._take_over(journal)
        return await self._start_afresh()  # the journal is gone

    async def _take_over(self, journal: Journal) -> None:
        before, detector = self.state, self._detector
        self._start_beating()
        if detector:
            await detector.begin_takeover(journal)
        # It counts as the owner from here, since a save whose reply is lost may have made it so.
        self.state, self._owned, self._to_join = journal.state, journal, None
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
        """Give up joining, and begin a new run as if the try had just arrived."""
        if not await changed_nothing(self._store, self.state):
            raise StoreError("it has lost the journal of a run that wrote")
        self._adopt(RunState(Head(secrets.token_hex(12))), following=False)
        self._to_join, self._has_claimed = None, False
        await (self._claim(replaces) if self._identity.idempotency_key else self.raise_if_retry())

    def _adopt(self, state: RunState, *, following: bool) -> None:
        """Make this the try's run, and give its answer the id that earlier tries gave it."""
        self.state, self.following = state, following
        if state.head.envelope[0] and not (envelope := self._envelope).id:
            envelope.id, envelope.model, envelope.created = state.head.envelope

    # Ending

    def client_left(self) -> None:
        """List the try as broken at once, since its retry may come while a write is still being finished."""
        self._has_left = True
        if self._owned and self._detector and self.state.must_not_restart:
            self._detector.list_as_broken(self._owned, expects_retry=True)

    async def finish(self) -> None:
        """Store the whole answer. Without it a retry would still repeat no write, so a failure here fails nothing."""
        if self._owned and self.state.head.is_open:
            self.state.finish()
            await self._heartbeat.store_ending(self._save_ending)

    async def fail(self, error: ApiError, *, note_for_retry: bool) -> None:
        """Before the client hears of an error: leave the run for a retry to resume, or forget it if it did nothing.

        `note_for_retry`: the client may retry and that retry may write, so the retry detector is told of the failure.
        """
        state, journal, store_ending = self.state, self._owned, self._heartbeat.store_ending
        if journal and (state.must_not_restart or self.is_background or not state.head.is_open):
            if state.head.is_open:
                state.stop("cancelled" if error.status == CLIENT_LEFT else "failed")
            await store_ending(self._save_ending)
            if self._detector:
                await self._detector.list_as_broken(journal, expects_retry=invites_retry(error))
            return
        if self._detector:
            await store_ending(self._detector.unlist)
        await self._discard_journal()
        if note_for_retry and not self._identity.idempotency_key:
            with suppress(ApiError):  # a body that cannot be read has no equal that wrote
                await store_ending(partial((await self._get_detector()).note_failure, error), optional=True)

    async def close(self, *, delivered: bool) -> None:
        """Runs once the response has been sent, or sending has failed."""
        if self._owned and self._detector and self.state.head.status == "done":
            if delivered:
                await self._detector.list_as_answered(self._owned)
            else:
                await self._detector.list_as_broken(self._owned, expects_retry=self._has_left)
        if self._is_beating:
            self._heartbeat.release()

    async def _save_ending(self) -> None:
        with suppress(Superseded):
            await self.save()
