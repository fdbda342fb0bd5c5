"""What one loop works with."""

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
from gateway.execution.call import CallContext, ServerCall
from gateway.execution.executor import ToolExecutor
from gateway.execution.services import Services
from gateway.limits import Meter
from gateway.memory.conversation import TOKEN_LENGTH
from gateway.runs.ownership import Ownership
from gateway.runs.state import CallPath
from gateway.telemetry.report import Report


class CallIds(Struct):
    """Gives the server calls of a run's outermost loop the ids by which the client knows them."""

    run_id: str
    issued: int = 0

    @property
    def token(self) -> str:
        """The part of each id by which memory finds the run again."""
        return self.run_id[:TOKEN_LENGTH]

    def issue(self) -> str:
        self.issued += 1
        return f"{SERVER_CALL_PREFIX}{self.token}{self.issued}"


def nested_id(parent_id: str, round: int, position: int) -> str:
    """The id of a sub-agent's call. It does not depend on how the branches interleave, so a replay repeats it."""
    return f"{parent_id}_{round}_{position}"


class RunContext(Struct):
    # The whole run shares these, at every depth.
    services: Services
    ownership: Ownership  # has the run's state
    call_context: CallContext
    executor: ToolExecutor
    report: Report
    call_ids: CallIds
    # subagent.py imports the loop, so the loop cannot import it.
    run_subagent: Callable[["RunContext", ServerCall, Agent], Awaitable[ToolResult | None]]

    # Each loop has its own of these.
    principal: Principal  # with this agent's `loop` settings; that of `call_context` has the whole run's
    agent: Agent
    request: ClientRequest
    tools: VisibleTools
    tool_choice: ToolChoicePlan
    encoder: ResponseEncoder
    responder: Responder
    meter: Meter  # for its rounds, since a meter holds one reservation at a time
    paused_on: list[str] = []  # in a background run: the approvals at which its sub-agents have paused

    # These are set for a sub-agent's loop.
    parent_path: CallPath = ()  # of the call that started it
    parent_id: str = ""
    parent_agents: tuple[str, ...] = ()  # the agents above it

    @property
    def models(self) -> tuple[str, ...]:
        """This loop's model and the agents above it, all of which the caller must still be granted."""
        return (*self.parent_agents, self.request.model)
