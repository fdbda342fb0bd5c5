"""A background response in the store: a head, and a log of its request and then its events.

Every change is a compare-and-set, so a worker that has lost the job adds nothing.
"""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Struct, structs

from gateway.api.responses.background.output import JobOutput, split_events
from gateway.api.responses.records import Owner
from gateway.auth.person import Person
from gateway.auth.principal import Principal
from gateway.core.backoff import Backoff
from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.execution.services import Services
from gateway.runs.journal import delete_large_results
from gateway.store.formats import FORMAT, read_stored

QUEUE = "responses:due"
LEASE = 5.0  # seconds without a renewal after which a job is taken over
FIRST_EVENTS = 1  # the position in the log; the submission comes before
_CANCEL_TIMEOUT = 30


class Submission(Struct):
    """A job's request, without credentials. It serves as the `RequestHead` when the job is resumed."""

    body: bytes  # empty if it cannot be resumed
    headers: dict[bytes, bytes]  # those that the gateway reads
    forwarded: dict[str, str]  # those that tools send on
    unstored: list[str]  # where the request held credentials that its run needs
    owner: Owner
    key: str
    person: Person | None
    request_id: str
    journal: str
    scope: str = ""  # the caller's, which tokens that are not stored may be a part of
    session_scope: str = ""  # likewise, for the memory of a caller who has only a session id

    def caller(self, principal: Principal, user: str | None, header_names: Iterable[str] = ()) -> Principal:
        principal = principal.for_user(user)
        return replace(principal, headers=self.forwarded, request_scope=self.scope, session_scope=self.session_scope)


class Checkpoint(Struct, frozen=True):
    """How much of the output the run's journal accounts for."""

    rounds: int = 0
    items: int = 0
    abandoned: frozenset[int] = frozenset()  # the items of rounds that were begun and lost


class JobHead(Struct):
    worker: str = ""  # that owns it; empty while it waits in the queue
    length: int = 0  # of the log
    checkpoint: Checkpoint = Checkpoint()
    awaiting: list[str] = []  # approvals
    takeovers: int = 0  # from workers that did not let go, since the last checkpoint
    cancelled: bool = False
    ended: bool = False
    format: int = FORMAT


class JobLost(ApiError):
    def __init__(self) -> None:
        super().__init__(409, "Another worker has taken this response over.", code="taken_over")


class Job:
    submission: Submission  # once the job has been created or loaded

    def __init__(self, services: Services, token: str) -> None:
        self.services = services
        self.token = token
        self.head = JobHead()
        self.output = JobOutput(streams=True, token=token)
        self.idempotency_key = f"background\n{token}"  # its run's; no client can send a line break in a header
        self._store = services.store
        self._name = f"job:{token}"
        self._version = ""

    async def create(self) -> bool:
        """Store the job, or return False if it exists. It is queued first, so that it cannot be left with no owner."""
        await self._store.schedule(QUEUE, self.token, LEASE, expect=0)
        log = [msgspec.msgpack.encode(self.submission), self.output.take()]
        return await self._write(log, worker=self._store.new_id())

    async def read(self, start: int = 1 << 30) -> list[bytes] | None:
        """Refresh the head, and give the log from `start` on. None if the job is gone."""
        tail = await self._store.tail(self._name, start)
        if not (tail and tail.value):
            return None
        self.head, self._version = read_stored(tail.value, JobHead), tail.version
        return tail.entries

    async def load(self) -> bool:
        """Read the whole job, and restore its output. False if it is gone."""
        if log := await self.read(0):
            self.submission = msgspec.msgpack.decode(log[0], type=Submission)
            self.output.restore(split_events(log[FIRST_EVENTS:]))
            for index in self.head.checkpoint.abandoned:
                self.output.abandon(index)
        return bool(log)

    async def claim(self) -> bool:
        """Become its owner, unless it has changed since it was read."""
        takeovers = self.head.takeovers + bool(self.head.worker)
        return await self._write([], worker=self._store.new_id(), awaiting=[], takeovers=takeovers)

    async def check(self) -> None:
        """Refresh the head. Raises JobLost if this worker no longer owns the job."""
        head, version = self.head, self._version
        if await self.read() is None or self.head.worker != head.worker:
            self.head, self._version = head, version
            raise JobLost

    async def append(self, events: bytes, **changes: Any) -> None:
        """Store events and changes to the head. Raises JobLost if this worker no longer owns the job."""
        while not await self._write([events] if events else [], **changes):
            await self.check()

    async def end(self, response: Json) -> None:
        """Store the last events, and take the job off the queue. Its response must be stored already."""
        self.output.catch_up(response["output"])
        self.output.emit_ending(response)
        await self.append(self.output.take(), ended=True)
        await self.due_in(None)
        await delete_large_results(self._store, self.submission.journal)  # or they would outlast a deleted response

    async def cancel(self) -> None:
        """Cancel the job and wait for its run to end, so that its output shows every write that it made."""
        while await self.read() is not None and not (self.head.cancelled or self.head.ended):
            await self._write([], cancelled=True)
        if not self.head.worker:
            await self.due_in(0)
        backoff, deadline = Backoff(), time.monotonic() + _CANCEL_TIMEOUT
        while await self.read() is not None and not self.head.ended:
            if time.monotonic() > deadline:
                message = "The response will be cancelled, but is still finishing a call. Ask again."
                raise ApiError(409, message, code="still_running", headers={"retry-after": "1"})
            await backoff.pause()

    async def due_in(self, seconds: float | None) -> None:
        await self._store.schedule(QUEUE, self.token, seconds)

    async def delete(self) -> None:
        await self._store.put(self._name, None, 0)

    async def _write(self, entries: list[bytes], **changes: Any) -> bool:
        start, keep = self.head.length, self.services.config.runs.keep
        head = structs.replace(self.head, length=start + len(entries), **changes)
        value = msgspec.json.encode(head)
        if version := await self._store.append(self._name, value, entries, start, keep, self._version, content=True):
            self.head, self._version = head, version
        return bool(version)
