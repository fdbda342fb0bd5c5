"""The calls of one round: whose each is, and running the gateway's own side by side."""

import asyncio

from gateway.agent.agents import Subagent
from gateway.agent.context import RunContext, nested_id
from gateway.agent.progress import show_ended, show_followed, show_running
from gateway.agent.subagent_writes import with_writes
from gateway.config.problem import nearest
from gateway.core.messages import ModelResponse, ToolCall, ToolResult
from gateway.core.reading import is_object
from gateway.execution.attempts import later_result
from gateway.execution.call import ServerCall
from gateway.runs.state import CallPath, RunState
from gateway.tools.kept_results import with_reading_note
from gateway.tools.tool import Tool

_NO_CALLS_LEFT = "Not sent: this request has used up its tool calls. Answer with what you have."


class ToolCallBatch:
    def __init__(self, context: RunContext, number: int, max_calls: int, *, has_tools: bool, is_last: bool) -> None:
        self.is_last = is_last  # the model was told not to call, and whatever it calls is dropped
        self._context = context
        self._has_tools = has_tools
        self._number = number
        self._max_calls = max_calls
        self._counted = context.executor.context.run.state.calls
        self._deduplicator = context.executor.deduplicator
        self._ids: dict[int, str] = {}
        self._started: dict[int, ServerCall] = {}
        self._discarded: list[ServerCall] = []
        self._state: RunState | None = None  # set once the round is in it
        self._followed: dict[CallPath, str | None] = {}  # the calls shown, and the approval that each awaited then

    def is_clients(self, call: ToolCall) -> bool:
        context = self._context
        return not self._has_tools or (context.request.owns(call) and context.choice.allows(call.name))

    def id_of(self, position: int) -> str:
        if position not in self._ids:
            parent = self._context.parent_id
            self._ids[position] = nested_id(parent, self._number, position) if parent else self._context.calls.next_id()
        return self._ids[position]

    def start_early(self, position: int, call: ToolCall) -> bool:
        """Start a valid read while the model is still streaming. Returns whether the client is shown that."""
        tool = self._context.tools.toolset.tools.get(call.name)
        if not tool or tool.writes or tool.config.approval or tool.service.sequential or isinstance(tool, Subagent):
            return False
        calls_before = len(self._counted) + max(0, position - len(self._started))
        if self.is_last or calls_before >= self._max_calls or self._context.request.owns(call):
            return False
        # Calls may be interleaved, and until this one's JSON is closed more of it may come.
        if position in self._started or not is_object(call.arguments):
            return False
        self._start(position, call)
        return True

    async def run(self, state: RunState, *, resumed: bool = False) -> None:
        """Give each of the gateway's calls a result. `resumed`: an earlier try was interrupted in this round."""
        round = state.rounds_under(self._context.parent)[self._number - 1]
        calls = round.response.calls
        if any(calls[position] != started.call for position, started in self._started.items()):
            self.discard()
        self._state = state
        for started in self._started.values():
            state.set_result(started.path, started.result)
        for position, call in enumerate(calls):
            if not (self.is_clients(call) or position in self._started):
                self._start(position, call, round.results[position], resumed, round.response.finish == "tool_calls")
        await self._context.responder.flush()
        if tasks := [call.task for call in self._started.values() if call.task]:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            for task in sorted(done, key=asyncio.Task.cancelled):  # a call that waited on a failed one is cancelled
                task.result()

    async def show_followed(self, response: ModelResponse, state: RunState) -> None:
        """Show the calls that another try is making, at any depth, and the approvals that they await."""
        for position, call in enumerate(response.calls):
            if not self.is_clients(call):
                show_followed(self._context, state, self._followed, (self._number, position), self.id_of(position))
        await self._context.responder.flush()

    def discard(self) -> None:
        """Forget the reads that were started early, for a response that has not turned out as it began."""
        for call in self._started.values():
            self._discarded.append(call)
            self._counted.discard(call.path)
            self._deduplicator.remove(call)
            if call.task:
                call.task.cancel()
        self._started = {}

    async def stop(self, status: str) -> None:
        """End the calls that are still going, as `status`. A write in flight is finished and recorded first."""
        calls, shared = [*self._started.values(), *self._discarded], self._context.executor.context
        if tasks := [call.task for call in calls if call.task]:
            # A sub-agent whose model has failed stops alone. Whatever stops one after that ends the whole run.
            is_root = not self._context.parent
            shared.stopping |= is_root or self._state is not None
            for call in calls:
                if call.task and not call.protected:
                    call.task.cancel(status)
            await _wait_through_cancel(asyncio.gather(*tasks, return_exceptions=True))
            shared.stopping &= not is_root
        for call in self._started.values():
            if not call.finished:
                show_ended(self._context, call, call.result.status if call.result else status)

    def _start(
        self,
        position: int,
        made: ToolCall,
        recorded: ToolResult | None = None,
        resumed: bool = False,
        is_whole: bool = True,
    ) -> None:
        context = self._context
        tool = context.tools.tool(made.name)
        step = context.report.begin("call", made.name if tool else "", self._number, context.parent_id)
        step.call_id, step.write = self.id_of(position), bool(tool and tool.writes)
        path = (*context.parent, self._number, position)
        call = self._started[position] = ServerCall(step.call_id, made, path, step, tool, recorded)
        show_running(context, call.id, made, self._number, context.parent_id)
        is_over_limit = path not in self._counted and len(self._counted) >= self._max_calls
        self._counted.add(path)
        refusal = self._refusal(made, tool, is_over_limit, is_whole)
        if isinstance(tool, Subagent):
            has_calls_to_replay = self._state and self._state.has_rounds_under(path)
            if has_calls_to_replay if recorded else not refusal:
                call.task = asyncio.create_task(self._delegate(call, tool))
                return
        self._deduplicator.add(call)
        if recorded and not (resumed and tool and call.is_unsettled):
            self._finish(call, recorded, replayed=True)
        elif refusal:
            self._finish(call, later_result(recorded, refusal))
        elif tool:
            call.task = asyncio.create_task(self._execute(call, tool))

    def _refusal(self, call: ToolCall, tool: Tool | None, is_over_limit: bool, is_whole: bool) -> ToolResult | None:
        """Why the model may not make this call now, if it may not."""
        context = self._context
        if not is_whole:
            return ToolResult("invalid", "Not sent: the reply was cut short.")
        if not (tool or context.request.owns(call)):
            known = [*(definition.name for definition in context.tools.definitions), *context.request.client_tool_names]
            near = nearest(call.name, known)
            hint = f"Did you mean {near}?" if near else f"The tools are: {', '.join(known)}."
            return ToolResult("invalid", f"There is no tool named {call.name[:100]!r}. {hint}")
        if not (tool and context.choice.allows(call.name)):
            allowed = ", ".join(sorted(context.choice.allowed or ()))
            advice = f"Call only: {allowed}." if allowed else "Answer without any tool."
            return ToolResult("denied", f"Not sent: {call.name} may not be called in this request. {advice}")
        if is_over_limit:
            return ToolResult("limited", _NO_CALLS_LEFT)
        return None

    async def _execute(self, call: ServerCall, tool: Tool) -> None:
        result = await self._context.executor.execute(call, tool)
        self._finish(call, with_reading_note(result, self._context.tools.read_tool.name) if result.kept else result)
        self._context.responder.flush_soon()

    async def _delegate(self, call: ServerCall, tool: Subagent) -> None:
        context, replayed = self._context, call.result is not None
        if result := await context.run_subagent(context, call, tool.agent):
            self._finish(call, result, replayed=replayed)
            context.responder.flush_soon()

    def _finish(self, call: ServerCall, result: ToolResult, *, replayed: bool = False) -> None:
        if self._state and not replayed and (writes := self._state.writes_under(call.path)):
            result = with_writes(result, writes, self._state.rounds_under(call.path)[-1].response)
        call.result = result
        if self._state and call not in self._discarded:
            self._state.set_result(call.path, result)
        if result.found:
            self._context.tools.add(result.found)
        show_ended(self._context, call, result.status, replayed=replayed)


async def _wait_through_cancel(work: asyncio.Future[list[BaseException | None]]) -> None:
    """Wait for the work even through a cancellation, which is then passed on."""
    try:
        await asyncio.shield(work)
    except asyncio.CancelledError:
        await work
        raise
