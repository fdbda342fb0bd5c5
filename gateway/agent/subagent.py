"""Runs a sub-agent: the same loop, from its instructions and a task alone, inside its caller's run."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from gateway.agent.agents import Agent
from gateway.agent.context import RunContext
from gateway.agent.loop import AgentLoop, AwaitingApproval
from gateway.agent.tool_choice import ToolChoicePlan
from gateway.agent.visible_tools import VisibleTools
from gateway.core.content import Message
from gateway.core.digest import digest
from gateway.core.encoder import ResponseEncoder
from gateway.core.errors import ApiError
from gateway.core.events import CallProgress, Envelope
from gateway.core.messages import ModelResponse, ToolCall, ToolResult
from gateway.core.reading import BAD_JSON
from gateway.core.request import ClientRequest
from gateway.core.responder import Responder
from gateway.execution.call import ServerCall
from gateway.wire.chat.options import ChatOptions

_BAD_TASK = 'The arguments must be a JSON object with one text, such as {"task": "Refund order A-1042."}.'


class _Arguments(msgspec.Struct, forbid_unknown_fields=True):  # any other would be lost to the sub-agent
    task: Annotated[str, msgspec.Meta(pattern=r"\S")]


async def run_subagent(caller: RunContext, call: ServerCall, agent: Agent) -> ToolResult | None:
    """The call's result, or None if it pauses for an approval. A call that has a result is only replayed."""
    try:
        task = msgspec.json.decode(call.model_call.arguments, type=_Arguments).task
    except BAD_JSON:
        return ToolResult("invalid", _BAD_TASK)
    request, state = _TaskRequest(call.model_call.name, task, caller.request.stream), caller.ownership.state
    caller.meter.settle()  # or what the caller's round reserved would be held against this agent's
    context = msgspec.structs.replace(
        caller,
        principal=agent.bind(caller.principal),
        agent=agent,
        request=request,
        tools=VisibleTools(agent.toolset, request, agent.loop.max_tools),
        tool_choice=ToolChoicePlan(None, has_tools=bool(agent.toolset.tools)),
        encoder=_ProgressOnly(caller.encoder, request.model),
        responder=_NestedResponder(caller.responder),
        meter=caller.services.limits.meter(caller.principal),
        parent_path=call.path,
        parent_id=call.id,
        paused_on=[],
        parent_agents=caller.models,
    )
    loop = AgentLoop(context)
    try:
        if context.tools.searches and not call.result:
            await context.tools.choose(loop.memory.history, (), context.call_context)
        await loop.run(recorded_only=bool(call.result))
    except AwaitingApproval as pause:  # the other branches go on, and then the caller pauses too
        caller.paused_on += pause.approval_ids
        return None
    except ApiError as error:
        # After a write the run fails, for a retry to resume: asked afresh, the agent might write again in other words.
        if error is not loop.requester.failure or state.writes_under(call.path):
            raise
        return ToolResult("failed", f"The agent's model failed, and nothing was changed. {error.message}")
    finally:
        context.meter.close()
    return call.result or _result(state.rounds_under(call.path)[-1].response)


def _result(response: ModelResponse) -> ToolResult:
    text = response.text or response.refusal or "The agent gave no answer."
    return ToolResult("ok", text if response.finish == "stop" else f"{text}\n[The agent was cut short.]")


class _TaskRequest(ClientRequest):
    """The task, as if a client had sent it."""

    def __init__(self, agent_name: str, task: str, stream: bool) -> None:
        self.model, self.body, self.stream = agent_name, task.encode(), stream
        self.options, self.tier = ChatOptions({}), {}
        self.set_messages([Message("user", task)])

    def fingerprint(self) -> str:
        return digest(self.model, self.messages[0].text)


class _ProgressOnly(ResponseEncoder):
    """The client gets a sub-agent's calls and usage, and none of its words."""

    def __init__(self, outer: ResponseEncoder, model: str) -> None:
        super().__init__()
        self.envelope = Envelope(model)
        self._outer = outer

    @property
    def text(self) -> str:
        return ""

    def show_progress(self, progress: CallProgress) -> None:
        self._outer.show_progress(progress)

    def add_usage(self, response: ModelResponse) -> None:
        self._outer.add_usage(response)

    def end_round(self, response: ModelResponse) -> None:
        self.add_usage(response)

    def restart(self) -> None:
        pass

    def finish(self, response: ModelResponse, returned: Sequence[ToolCall]) -> None:
        pass


class _NestedResponder(Responder):
    """Only the run's own task may wait on the client's connection."""

    def __init__(self, outer: Responder) -> None:
        self._outer = outer

    def flush_soon(self) -> None:
        self._outer.flush_soon()

    def expect_silence(self) -> None:
        self._outer.expect_silence()

    async def flush(self) -> None:
        self.flush_soon()

    def try_flush(self) -> bool:
        self.flush_soon()
        return True
