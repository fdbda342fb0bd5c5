"""Asks the model for one round's response, after reserving the tokens and cost that it may use."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gateway.agent.agents import Agent
from gateway.agent.billing import RoundBill
from gateway.agent.context import RunContext
from gateway.agent.listener import ResponseListener
from gateway.core.content import Message
from gateway.core.errors import ApiError
from gateway.core.messages import ModelResponse, Round
from gateway.core.options import ToolChoice
from gateway.core.prompt import History, Prompt, ToolDefinition
from gateway.core.request import ClientRequest
from gateway.limits import Estimate, OverLimit, estimate_tokens
from gateway.limits.estimates import BYTES_PER_TOKEN, MEDIA_TOKENS
from gateway.memory.memory import Memory
from gateway.providers.usage import output_characters

_NO_CALLS = ToolChoice("none")


class ModelRequester:
    """Serves all the rounds of one loop."""

    def __init__(self, context: RunContext, memory: Memory) -> None:
        request = context.request
        self.failure: ApiError | None = None  # set if the model could not be made to answer
        self._context = context
        self._memory = memory
        self._admitted: Estimate | None = None  # what `admit` reserved, until a round uses it
        self._body_tokens = 0  # estimated when first needed, since that scans the body
        self._max_output = max(request.max_tokens or 0, 0) or None
        self._caches_for_an_hour = context.meter.counts_cost and request.caches_for_an_hour  # this scans it too

    async def admit(self, *, may_be_replay: bool) -> None:
        """Charge the request, and reserve its first round unless the model may not be needed."""
        context = self._context
        self._admitted = self._estimate([]) if context.meter.counts_tokens and not may_be_replay else None
        await context.meter.admit(self._admitted, context.agent.route.targets)
        context.encoder.headers.update(context.meter.headers)

    async def ask(self, rounds: list[Round], listener: ResponseListener, *, must_answer: bool) -> ModelResponse:
        context = self._context
        history = await self._reserve(rounds) if context.meter.counts_tokens else self._memory.history_with(rounds)
        step = context.report.begin("round", "", len(rounds) + 1, context.parent_id)
        choice = _NO_CALLS if must_answer else context.tool_choice.later if rounds else context.tool_choice.first
        prompt = prompt_of(context.request, context.agent, history, context.tools.definitions, choice)
        prompt.headers = step.trace_headers
        bill = RoundBill(context, step, listener, self._max_output, partial(self._input_tokens, history))
        asking = self._send(prompt, rounds, listener, bill)
        try:
            response = await (
                bill.await_usage(asking) if context.request.stream and context.meter.counts_tokens else asking
            )
            step.status = response.finish
            return response
        except ApiError as error:
            step.status, self.failure = "error", error
            raise
        finally:
            step.end = context.report.elapsed()

    async def _reserve(self, rounds: list[Round]) -> History:
        """Reserve the round, unless `admit` did and nothing has been added since, such as rounds from memory."""
        context, admitted, self._admitted = self._context, self._admitted, None
        while True:
            history = self._memory.history_with(rounds)
            estimate = self._estimate(history)
            try:
                if estimate != admitted:
                    await context.meter.reserve(estimate, context.agent.route.targets)
                    context.encoder.headers.update(context.meter.headers)
                return history
            except OverLimit as error:
                # A 400 means that this can never fit. Drop some of what memory added, which the client cannot.
                if error.status != 400 or not self._memory.shed():
                    raise
                admitted = None

    async def _send(
        self, prompt: Prompt, rounds: list[Round], listener: ResponseListener, bill: RoundBill
    ) -> ModelResponse:
        context = self._context

        def shorten() -> Prompt | None:
            """For a prompt that the model finds too long: the same with less restored from memory, if that can be."""
            if not self._memory.shed():
                return None
            history = self._memory.history_with(rounds)
            bill.input_tokens = partial(self._input_tokens, history)
            return replace(prompt, history=_with_instructions(context.agent, history))

        response = await context.agent.route.ask(prompt, context.encoder.envelope, listener, shorten, bill.attempt)
        bill.answered(response)
        return response

    def _estimate(self, history: History) -> Estimate:
        request, tokens = self._context.request, self._input_tokens(history)
        return Estimate(tokens, self._max_output, request.choices, request.tier, self._caches_for_an_hour)

    def _input_tokens(self, history: History) -> int:
        """An estimate for the client's request, with the instructions, tools and rounds that the gateway adds."""
        self._body_tokens = self._body_tokens or estimate_tokens(self._context.request.body)
        characters, images = len(self._context.agent.instructions), 0
        for definition in self._context.tools.definitions:
            characters += definition.size
        for part in history:
            if isinstance(part, Round):
                characters += output_characters(part.response)
                for result in filter(None, part.results):
                    characters, images = characters + len(result.text), images + len(result.images)
        return self._body_tokens + characters // BYTES_PER_TOKEN + images * MEDIA_TOKENS


def prompt_of(
    request: ClientRequest, agent: Agent, history: History, tools: Sequence[ToolDefinition], choice: ToolChoice | None
) -> Prompt:
    history = _with_instructions(agent, history)
    return Prompt(request.stream, request.options, history, tools, request.client_tools, choice, {}, len(request.body))


def _with_instructions(agent: Agent, history: History) -> History:
    return [Message("system", agent.instructions), *history] if agent.instructions else history
