"""One tool call on its way through the executor, and what the calls of one run share."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from gateway.audit.entries import Decided
from gateway.auth.principal import Principal
from gateway.core.messages import ToolCall, ToolResult
from gateway.execution.approvals import Approval
from gateway.limits import Meter
from gateway.runs.ownership import Ownership
from gateway.runs.state import CallPath
from gateway.telemetry.report import Report, Step
from gateway.tools.tool import Tool

# The status of a call that is cut off because another try has the run. A batch cancels its tasks with this message.
GAVE_WAY = "duplicate"


@dataclass(slots=True, eq=False)
class ServerCall:
    """A call that the gateway runs itself."""

    id: str  # as the client knows it
    model_call: ToolCall
    path: CallPath
    step: Step
    tool: Tool | None  # None if the model named one that it was not given
    result: ToolResult | None = None
    models: Sequence[str] = ()  # the model that made it and the agents above, which the caller must still be granted
    signature: str = ""  # equal for valid calls of one tool with equal arguments
    idempotency_key: str = ""  # ours, for the tool's API
    detached_approval: Approval | None = None  # set when the background worker sends it
    claimed_decision: Decided | None = None  # that of its approval, for the audit trail
    read_before: set[str] | None = None  # the tools that the run had read when `approval.after` was first judged
    task: asyncio.Task[None] | None = None
    finished: bool = False
    protected: bool = False  # a write is being recorded or sent, so the task must not be cancelled

    @property
    def is_queued(self) -> bool:
        return self.result is not None and self.result.status == "queued"

    @property
    def is_resumable(self) -> bool:
        """Whether a resumed run takes it up again: it is queued, or in doubt and safe to send once more."""
        # A call that joined another was sent under that one's idempotency key, so its own would be new to the API.
        is_in_doubt = self.result is not None and self.result.status == "unknown" and not self.result.joined
        return self.is_queued or (is_in_doubt and self.tool is not None and self.tool.config.idempotent)

    def end(self, status: str, report: Report, record_content: bool) -> None:
        """Mark the call as finished, and complete its step in the report."""
        self.finished, self.step.end, self.step.status = True, report.elapsed(), status
        if status == GAVE_WAY and not self.result:
            self.step.reused = True
        elif not self.result:  # the run ended first, which is no fault of the API's
            self.step.status = "cancelled"
        if record_content:
            self.step.arguments, self.step.result = self.model_call.arguments, self.result.text if self.result else None

    async def wait(self) -> None:
        """Wait until it has finished. Unlike awaiting its task, this does not pass a cancellation on to it."""
        if self.task and not self.task.done():
            await asyncio.wait([self.task])
        if not self.finished:
            raise asyncio.CancelledError  # the run is ending


class SendRight(Protocol):
    """The right to send one call, where that is stored apart from its run: an approval, or a value of `dedupe.by`."""

    async def claim(self) -> None:
        """Take it, just before each attempt, or raise Refused."""

    def settle(self, result: ToolResult | None) -> Awaitable[object] | None:
        """Store how the call ended. With no `result`, it was not sent."""


@dataclass(slots=True)
class CallContext:
    """What all the calls of one run share, at any depth."""

    principal: Principal
    ownership: Ownership
    meter: Meter
    report: Report
    # Called with the approval's id when a call begins to wait for it, and with None when the call goes on.
    on_held: Callable[[ServerCall, str | None], None] = lambda *_: None
    # The tools whose results the conversation may have held before this run. None if that cannot be known.
    read_earlier: frozenset[str] | None = None
    # The calls that earlier turns queued, unless they came to nothing: each one's tool by its approval, oldest first.
    queued_earlier: dict[str, str] = field(default_factory=dict)
    direct: bool = False  # the client made the call itself, which takes a grant of its own
    stopping: bool = False  # no new write may start
    permits: asyncio.Semaphore = field(init=False)  # `loop.max_parallel`

    def __post_init__(self) -> None:
        self.permits = asyncio.Semaphore(self.principal.key.loop.max_parallel)

    def stop_reporting(self) -> None:
        """Drop `on_held`, which refers back to the run: such a cycle would keep the request until a collection."""
        self.on_held = lambda *_: None

    @property
    def deadline(self) -> float:
        """When the run times out."""
        return self.report.arrived + self.principal.key.loop.timeout

    def set_result(self, call: ServerCall, result: ToolResult | None) -> None:
        call.result = result
        self.ownership.state.set_result(call.path, result)
