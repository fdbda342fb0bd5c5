"""The record of one request, from which the log line, metrics, traces and the console's history are made."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from gateway.telemetry.failure import Failure

Operation = Literal["chat", "embeddings", "tool", "mcp", "detached_call"]
SENT = frozenset({"ok", "failed", "unknown"})  # the statuses of calls that went to their API


def new_request_id() -> str:
    return f"req_{secrets.token_hex(12)}"


class Step(Struct, omit_defaults=True):
    """A round or a call. Times are seconds since the request arrived."""

    kind: Literal["round", "call"]
    name: str  # a round's upstream/model (empty until one has answered); a call's tool (empty if there is none such)
    round: int  # from 1; 0 for the embeddings of tool search
    start: float
    end: float
    status: str  # a call's status; a round's finish reason, or "error"
    call_id: str = ""
    parent: str = ""  # inside a sub-agent: the `call_id` of the call that started it
    write: bool = False
    waited: float = 0  # seconds of a call spent awaiting approval, a limit or its turn, before it was sent
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float = 0
    arguments: str | None = None  # these two only under `record_content`
    result: str | None = None
    trace_headers: dict[str, str] = {}  # to send with the step's requests
    reused: bool = False  # a call's result came from the journal or from an equal call, so nothing was sent
    approval: str = ""  # the id of the one that a call waited for
    detached: bool = False  # the background worker took the approved call, and counts it in a report of its own
    queued_earlier: bool = False  # an earlier try or part of the run queued the call, and has counted it
    failures: tuple[Failure, ...] = ()  # one for each attempt that failed

    @property
    def sent(self) -> bool:
        """Whether this request sent the call to its API."""
        return self.status in SENT and not (self.reused or self.detached)

    @property
    def counted_as(self) -> str:
        """The status under which the call is counted, so that a call that is sent once is counted once."""
        if self.detached or self.status == "queued":
            return "duplicate" if self.reused or self.queued_earlier else "queued"
        return "duplicate" if self.reused and self.status in SENT else self.status


@dataclass(slots=True)
class Report:
    request_id: str
    operation: Operation = "chat"
    key: str = ""
    team: str | None = None
    user: str | None = None
    user_id: tuple[str, str] | str | None = None  # tells a verified user from an asserted one of the same name
    model: str = ""  # as the client named it
    stream: bool = False
    status: int = 200  # that of the error, also where it came inside a stream; 499 if the client left
    outcome: str = "ok"  # ok, replayed, client_left, limited, rejected (another 4xx) or error
    error: str | None = None  # its code
    limit: str | None = None  # the name of the limit that refused
    reason: str | None = None  # the refusal's message
    background: str = ""  # the id of the response, for a run that needs no connection
    resumed: bool = False  # a background run that continues from an earlier report
    paused: bool = False  # a background run that will continue in a later report
    first_token: float | None = None
    duration: float = 0
    steps: list[Step] = field(default_factory=list)
    input_tokens: int = 0  # these four are the steps' sums, once it has ended
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float = 0
    prompt: str | None = None  # these two only under `record_content`
    answer: str | None = None
    arrived: float = field(default_factory=time.time)
    _origin: float = field(default_factory=time.perf_counter)

    @property
    def begins_request(self) -> bool:
        """Whether it is a request's first report. Resumed background runs and detached calls make further ones."""
        return not self.resumed and self.operation != "detached_call"

    @property
    def ends_request(self) -> bool:
        """Whether its outcome is that of the whole request."""
        return not self.paused and self.operation != "detached_call"

    def elapsed(self) -> float:
        return time.perf_counter() - self._origin

    def begin(self, kind: Literal["round", "call"], name: str, round: int, parent: str = "") -> Step:
        step = Step(kind, name, round, self.elapsed(), 0, "cancelled", parent=parent)
        self.steps.append(step)
        return step

    def end(self) -> None:
        """Sets the duration, ends any step that was cut off, and sums the steps' tokens and cost."""
        self.duration = self.duration or self.elapsed()
        for step in self.steps:
            step.end = step.end or max(step.start, self.duration)
            self.input_tokens += step.input_tokens
            self.output_tokens += step.output_tokens
            self.cached_tokens += step.cached_tokens
            self.cost += step.cost

    def overhead(self) -> float:
        """The time in which no round or call was under way."""
        covered = reached = 0.0
        for step in self.steps:  # in the order of their starts
            if step.end > reached:
                covered += step.end - max(step.start, reached)
                reached = step.end
        return max(self.duration - covered, 0.0)
