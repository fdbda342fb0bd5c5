"""An approval as it is stored, and every change to it. No I/O.

                decide                claim             settle
    pending ------------> approved ----------> sending ----------> the call's outcome
       |                     |    <----------     |
       |                     | settle, if unsent  +--------------> the outcome `unknown`, if the sender dies
       +--> denied, expired  |
       +---------------------+--> withdrawn, once no run wants the call

A call leaves only after its claim is stored. A detached call is claimed once. An attached one may be claimed again by a
retry of its run, whose journal keeps it from being sent twice. Each change that the webhook reports adds an event to
the approval's own outbox, so that a crash cannot store one without the other.
"""

import time
from typing import Literal

from msgspec import Struct, field

from gateway.audit.entries import Decided
from gateway.core.messages import Json, Status
from gateway.execution.approvals.parties import Parties
from gateway.webhooks.delivery import Event

WITHDRAWN_AFTER = 60  # seconds for which an attached approval outlasts its client, who may retry
CHECK_EVERY = 5  # seconds between checks that its sender and its waiters are alive
MAX_SEND_DELAY = 600  # seconds for which an approved detached call waits for room in a limit, or for its MCP server

ApprovalStatus = Literal["pending", "approved", "denied", "expired", "withdrawn"]

_OUTCOME_SUMMARIES: dict[Status, str] = {
    "ok": "It was sent, and succeeded.",
    "failed": "It failed, and changed nothing.",
    "unknown": "It may or may not have happened. Check with the API.",
    "cached": "Not sent: a cached result answered it.",
    "duplicate": "Not sent: the same write had already been made.",
    "limited": "Not sent, although it was approved: a limit refused it.",
}


class Decision(Struct):
    approve: bool
    by: str | None  # a key's or a verified person's name; None if the approval expired
    reason: str | None = None
    at: float = 0


class DetachedCall(Struct):
    """What a worker needs, besides the arguments, to send the call as its run would have. It holds no secret."""

    idempotency_key: str
    headers: dict[str, str]  # those of the client's that the tool forwards
    origin: str  # identifies the call that asked for the approval, as opposed to equal calls that joined it
    scope: str  # the asker's `Principal.scope`; a caller with another is not given the result
    model: str = ""  # the asking run's, for usage
    call_id: str = ""  # as the client knows the call, for the audit trail
    follows: list[str] = []  # if it sets a state: the approvals that its conversation had queued before it
    agents: list[str] = []  # the agent that made it and those above, which the caller must still be granted


class Approval(Parties, omit_defaults=True, kw_only=True):
    format: int
    id: str
    arguments: str  # as the model wrote them
    checked_arguments: Json | None = None  # mended, and with their defaults; earlier releases did not store them
    request: Json  # as it will be sent, with secrets masked
    team: str | None
    request_id: str
    created_at: float
    expires_at: float
    detached: DetachedCall | None = None
    direct: bool = False  # the client made the call itself, which takes a grant of its own
    decision: Decision | None = None
    withdrawn: bool = False
    runs: list[str] = []  # the ids of the runs that want the call
    waiters: list[str] = []  # a heartbeat token for each run that is waiting now
    paused_runs: list[tuple[str, str]] = field(default=[], name="sleepers")  # each background run's queue and member
    run_ends_at: float | None = None  # when the latest waiter's run times out
    left_at: float = 0  # when a waiter last left
    sender: str = ""  # the heartbeat token of whoever has claimed the call
    outcome: Status | None = None  # set once the approval has ended, in whatever way
    cause: str | None = None  # of an outcome that is `failed` or `unknown`, such as "HTTP 500"
    ended_at: float = 0
    outbox: list[Event] = []  # the webhook's events that have not been delivered
    event_count: int = field(default=0, name="events")

    @property
    def status(self) -> ApprovalStatus:
        if self.withdrawn:
            return "withdrawn"
        if not self.decision:
            return "pending"
        return "approved" if self.decision.approve else "denied" if self.decision.by else "expired"

    @property
    def awaits_sender(self) -> bool:
        return self.status == "approved" and not (self.sender or self.outcome)

    @property
    def keeps_run_waiting(self) -> bool:
        return not self.outcome if self.detached else self.status == "pending"

    @property
    def decided(self) -> Decided:
        """Who decided and why, in the audit trail's form."""
        decision = self.decision or Decision(False, None)
        return Decided(self.id, decision.by, decision.reason)

    def can_wait(self, seconds: float | None) -> bool:
        """Whether a detached call waits for a limit that will have room in `seconds` (None: never)."""
        return seconds is not None and seconds < MAX_SEND_DELAY and time.time() < self.expires_at + MAX_SEND_DELAY

    def next_check(self) -> float | None:
        """The seconds until a worker must look at it again, if nothing changes first. None if it has ended."""
        if self.outcome:
            return None
        times = [self.expires_at] if self.status == "pending" else []
        if self.sender or self.waiters or (self.detached and self.awaits_sender):
            times.append(time.time() + CHECK_EVERY)
        elif not self.detached:
            times.append(self._abandoned_at())
        return min(times) - time.time()

    # Runs come and go

    def add_waiter(self, token: str, run_id: str, run_ends_at: float) -> None:
        if token not in self.waiters and not self.outcome:
            if run_id not in self.runs:
                self.runs.append(run_id)
            self.waiters.append(token)
            self.run_ends_at = run_ends_at

    def remove_waiter(self, token: str) -> None:
        if token in self.waiters:
            self.waiters.remove(token)
            self.left_at = time.time()

    def add_paused_run(self, queue: str, member: str) -> None:
        """Note a background run, by its place in a queue, to be woken when the approval ends."""
        if (queue, member) not in self.paused_runs and not self.outcome:
            self.paused_runs.append((queue, member))

    def give_up(self, run_id: str) -> None:
        """A background run was stopped. The call is withdrawn, unless another run wants it or it is being sent."""
        if run_id in self.runs and not self.outcome:
            self.runs.remove(run_id)
            if not (self.runs or self.sender):
                self._withdraw()

    # The transitions in the diagram

    def decide(self, approve: bool, by: str, reason: str | None) -> None:
        self.decision = Decision(approve, by, reason, time.time())
        if approve:
            self.announce("decided")
        else:
            self._end("denied", "decided")

    def end_if_overdue(self) -> None:
        is_abandoned = not (self.outcome or self.detached or self.sender or self.waiters)
        if self.status == "pending" and time.time() >= self.expires_at:
            self.decision = Decision(False, None)
            self._end("denied", "expired")
        elif is_abandoned and time.time() >= self._abandoned_at():
            self._withdraw()

    def claim(self, token: str) -> None:
        if self.awaits_sender or (self.status == "approved" and not self.detached):
            self.sender, self.outcome = token, None

    def settle(self, token: str, outcome: Status | None, cause: str | None = None) -> None:
        """Record how the call ended, even for a sender that was taken for dead. None frees it for a later claim."""
        self.remove_waiter(token)
        if outcome is None and self.sender == token:
            self.sender, self.outcome = "", None
        elif outcome and outcome != self.outcome and (self.sender == token or self.awaits_sender):
            self.cause = cause
            self._end(outcome, "completed")

    def note_death(self, token: str) -> None:
        self.remove_waiter(token)
        if self.sender == token and not self.outcome:
            self._end("unknown", "completed")

    def _abandoned_at(self) -> float:
        return max(self.left_at, self.created_at) + WITHDRAWN_AFTER

    def _withdraw(self) -> None:
        self.withdrawn = True
        self._end("denied", "withdrawn")

    def _end(self, outcome: Status, event: str) -> None:
        self.outcome, self.ended_at = outcome, time.time()
        self.announce(event)

    # What the API and the webhook show

    def announce(self, event: str) -> None:
        event_id = self.id if event == "requested" else f"{self.id}_{self.event_count}"
        self.outbox.append(Event(event_id, f"approval.{event}", time.time(), self.view()))
        self.event_count += 1

    def remove_event(self, event_id: str) -> None:
        self.outbox = [event for event in self.outbox if event.id != event_id]

    def view(self) -> Json:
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
            "caller_waiting": bool(self.waiters or self.paused_runs) and not self.outcome,
            "decided_by": self.decided.decided_by,
            "decided_at": int(self.decision.at) if self.decision and self.decision.at else None,
            "reason": self.decided.reason,
            "outcome": self.outcome,
            "cause": self.cause if self.outcome else None,
        }

    @property
    def summary(self) -> str:
        """Whether the call was sent, in a sentence."""
        if self.status not in ("pending", "approved"):
            return f"Not sent: it {'expired' if self.status == 'expired' else f'was {self.status}'}."
        if self.outcome:
            return _OUTCOME_SUMMARIES.get(self.outcome, "Not sent, although it was approved.")
        if self.sender:
            return "It is being sent."
        condition = "If approved, it" if self.status == "pending" else "It"
        if self.detached:
            return f"Not sent yet. {condition} will be sent whether or not its caller is waiting."
        if self.waiters:
            return f"Not sent yet. {condition} will be sent only if its caller is still waiting."
        return f"Not sent: its caller has left. {condition} will be sent only if they retry within a minute of leaving."
