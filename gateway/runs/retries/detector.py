"""Finds the earlier try that a request repeats, and lists the request so that its own retries can find it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from gateway.core.backoff import Backoff
from gateway.core.errors import ApiError
from gateway.runs.heartbeat import Heartbeat
from gateway.runs.identity import RequestIdentity
from gateway.runs.journal import Journal
from gateway.runs.retries.lists import ANSWERED, BROKEN, OVERTAKING, TryLists
from gateway.runs.retries.table import (
    MARKED_WINDOW,
    RETRY_GRACE,
    Listed,
    NewTry,
    PossibleDuplicate,
    Try,
    decide,
    invites_retry,
)
from gateway.runs.retries.turned_away import was_turned_away
from gateway.store.base import Store, StoreError


class RetryDetector:
    def __init__(
        self, store: Store, heartbeat: Heartbeat, identity: RequestIdentity, body: str, owner: str, arrived: float
    ) -> None:
        """`body` is the request's fingerprint, `owner` the try's id, and `arrived` is on the event loop's clock."""
        self.earlier: Listed | None = None  # the try that this one repeats
        self._store = store
        self._heartbeat = heartbeat
        self._principal = caller = identity.principal
        self._owner = owner
        self._lists = TryLists(store, heartbeat, caller, body)
        self._new = NewTry(identity.marked, caller.is_named, caller.header_digests, arrived, direct=identity.direct)
        self._is_retry = False  # it repeats, or may repeat, a try that came to a write
        self._progress_at_takeover: tuple[int, bool] | None = None
        self._wanted: dict[str, Try] = {}  # the lists that it should be in, with its entry for each
        self._listed_in: set[str] = set()  # the lists that it may be in now
        self._relisting = asyncio.Lock()

    async def find_earlier(self, on_wait: Callable[[], None], journal: str = "") -> Listed | None:
        """The try that this one repeats, if any. Raises PossibleDuplicate where that cannot be told.

        Given the name of its own `journal`, the try is listed first, and stays so unless it is a retry.
        """
        self.earlier = None
        found = await self._search(on_wait, journal)
        # A named caller resumes a broken run whether or not it is a retry. Any other match rests on the mark.
        rests_on_mark = found and self._new.marked and not (self._new.named and found.kind == "broken")
        if rests_on_mark and await was_turned_away(self._store, self._principal.key.name):
            raise PossibleDuplicate(overloaded=True)
        self.earlier = found
        return found

    async def _search(self, on_wait: Callable[[], None], journal: str) -> Listed | None:
        new, backoff, awaited = self._new, Backoff(), None
        while True:
            publish = await self._list_as_running(journal, overtakes=True, unexplained=True) if journal else ()
            earlier = await self._lists.read(
                self._owner, new.arrived, with_running=new.marked and not new.was_due, publish=publish
            )
            # Equal requests may keep coming, so only those that were running at first are waited for.
            awaited = awaited or {each.member for each in earlier.running}
            if earlier.answered and not new.named:
                earlier.running = [each for each in earlier.running if each.member in awaited]
            new.waited = _now() - new.arrived
            action, listed = decide(new, earlier)
            if action == "run_as_due":
                if not await self._lists.take_due():
                    continue
                new.was_due = True
                if journal:
                    self._want({self._lists.running: self._entry(journal)})
                    await self._update_lists()
            if action in ("run", "run_as_due"):
                self._is_retry = False
                return None
            if action == "join_once" and not (listed := await self._claim_one(earlier.overtaking)):
                return None
            self._is_retry = True
            await self.unlist()
            if listed:
                return listed
            if action == "refuse":
                raise PossibleDuplicate
            on_wait()
            await backoff.pause()

    async def _claim_one(self, overtaking: list[Listed]) -> Listed | None:
        """A retry repeats one request, however many equal ones it has overtaken."""
        ours = self._owner.encode()
        for each in overtaking:
            if each.arrived_after(self._new.arrived):
                name = f"overtaken:{each.entry.journal}"
                _, record = await asyncio.gather(self._store.put(name, ours, MARKED_WINDOW, ""), self._store.get(name))
                if record is None or record.value == ours:
                    return each
        return None

    async def begin_takeover(self, journal: Journal) -> None:
        self._progress_at_takeover = _progress(journal)
        overtakes = bool(self.earlier and self.earlier.kind == "broken")
        await asyncio.gather(*map(self._lists.publish, await self._list_as_running(journal.name, overtakes=overtakes)))

    async def end_takeover(self) -> None:
        if self.earlier and self.earlier.kind == "broken":
            with suppress(StoreError):  # whoever reads the entry will see that it is outdated
                await self._lists.remove_broken(self.earlier)

    def list_as_broken(self, journal: Journal, *, expects_retry: bool) -> Awaitable[object]:
        """A resume that got nowhere does not renew the time for which the run is kept for its retry."""
        entry = self._entry(journal.name)
        entry.expects_retry = expects_retry
        if self.earlier and self.earlier.kind != "running" and _progress(journal) == self._progress_at_takeover:
            entry.backdated = _now() - self.earlier.ended_at
        self._want({BROKEN: entry})
        return self._heartbeat.record(self._update_lists)

    def list_as_answered(self, journal: Journal) -> Awaitable[object]:
        """A replay does not renew the time for which the answer is kept."""
        self._want({} if self.earlier and self.earlier.kind == "answered" else {ANSWERED: self._entry(journal.name)})
        return self._heartbeat.record(self._update_lists)

    async def unlist(self) -> None:
        self._want({})
        await self._update_lists()

    async def note_failure(self, error: ApiError) -> None:
        """The try has failed before any write, so its retry must not be taken for that of another."""
        new = self._new
        if not invites_retry(error):  # it is retried only if the error is lost on its way
            if not (new.named or self._is_retry):
                await self._lists.note_rejection()
            return
        # A marked try's failure says nothing of the tries before it, so it only passes on a retry that was due.
        if new.marked and not new.was_due and not self._is_retry and error.status == 429:
            new.was_due = await self._lists.take_due()
        if self._is_retry or (new.marked and not new.was_due):
            return
        # Its client may have given up long before the gateway noticed, and its retry have come already.
        if not any(each.arrived_after(new.arrived) for each in await self._lists.others(OVERTAKING, self._owner)):
            await self._lists.add_due(self._owner, float(error.headers.get("retry-after", 0)) + RETRY_GRACE)

    async def _list_as_running(self, journal: str, *, overtakes: bool, unexplained: bool = False) -> list[str]:
        """Returns the names of the lists, which are yet to be published."""
        entry, new = self._entry(journal), self._new
        entry.unexplained = unexplained
        names = [self._lists.running, *([OVERTAKING] if overtakes and new.marked and not new.was_due else [])]
        self._wanted = dict.fromkeys(names, entry)
        self._listed_in.update(names)
        await asyncio.gather(*(self._lists.add(name, entry) for name in names))
        return names

    def _want(self, lists: dict[str, Try]) -> None:
        """Say where the next `_update_lists` leaves the try. While it has a run, it stays listed as overtaking."""
        overtaking = self._wanted.get(OVERTAKING) if lists and not self._new.was_due else None
        self._wanted = lists | ({OVERTAKING: overtaking} if overtaking else {})

    async def _update_lists(self) -> None:
        """Safe to repeat after a failure."""
        async with self._relisting:
            wanted = self._wanted
            for name in wanted.keys() & (BROKEN, ANSWERED):
                self._listed_in.add(name)
                await self._lists.add(name, wanted[name])
                if name == BROKEN:
                    await self._lists.publish(BROKEN)
            left = self._listed_in - wanted.keys() - {ANSWERED}
            await asyncio.gather(*(self._lists.remove(name, self._owner) for name in left))
            self._listed_in -= left

    def _entry(self, journal: str) -> Try:
        return Try(journal, self._owner, self._new.headers, _now() - self._new.arrived)


def _progress(journal: Journal) -> tuple[int, bool]:
    return journal.state.writes, journal.state.head.status == "done"


def _now() -> float:
    return asyncio.get_running_loop().time()
