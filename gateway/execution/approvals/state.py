"""Every state of an approval, and every change to it. No I/O.

                decide                 claim               settle
    pending ------------> approved ------------> sending ----------> an outcome
       |                     |     <------------    |
       |                     |   settle, if unsent  +--------------> unknown, if the sender dies
       +--> denied, expired  |
       +---------------------+--> withdrawn, if it is not detached and nobody has waited for a minute,
                                  or if every run that asked for it was a background one, and is cancelled

A call leaves only after its claim has been stored. A detached call is claimed once, by any replica's background worker.
Any other is claimed by the run that waits for it, and again if that run is resumed: there the run's journal decides.

Each change that a webhook reports adds an event to the outbox, so the two are stored together or not at all.
"""

import time
from typing import Literal

from msgspec import Struct

from gateway.audit.entries import Decided
from gateway.core.messages import Json, Status
from gateway.execution.approvals.parties import Parties
from gateway.webhooks.delivery import Event

WITHDRAWN_AFTER = 60  # seconds in which a retry can still take the place of a client that left
CHECK_EVERY = 5  # seconds between checks that a sender or a waiting run is alive
PATIENCE = 600  # seconds for which an approved detached call waits for room in a limit, or for its MCP server

ApprovalStatus = Literal["pending", "approved", "denied", "expired", "withdrawn"]


class Decision(Struct):
    approve: bool
    by: str | None  # a key's or a verified person's name; None if nobody decided in time
    reason: str | None = None
    at: float = 0


class StoredCall(Struct):
    """What else it takes to build a detached call's request again. It holds no secret."""

    idempotency_key: str
    headers: dict[str, str]  # those of the client's that the tool forwards
    origin: str  # a digest of the run and the call that asked
    scope: str  # the caller's, since only they may be given the result
    model: str = ""  # the asking run's, for usage
    call_id: str = ""  # as the client knows the call, for the audit trail
    follows: list[str] = []  # for a sequential service: the approvals that its conversation had queued before it


class Approval(Parties, omit_defaults=True, kw_only=True):
    """`waiters` and `sender` are heartbeat tokens, so that a dead worker's can be found."""

    format: int
    id: str
    arguments: str
    request: Json  # as it will be sent, with secrets masked
    team: str | None
    request_id: str
    created_at: float
    expires_at: float
    detached: StoredCall | None = None
    direct: bool = False  # the client made the call itself, which takes a grant of its own
    decision: Decision | None = None
    withdrawn: bool = False
    runs: list[str] = []  # the ids of those that asked for it or joined it, and have not been cancelled
    waiters: list[str] = []
    sleepers: list[tuple[str, str]] = []  # the queue and member of each background run to wake when it ends
    run_ends_at: float | None = None  # when the latest waiting run times out
    left_at: float = 0  # when the last waiter left
    sender: str = ""
    outcome: Status | None = None
    cause: str | None = None  # of an outcome that is `failed` or `unknown`, such as "HTTP 500"
    ended_at: float = 0
    outbox: list[Event] = []
    events: int = 0  # how many there have been

    @property
    def status(self) -> ApprovalStatus:
        if self.withdrawn:
            return "withdrawn"
        if not self.decision:
            return "pending"
        return "approved" if self.decision.approve else "denied" if self.decision.by else "expired"

    @property
    def is_unsent(self) -> bool:
        """Whether it is approved, and nobody has begun to send it."""
        return self.status == "approved" and not (self.sender or self.outcome)

    @property
    def keeps_run_waiting(self) -> bool:
        return not self.outcome if self.detached else self.status == "pending"

    @property
    def decided(self) -> Decided:
        """For the audit trail."""
        decision = self.decision or Decision(False, None)
        return Decided(self.id, decision.by, decision.reason)

    def can_wait(self, seconds: float | None) -> bool:
        """Whether a detached call stays approved when a limit will have room in `seconds`. None: it never will."""
        return seconds is not None and seconds < PATIENCE and time.time() < self.expires_at + PATIENCE

    def next_check(self) -> float | None:
        """The seconds until a worker must look at it, if nothing changes before then. None if it has ended."""
        if self.outcome:
            return None
        times = [self.expires_at] if self.status == "pending" else []
        if self.sender or self.waiters or (self.detached and self.is_unsent):
            times.append(time.time() + CHECK_EVERY)
        elif not self.detached:
            times.append(self._withdrawn_at())
        return min(times) - time.time()

    def ask(self) -> None:
        self._announce("requested")

    def add_waiter(self, waiter: str, run: str, run_ends_at: float) -> None:
        if waiter not in self.waiters and not self.outcome:
            if run not in self.runs:
                self.runs.append(run)
            self.waiters.append(waiter)
            self.run_ends_at = run_ends_at

    def wake(self, queue: str, member: str) -> None:
        """Have the member made due once the approval has ended."""
        if (queue, member) not in self.sleepers and not self.outcome:
            self.sleepers.append((queue, member))

    def withdraw(self) -> None:
        """Nobody wants the call any more. That is too late once it is on its way."""
        if not (self.outcome or self.sender):
            self.withdrawn = True
            self._end("denied", "withdrawn")

    def give_up(self, run: str) -> None:
        """The run no longer wants the call. Any other run has told its user that the call is queued."""
        if run in self.runs and not self.outcome:
            self.runs.remove(run)
            if not self.runs:
                self.withdraw()

    def leave(self, waiter: str) -> None:
        if waiter in self.waiters:
            self.waiters.remove(waiter)
            self.left_at = time.time()

    def decide(self, approve: bool, by: str, reason: str | None) -> None:
        self.decision = Decision(approve, by, reason, time.time())
        if approve:
            self._announce("decided")
        else:
            self._end("denied", "decided")

    def advance(self) -> None:
        """Make the changes that only take time."""
        now = time.time()
        if self.status == "pending" and now >= self.expires_at:
            self.decision = Decision(False, None)
            self._end("denied", "expired")
        elif not (self.outcome or self.detached or self.sender or self.waiters) and now >= self._withdrawn_at():
            self.withdraw()

    def claim(self, sender: str) -> None:
        if self.is_unsent or (self.status == "approved" and not self.detached):
            self.sender, self.outcome = sender, None

    def settle(self, sender: str, outcome: Status | None, cause: str | None = None) -> None:
        """`outcome` is None if the call was not sent, and may be later. One who was thought dead may still report."""
        self.leave(sender)
        if outcome is None and self.sender == sender:
            self.sender, self.outcome = "", None
        elif outcome and outcome != self.outcome and (self.sender == sender or self.is_unsent):
            self.cause = cause
            self._end(outcome, "completed")

    def forget(self, dead: str) -> None:
        """The waiter or sender with this token has died."""
        self.leave(dead)
        if self.sender == dead and not self.outcome:
            self._end("unknown", "completed")

    def delivered(self, event_id: str) -> None:
        self.outbox = [event for event in self.outbox if event.id != event_id]

    def view(self) -> Json:
        decision = self.decision or Decision(False, None)
        run_ends_at = None if self.detached else self.run_ends_at
        return {
            "id": self.id,
            "object": "approval",
            "status": self.status,
            "summary": self.summary,
            "name": self.name,
            "arguments": self.arguments,
            "caller": {"key": self.key, "team": self.team, "user": self.user},
            "request": self.request,
            "request_id": self.request_id,
            "created_at": int(self.created_at),
            "expires_at": int(min(self.expires_at, run_ends_at or self.expires_at)),
            "detached": bool(self.detached),
            "caller_waiting": bool(self.waiters or self.sleepers) and not self.outcome,
            "decided_by": decision.by,
            "decided_at": int(decision.at) or None,
            "reason": decision.reason,
            "outcome": self.outcome,
            "cause": self.cause if self.outcome else None,
        }

    @property
    def summary(self) -> str:
        """Whether the call was sent, in a sentence."""
        if self.status not in ("pending", "approved"):
            return f"Not sent: it {'expired' if self.status == 'expired' else f'was {self.status}'}."
        if self.outcome:
            return _ENDINGS.get(self.outcome, "Not sent, although it was approved.")
        if self.sender:
            return "It is being sent."
        condition = "If approved, it" if self.status == "pending" else "It"
        if self.detached:
            return f"Not sent yet. {condition} will be sent whether or not its caller is waiting."
        if self.waiters:
            return f"Not sent yet. {condition} will be sent only if its caller is still waiting."
        return f"Not sent: its caller has left. {condition} will be sent only if they retry within a minute of leaving."

    def _withdrawn_at(self) -> float:
        return max(self.left_at, self.created_at) + WITHDRAWN_AFTER

    def _end(self, outcome: Status, event: str) -> None:
        self.outcome, self.ended_at = outcome, time.time()
        self._announce(event)

    def _announce(self, event: str) -> None:
        name = f"{self.id}_{self.events}" if self.events or event != "requested" else self.id
        self.outbox.append(Event(name, f"approval.{event}", time.time(), self.view()))
        self.events += 1


_ENDINGS: dict[Status, str] = {
    "ok": "It was sent, and succeeded.",
    "failed": "It failed, and changed nothing.",
    "unknown": "It may or may not have happened. Check with the API.",
    "cached": "Not sent: a cached result answered it.",
    "duplicate": "Not sent: the same write had already been made.",
    "limited": "Not sent, although it was approved: a limit refused it.",
}
