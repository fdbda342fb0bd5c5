"""The calls of one round. The gateway's own run side by side, each in a task, and the client's are left to it."""

import asyncio

from msgspec.structs import replace

from gateway.agent.agents import Subagent
from gateway.agent.context import RunContext, nested_id
from gateway.agent.progress import show_ended, show_followed, show_running
from gateway.agent.refusals import refusal_of
from gateway.agent.subagent_writes import with_writes
from gateway.core.errors import ApiError
from gateway.core.events import CallProgress
from gateway.core.messages import ModelResponse, ToolCall, ToolResult
from gateway.core.reading import is_object
from gateway.execution.attempts import later_result
from gateway.execution.call import GAVE_WAY, ServerCall
from gateway.runs.state import CallPath, RunState
from gateway.tools.kept_results import with_reading_note
from gateway.tools.tool import Tool


class ToolCallBatch:
    """Calls are known by their position in the model's response."""

    def __init__(
        self, context: RunContext, number: int, max_calls: int, *, answers_calls: bool, must_answer: bool
    ) -> None:
        self.must_answer = must_answer  # the model was told not to call, and whatever it calls is dropped
        self._context = context
        self._answers_calls = answers_calls
        self._number = number
        self._max_calls = max_calls
        self._counted = context.ownership.state.calls  # the run's own set, to which the batches of all its loops add
        self._ids: dict[int, str] = {}
        self._started: dict[int, ServerCall] = {}
        self._discarded: list[ServerCall] = []
        self._logged: RunState | None = None  # the run's state, once the response is whole and so in its log
        self._followed: dict[CallPath, CallProgress] = {}  # what was last shown of another try's calls

    def is_client_call(self, call: ToolCall) -> bool:
        context = self._context
        return not self._answers_calls or (context.request.owns(call) and context.tool_choice.allows(call.name))

    def id_of(self, position: int) -> str:
        """The id under which the client is shown a server call."""
        if position not in self._ids:
            context, parent = self._context, self._context.parent_id
            self._ids[position] = nested_id(parent, self._number, position) if parent else context.call_ids.issue()
        return self._ids[position]

    # While the response streams in

    def start_early(self, position: int, call: ToolCall) -> bool:
        """Start a call now if it is a plain read, which can be thrown away. Returns whether it was started."""
        services, tool = self._context.services, self._context.agent.toolset.tools.get(call.name)
        if services.current() is not services:  # a reload may have given the tool an approval rule
            return False
        if not tool or tool.writes or tool.config.approval or tool.service.sequential or isinstance(tool, Subagent):
            return False
        calls_before = len(self._counted) + max(0, position - len(self._started))  # those yet to start count too
        if self.must_answer or calls_before >= self._max_calls or self._context.request.owns(call):
            return False
        # Calls may be interleaved, and until this one's JSON is closed more of it may come.
        if position in self._started or not is_object(call.arguments):
            return False
        self._start(position, call)
        return True

    def discard(self) -> None:
        """Throw away the reads that were started early, for a response that has not turned out as it began."""
        for call in self._started.values():
            self._discarded.append(call)
            self._counted.discard(call.path)
            self._context.executor.deduplicator.remove(call)
            if call.task:
                call.task.cancel()
        self._started = {}

    # Once it is whole

    async def run(self, state: RunState, *, resumed: bool) -> None:
        """Give each of the gateway's calls a result. `resumed`: an earlier try was interrupted in this round."""
        round = state.rounds_under(self._context.parent_path)[self._number - 1]
        calls, is_cut_short = round.response.calls, round.response.finish != "tool_calls"
        if any(calls[position] != started.model_call for position, started in self._started.items()):
            self.discard()
        self._logged = state
        for started in self._started.values():
            state.set_result(started.path, started.result)
        for position, call in enumerate(calls):
            if not (self.is_client_call(call) or position in self._started):
                self._start(position, call, round.results[position], resumed=resumed, is_cut_short=is_cut_short)
        await self._context.responder.flush()
        if tasks := [call.task for call in self._started.values() if call.task]:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            # Raise a real error first: a call that waited on the failed one has only been cancelled.
            for task in sorted(done, key=asyncio.Task.cancelled):
                task.result()

    async def show_followed(self, response: ModelResponse, state: RunState) -> None:
        """Show the calls that another try is making, at any depth, and the approvals that they await."""
        for position, call in enumerate(response.calls):
            if not self.is_client_call(call):
                show_followed(self._context, state, self._followed, (self._number, position), self.id_of(position))
        await self._context.responder.flush()

    async def stop(self, status: str) -> None:
        """End the calls that are still going, as `status`. A write in flight is finished and recorded first."""
        calls, call_context = [*self._started.values(), *self._discarded], self._context.call_context
        if tasks := [call.task for call in calls if call.task]:
            is_outermost = not self._context.parent_path
            # A sub-agent whose model failed in mid-response has only early reads, and must not stop its siblings.
            if is_outermost or self._logged:
                call_context.stopping = True
            for call in calls:
                if call.task and not call.protected:
                    call.task.cancel(status)
            await _wait_through_cancel(asyncio.gather(*tasks, return_exceptions=True))
            if is_outermost:  # the request may yet take over another try's run, and write there
                call_context.stopping = False
        for call in self._started.values():
            if not call.finished:
                show_ended(self._context, call, call.result.status if call.result else status)
        if status == GAVE_WAY and not self._started:  # the run that it followed is gone, and changed nothing
            for progress in self._followed.values():
                self._context.encoder.show_progress(replace(progress, status="failed", duration_ms=0))

    def _start(
        self,
        position: int,
        model_call: ToolCall,
        recorded: ToolResult | None = None,
        *,
        resumed: bool = False,
        is_cut_short: bool = False,
    ) -> None:
        """Replay the call's `recorded` result, or refuse it, or start its task."""
        context, tool = self._context, self._context.tools.tool(model_call.name)
        path = (*context.parent_path, self._number, position)
        if not (tool or recorded) and context.ownership.is_background and self._has_log_under(path):
            # Only the sub-agent's own loop could tell how the calls that it paused for have ended.
            raise ApiError(403, f"The agent {model_call.name!r} has been withdrawn.", code="model_not_allowed")
        step = context.report.begin("call", model_call.name if tool else "", self._number, context.parent_id)
        step.call_id, step.write = self.id_of(position), bool(tool and tool.writes)
        call = self._started[position] = ServerCall(step.call_id, model_call, path, step, tool, recorded)
        call.models = context.models
        show_running(context, call.id, model_call, self._number, context.parent_id)
        is_over_limit = path not in self._counted and len(self._counted) >= self._max_calls
        self._counted.add(path)
        refusal = refusal_of(context, model_call, tool, is_cut_short=is_cut_short, is_over_limit=is_over_limit)

        if isinstance(tool, Subagent):
            # One that has ended is run again from the log, so that the client is shown the calls inside it.
            is_replay = recorded and self._has_log_under(path)
            if is_replay or not (recorded or refusal):
                call.task = asyncio.create_task(self._delegate(call, tool))
                return
        context.executor.deduplicator.add(call)
        if recorded and not (resumed and call.is_resumable):
            self._finish(call, recorded, replayed=True)
        elif refusal and not call.is_queued:
            self._finish(call, later_result(recorded, refusal))
        else:
            call.task = asyncio.create_task(self._execute(call, tool))

    def _has_log_under(self, path: CallPath) -> bool:
        """Whether an earlier try ran a sub-agent for this call."""
        return self._logged is not None and self._logged.has_rounds_under(path)

    async def _execute(self, call: ServerCall, tool: Tool | None) -> None:
        """There is no `tool` if it was withdrawn after an earlier try had queued the call."""
        executor = self._context.executor
        result = await (executor.execute(call, tool) if tool else executor.look_up_queued(call))
        self._finish(call, with_reading_note(result, self._context.tools.read_tool.name) if result.kept else result)
        self._context.responder.flush_soon()

    async def _delegate(self, call: ServerCall, tool: Subagent) -> None:
        context, replayed = self._context, call.result is not None
        if result := await context.run_subagent(context, call, tool.agent):
            self._finish(call, result, replayed=replayed)
            context.responder.flush_soon()

    def _finish(self, call: ServerCall, result: ToolResult, *, replayed: bool = False) -> None:
        """Log the result, and show it."""
        if self._logged and not replayed and (writes := self._logged.writes_under(call.path)):  # a sub-agent's
            result = with_writes(result, writes, self._logged.rounds_under(call.path)[-1].response)
        call.result = result
        if self._logged and call not in self._discarded:
            self._logged.set_result(call.path, result)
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
