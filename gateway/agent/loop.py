"""The loop: ask the model, run its calls, and ask again until it answers.

A resumed or replayed run goes through the same loop, taking from its log the rounds that it already has. The loop
knows nothing of the request's life, so a sub-agent is just another one, whose `parent_path` is the call to it.
"""

import asyncio

from gateway.agent.batch import ToolCallBatch
from gateway.agent.context import RunContext
from gateway.agent.listener import ResponseListener
from gateway.agent.requester import ModelRequester
from gateway.agent.stray_calls import warn_of_stray_call
from gateway.core.errors import ApiError
from gateway.core.messages import ModelResponse, Round, ToolCall
from gateway.execution.call import GAVE_WAY
from gateway.memory.memory import Memory
from gateway.runs.journal import Superseded

_NO_ANSWER = "[The model made its tool calls, and gave no answer.]"


class AwaitingApproval(ApiError):
    """Stops a background run, which is resumed once these approvals have ended."""

    def __init__(self, approval_ids: list[str]) -> None:
        super().__init__(202, "The run awaits approval.")
        self.approval_ids = approval_ids


class AgentLoop:
    def __init__(self, context: RunContext) -> None:
        services = context.services
        self.memory = Memory(services.store, context.principal, context.request, services.config.memory.ttl)
        self.requester = ModelRequester(context, self.memory)
        self.client_calls: list[ToolCall] = []  # the last response's calls to the client's own tools
        self._context = context

    async def run(self, *, recorded_only: bool = False) -> None:
        """`recorded_only`: stop where the run's log does, without asking the model."""
        context, state = self._context, self._context.ownership.state
        max_calls = context.call_context.principal.key.loop.max_calls  # for the whole tree of loops
        rounds, number = state.rounds_under(context.parent_path), 0
        if not context.parent_path:
            context.executor.deduplicator.restart(self.memory.pending)
        # With no server tools, every call goes to the client. Not so in a resumed run whose grants have gone since, nor
        # in a sub-agent, which has no client.
        answers_calls = bool(context.agent.toolset.tools or state.had_tools or context.parent_path)
        while not (recorded_only and number == len(rounds)):
            number += 1
            is_at_limit = number >= context.agent.loop.max_rounds or len(state.calls) >= max_calls
            must_answer = answers_calls and is_at_limit and number > len(rounds)
            context.tools.offer_reading(context.services.store, self.memory.rounds + rounds[: number - 1])
            batch = ToolCallBatch(context, number, max_calls, answers_calls=answers_calls, must_answer=must_answer)
            try:
                response = await self._run_round(batch, rounds, number)
            except BaseException as error:
                await batch.stop(_status_after(error))
                raise
            if context.ownership.is_background and number == len(rounds):
                self._pause_if_queued(rounds[-1])
            if self.client_calls or response.finish != "tool_calls":
                if context.request.drops_empty_answers and state.must_not_restart:
                    self._fill_empty_answer(response)
                return

    async def _run_round(self, batch: ToolCallBatch, rounds: list[Round], number: int) -> ModelResponse:
        context, ownership, state = self._context, self._context.ownership, self._context.ownership.state
        listener = ResponseListener(context, batch)
        if is_recorded := number <= len(rounds):
            response = rounds[number - 1].response
        else:
            self._require_models()
            response = await self.requester.ask(rounds, listener, must_answer=batch.must_answer)
            if response.calls:
                self._drop_surplus_calls(response, batch)
            elif context.agent.toolset.tools:
                warn_of_stray_call(response, context.agent.toolset.tools, context.report.request_id)
            state.add_round(response, context.parent_path)
        listener.complete(response)
        context.encoder.end_round(response)
        self.client_calls = [call for call in response.calls if batch.is_client_call(call)]
        # A follower watches the owner's latest round until there is a later one, or until the run is its own.
        while ownership.following and number == len(rounds) and not context.parent_path:
            await batch.show_followed(response, state)
            await ownership.poll()
        if response.calls:
            await batch.run(state, resumed=is_recorded and number == len(rounds) and state.head.is_open)
        return response

    def _require_models(self) -> None:
        """Raise a 401 or 403 if the caller has lost this model, or an agent above it, while the run was going."""
        key = self._context.services.current_key(self._context.principal)
        for model in self._context.models:
            key.require_model(model)

    def _drop_surplus_calls(self, response: ModelResponse, batch: ToolCallBatch) -> None:
        """Remove the calls that will neither be run nor go to the client."""
        if batch.must_answer:
            response.calls, response.finish = [], "length"
        elif not self._context.request.allows_many_calls:
            surplus = [call for call in response.calls if batch.is_client_call(call)][1:]
            if surplus:
                batch.discard()  # since the calls' positions change
                response.calls = [call for call in response.calls if call not in surplus]

    def _fill_empty_answer(self, response: ModelResponse) -> None:
        """Show a line of text in place of none, or the client would ask again with no trace of this run's writes."""
        if not (self.client_calls or (response.text or "").strip()):
            self._context.encoder.show_response(stand_in := ModelResponse(text=_NO_ANSWER))
            self._context.encoder.end_round(stand_in)

    def _pause_if_queued(self, round: Round) -> None:
        """A background run has no client to answer now, so it waits for its approvals before it goes on."""
        queued = [result.approval for _, result in round.answered() if result.status == "queued" and result.approval]
        if approval_ids := self._context.paused_on + queued:
            raise AwaitingApproval(approval_ids)


def _status_after(error: BaseException) -> str:
    """The status of the calls that this error cuts off."""
    # A sub-agent does not see Superseded itself. Its caller's batch cancels it, with the status as the message.
    was_told_so = isinstance(error, asyncio.CancelledError) and error.args == (GAVE_WAY,)
    return GAVE_WAY if was_told_so or isinstance(error, Superseded) else "failed"
