"""The loop: ask the model, run its calls, and ask again until it answers.

A resumed or replayed run goes through the same loop, taking from its log the rounds that it already has. The loop
knows nothing of the request's life, so a sub-agent is another one, in a context whose `parent` is the call to it.
"""

import asyncio

from gateway.agent.batch import ToolCallBatch
from gateway.agent.context import RunContext
from gateway.agent.listener import ResponseListener
from gateway.agent.requester import ModelRequester
from gateway.agent.stray_calls import stray_call
from gateway.core.errors import ApiError
from gateway.core.messages import ModelResponse, Round, ToolCall
from gateway.memory.memory import Memory
from gateway.runs.journal import Superseded
from gateway.telemetry import log


class AwaitingApproval(ApiError):
    """Stops a background run, which is resumed once these approvals have ended."""

    def __init__(self, approval_ids: list[str]) -> None:
        super().__init__(202, "The run awaits approval.")
        self.approval_ids = approval_ids


class AgentLoop:
    def __init__(self, context: RunContext) -> None:
        services, owner = context.services, context.principal.for_session(context.request.session)
        self.memory = Memory(services.store, owner, context.request, services.config.memory.ttl)
        self.requester = ModelRequester(context, self.memory)
        self.returned: list[ToolCall] = []  # the last response's calls to the client's tools
        self._context = context
        self._ownership = context.executor.context.run

    async def run(self, *, recorded_only: bool = False) -> None:
        """`recorded_only`: stop where the run's log does, without asking the model."""
        context, state = self._context, self._ownership.state
        max_calls = context.executor.context.principal.key.loop.max_calls
        rounds, number = state.rounds_under(context.parent), 0
        if not context.parent:
            context.executor.deduplicator.restart(self.memory.pending)
        # Without tools all calls are the client's. But grants may have been withdrawn, and a sub-agent has no client.
        has_tools = bool(context.agent.toolset.tools or state.had_tools or context.parent)
        while not (recorded_only and number == len(rounds)):
            number += 1
            is_spent = number >= context.agent.loop.max_rounds or len(state.calls) >= max_calls
            is_last = has_tools and is_spent and number > len(rounds)
            context.tools.offer_reading(context.services.store, self.memory.rounds + rounds[: number - 1])
            batch = ToolCallBatch(context, number, max_calls, has_tools=has_tools, is_last=is_last)
            try:
                response = await self._run_round(batch, rounds, number)
            except BaseException as error:
                await batch.stop(_status_after(error))
                raise
            if self._ownership.background and number == len(rounds):
                queued = [result.approval for _, result in rounds[-1].answered() if result.status == "queued"]
                if held := context.awaiting + list(filter(None, queued)):
                    raise AwaitingApproval(held)
            if self.returned or response.finish != "tool_calls":
                return

    async def _run_round(self, batch: ToolCallBatch, rounds: list[Round], number: int) -> ModelResponse:
        context, ownership, state = self._context, self._ownership, self._ownership.state
        listener = ResponseListener(context, batch)
        if is_recorded := number <= len(rounds):
            response = rounds[number - 1].response
        else:
            key = context.services.current_key(context.principal)
            for model in (*context.callers, context.request.model):
                key.require_model(model)
            response = await self.requester.ask(rounds, listener, is_last=batch.is_last)
            self._warn_of_stray_call(response)
            self._drop_surplus_calls(response, batch)
            state.add_round(response, context.parent)
        listener.catch_up(response)
        context.encoder.end_round(response)
        self.returned = [call for call in response.calls if batch.is_clients(call)]
        while ownership.following and number == len(rounds) and not context.parent:
            await batch.show_followed(response, state)
            await ownership.await_news()
        if response.calls:
            await batch.run(state, resumed=is_recorded and number == len(rounds) and state.head.is_open)
        return response

    def _warn_of_stray_call(self, response: ModelResponse) -> None:
        context, tools = self._context, self._context.agent.toolset.tools
        if tools and response.text and not response.calls and (name := stray_call(response.text, tools)):
            log.event(
                "call_in_text",
                level="warning",
                request_id=context.report.request_id,
                target=response.target,
                tool=name,
                cause="the call was not run; check the model server's tool-call parser",
            )

    def _drop_surplus_calls(self, response: ModelResponse, batch: ToolCallBatch) -> None:
        """Remove the calls that will neither be run nor returned."""
        if batch.is_last and response.calls:
            response.calls, response.finish = [], "length"
        elif not self._context.request.allows_many_calls:
            surplus = [call for call in response.calls if batch.is_clients(call)][1:]
            if surplus:
                batch.discard()
                response.calls = [call for call in response.calls if call not in surplus]


def _status_after(error: BaseException) -> str:
    """For the calls that an error cuts off. A sub-agent is cancelled with its caller's status as the message."""
    is_superseded = isinstance(error, asyncio.CancelledError) and error.args == ("duplicate",)
    return "duplicate" if is_superseded or isinstance(error, Superseded) else "failed"
