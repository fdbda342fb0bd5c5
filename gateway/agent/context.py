"""What the rounds of one loop share."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from gateway.agent.agents import Agent
from gateway.agent.tool_choice import ToolChoicePlan
from gateway.agent.visible_tools import VisibleTools
from gateway.auth.principal import Principal
from gateway.core.encoder import ResponseEncoder
from gateway.core.messages import SERVER_CALL_PREFIX, ToolResult
from gateway.core.request import ClientRequest
from gateway.core.responder import Responder
from gateway.execution.call import ServerCall
from gateway.execution.executor import ToolExecutor
from gateway.execution.services import Services
from gateway.limits import Meter
from gateway.memory.conversation import TOKEN_LENGTH
from gateway.runs.state import CallPath
from gateway.telemetry.report import Report


class CallCounter(Struct):
    """Names the calls of a run's outermost loop."""

    token: str  # names the run in the ids of its calls
    named: int = 0

    def next_id(self) -> str:
        self.named += 1
        return f"{SERVER_CALL_PREFIX}{self.token[:TOKEN_LENGTH]}{self.named}"


def nested_id(parent_id: str, round: int, position: int) -> str:
    """The id of a sub-agent's call. It does not depend on how the branches interleave, so a replay repeats it."""
    return f"{parent_id}_{round}_{position}"


class RunContext(Struct):
    # A nested loop shares these with its parent.
    services: Services
    executor: ToolExecutor
    responder: Responder
    report: Report
    calls: CallCounter
    run_subagent: Callable[["RunContext", ServerCall, Agent], Awaitable[ToolResult | None]]
    # Each loop has its own of these.
    principal: Principal  # under its agent's bounds; the executor's has those of the whole run
    agent: Agent
    request: ClientRequest
    tools: VisibleTools
    choice: ToolChoicePlan
    encoder: ResponseEncoder
    meter: Meter  # for its rounds, since a meter holds one reservation at a time
    parent: CallPath = ()  # of the call that started the loop
    parent_id: str = ""
    callers: tuple[str, ...] = ()  # the agents above it, which the caller must still be granted
    awaiting: list[str] = []  # the approvals at which a background run's sub-agents have paused
