"""Runs one tool call with no model, as a run of its own."""

import asyncio
import secrets

from gateway.auth.principal import Principal
from gateway.core.events import Envelope
from gateway.core.messages import ModelResponse, ToolCall, ToolResult
from gateway.execution.call import CallContext, ServerCall
from gateway.execution.executor import ToolExecutor
from gateway.execution.services import Services
from gateway.runs.identity import RequestIdentity
from gateway.runs.ownership import Ownership
from gateway.tools.tool import Tool


class UnstoredRun(Ownership):
    """A run with no journal, since no request can retry it. A detached call's approval records that it was sent."""

    def __init__(self, services: Services, caller: Principal) -> None:
        super().__init__(services.store, services.heartbeat, RequestIdentity(caller, _no_body), Envelope(""))

    async def claim(self) -> None:
        pass

    async def save(self) -> None:
        pass


def lone_call(context: CallContext, tool: Tool, arguments: str, call_id: str = "") -> ServerCall:
    """The only call of the run's only round, with the result that an earlier try gave it."""
    state = context.ownership.state
    if not state.rounds:
        call = ToolCall(call_id or secrets.token_hex(8), tool.name, arguments)
        state.add_round(ModelResponse(calls=[call], finish="tool_calls"))
    (call,), (result,) = state.rounds[0].response.calls, state.rounds[0].results
    step = context.report.begin("call", tool.name, 1)
    step.call_id, step.write = call.id, tool.writes
    return ServerCall(call.id, call, (1, 0), step, tool, result)


async def execute_alone(executor: ToolExecutor, call: ServerCall, tool: Tool) -> ToolResult:
    """Execute a call that is in no batch. If this is cancelled, a write in flight is finished and recorded first."""
    executor.deduplicator.add(call)
    sending = asyncio.create_task(executor.execute(call, tool))
    try:
        return await asyncio.shield(sending)
    except asyncio.CancelledError:
        executor.context.stopping = True
        if not call.protected:
            sending.cancel()
        await asyncio.gather(sending, return_exceptions=True)
        raise


async def _no_body() -> str:
    return ""
