"""Finds the earlier try that a request repeats, and lists the request so that its own retries can find it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from gateway.core.backoff import Backoff
from gateway.core.errors import ApiError
from gateway.runs.heartbeat import Heartbeat
from gateway.runs.identity import RequestIdentity
from gateway.runs.journal import Journal
from gateway.runs.retries.errors import NAME_THE_USER, USE_A_KEY, PossibleDuplicate, invites_retry
from gateway.runs.retries.lists import ANSWERED, BROKEN, OVERTAKING, TryLists
from gateway.runs.retries.own_entries import OwnEntries
from gateway.runs.retries.table import MARKED_WINDOW, RETRY_GRACE, decide
from gateway.runs.retries.tries import EarlierTry, NewTry, TryRecord
from gateway.runs.retries.turned_away import was_turned_away
from gateway.store.base import Store, StoreError


class RetryDetector:
    """Serves one try that has no Idempotency-Key."""

    def __init__(
        self, store: Store, heartbeat: Heartbeat, identity: RequestIdentity, body: str, owner: str, arrived: float
    ) -> None:
        """`body` is the request's fingerprint, `owner` the try's id, and `arrived` is on the event loop's clock."""
        self.earlier: EarlierTry | None = None  # the try that this one repeats
        self._store = store
        self._heartbeat = heartbeat
        self._principal = caller = identity.principal
        self._owner = owner
        self._lists = TryLists(store, heartbeat, caller, body)
        self._entries = OwnEntries(self._lists, owner)
        self._new = NewTry(identity.marked, caller.is_named, caller.header_digests, arrived, direct=identity.direct)
        self._is_retry = False  # it repeats, or may repeat, a try that came to a write
        self._progress_at_takeover: tuple[int, bool] | None = None

    # Finding the earlier try

    async def find_earlier(self, on_wait: Callable[[], None], journal: str = "") -> EarlierTry | None:
        """The try that this one repeats, if any. Raises PossibleDuplicate where that cannot be told.

        A try that is about to write gives its own `journal`. It is then listed as running before it looks, and stays so
        unless it is a retry.
        """
        self.earlier = None
        found = await self._search(on_wait, journal)
        # A named caller resumes a broken run whether or not it is a retry. Any other match rests on the mark.
        rests_on_mark = found and self._new.marked and not (self._new.named and found.kind == "broken")
        if rests_on_mark and await was_turned_away(self._store, self._principal.key.name):
            raise PossibleDuplicate.after_overload()
        self.earlier = found
        return found

    async def _search(self, on_wait: Callable[[], None], journal: str) -> EarlierTry | None:
        new, backoff, running_at_first = self._new, Backoff(), None
        while True:
            # It is listed as unexplained until it finds an earlier try or a due retry.
            new_lists = await self._list_as_running(journal, may_overtake=True, unexplained=True) if journal else ()
            earlier = await self._lists.read(self._owner, new.arrived, all_rows=self._seeks_original, publish=new_lists)
            running_at_first = running_at_first or {each.member for each in earlier.running}
            if earlier.answered and not new.named:  # equal requests may keep coming, and the wait must end
                earlier.running = [each for each in earlier.running if each.member in running_at_first]
            new.waited = _now() - new.arrived
            action, found = decide(new, earlier)
            if action == "take_due" and not await self._take_due(journal):
                continue  # another retry has just taken it
            if action in ("run", "take_due"):
                self._is_retry = False
                return None
            if action == "give_way" and not (found := await self._pair_with_overtaker(earlier.overtaking)):
                return None
            self._is_retry = True
            await self.unlist()
            if found:
                return found
            if action == "refuse":
                raise PossibleDuplicate(advice=USE_A_KEY if new.named else NAME_THE_USER)
            on_wait()
            await backoff.pause()

    @property
    def _seeks_original(self) -> bool:
        """Whether the try is marked as a retry, and no due retry accounts for that."""
        return self._new.marked and not self._new.took_due_retry

    async def _take_due(self, journal: str) -> bool:
        self._new.took_due_retry = await self._lists.take_due()
        if self._new.took_due_retry and journal:  # it has found the try that it repeats, and so has overtaken none
            self._plan(self._lists.running, self._record(journal))
            await self._entries.apply()
        return self._new.took_due_retry

    async def _pair_with_overtaker(self, overtaking: list[EarlierTry]) -> EarlierTry | None:
        """A retry repeats one request, so only one of the equal tries that it has overtaken may join it."""
        ours = self._owner.encode()
        for each in overtaking:
            if each.arrived_after(self._new.arrived):
                name = f"overtaken:{each.record.journal}"
                _, claim = await asyncio.gather(
                    self._store.put(name, ours, MARKED_WINDOW, expect=""), self._store.get(name)
                )
                if claim is None or claim.value == ours:
                    return each
        return None

    # Listing this try

    async def begin_takeover(self, journal: Journal) -> None:
        """List the try as running, before it takes the earlier try's journal."""
        self._progress_at_takeover = _progress(journal)
        new_lists = await self._list_as_running(journal.name, may_overtake=self._repeats("broken"))
        await asyncio.gather(*map(self._lists.publish, new_lists))

    async def end_takeover(self) -> None:
        """Unlist the broken try, whose run this one now owns."""
        if self.earlier and self._repeats("broken"):
            with suppress(StoreError):  # whoever reads its entry will see that it is outdated
                await self._lists.remove_broken(self.earlier)

    def list_as_broken(self, journal: Journal, *, expects_retry: bool) -> Awaitable[object]:
        """Leave the run for a retry. After a resume that got nowhere, it is kept no longer than it would have been."""
        record = self._record(journal.name)
        record.expects_retry = expects_retry
        if self.earlier and not self._repeats("running") and _progress(journal) == self._progress_at_takeover:
            record.backdated = _now() - self.earlier.ended_at
        self._plan(BROKEN, record)
        return self._heartbeat.store_ending(self._entries.apply)

    def list_as_answered(self, journal: Journal) -> Awaitable[object]:
        """Keep the answer for a retry. After a replay, it is kept no longer than it would have been."""
        self._plan(None if self._repeats("answered") else ANSWERED, self._record(journal.name))
        return self._heartbeat.store_ending(self._entries.apply)

    async def unlist(self) -> None:
        self._entries.plan(None)
        await self._entries.apply()

    async def note_failure(self, error: ApiError) -> None:
        """Note that the try has failed before any write, so that its retry is not taken for that of another."""
        new = self._new
        if self._is_retry:
            return
        if not invites_retry(error):
            if not (new.named and self._seeks_original):  # which may itself be the retry of a try that wrote
                await self._lists.note_rejection()
            return
        # A marked try may repeat one that wrote. So its failure makes no retry due, and only passes on one that was.
        if self._seeks_original and error.status == 429:
            new.took_due_retry = await self._lists.take_due()
        if self._seeks_original:
            return
        # Its client may have given up long before the gateway noticed, and its retry have come already.
        if not any(each.arrived_after(new.arrived) for each in await self._lists.others(OVERTAKING, self._owner)):
            await self._lists.add_due(self._owner, float(error.headers.get("retry-after", 0)) + RETRY_GRACE)

    async def _list_as_running(self, journal: str, *, may_overtake: bool, unexplained: bool = False) -> list[str]:
        record = self._record(journal)
        record.unexplained = unexplained
        return await self._entries.add_as_running(record, overtaking=may_overtake and self._seeks_original)

    def _plan(self, list_name: str | None, record: TryRecord) -> None:
        self._entries.plan(list_name, record, stays_overtaking=not self._new.took_due_retry)

    def _repeats(self, kind: str) -> bool:
        return self.earlier is not None and self.earlier.kind == kind

    def _record(self, journal: str) -> TryRecord:
        return TryRecord(journal, self._owner, self._new.headers, _now() - self._new.arrived)


def _progress(journal: Journal) -> tuple[int, bool]:
    return journal.state.write_count, journal.state.head.status == "done"


def _now() -> float:
    return asyncio.get_running_loop().time()
