"""Charges each request that a round sends to a model, also one that ends before the provider reports its usage."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from gateway.agent.context import RunContext
from gateway.agent.listener import Received, ResponseListener
from gateway.core.errors import ApiError
from gateway.core.messages import ModelResponse
from gateway.limits import Tokens
from gateway.limits.estimates import BYTES_PER_TOKEN
from gateway.providers.attempts import failure_of, is_cut_off
from gateway.providers.usage import output_characters, served_tier
from gateway.telemetry.report import Step

# A model that has sent no answer yet is taken to be reasoning at this rate, after the usual delay of any request.
_TOKENS_PER_SECOND, _USUAL_DELAY = 80, 1.0
USAGE_WAIT = 1.0  # seconds for which a cancelled stream is read on, in case it is about to end with its usage


class RoundBill:
    """Each request that the round sends to a target is made inside `with bill.attempt(target)`."""

    def __init__(
        self,
        context: RunContext,
        step: Step,
        listener: ResponseListener,
        max_output: int | None,
        input_tokens: Callable[[], int],
    ) -> None:
        self.input_tokens = input_tokens  # estimates them, for when the provider reports no usage
        self._max_output = max_output  # of each choice
        self._context = context
        self._step = step
        self._listener = listener
        self._sizes = context.meter.answer_sizes(context.agent.route.targets[0])

    def attempt(self, target: str) -> "RoundBill":
        self._target = target
        return self

    def __enter__(self) -> None:
        self._sent, self._listener.received = time.monotonic(), Received()

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """Note a failed attempt in the report, and charge it if a provider would bill it."""
        if error is None:
            return
        received, broke_off = self._listener.received, False
        if isinstance(error, ApiError):
            seconds, content = time.monotonic() - self._sent, self._context.services.config.record_content
            failure = failure_of(self._target, error, seconds, accepted=received.accepted, record_content=content)
            self._step.failures += (failure,)
            broke_off = received.accepted and error.status == 502
        if is_cut_off(error) or broke_off or received.answer or received.reasoning:
            tokens = Tokens(self.input_tokens(), self._unfinished_output(received))
            self._context.meter.spent_in(self._step, self._target, tokens, self._context.request.tier)

    def answered(self, response: ModelResponse) -> None:
        """Charge a whole response."""
        request, sizes, received = self._context.request, self._sizes, self._listener.received
        visible = max(output_characters(response), received.answer + received.reasoning) / BYTES_PER_TOKEN
        if response.usage:
            tokens = Tokens.from_usage(response.usage)
            sizes.add_hidden(max(0, tokens.output - visible))
        else:
            tokens = Tokens(self.input_tokens(), round(visible + sizes.hidden))
        if self._max_output is None:
            sizes.add_output(tokens.output / request.choices)
        self._context.meter.spent_in(self._step, response.target, tokens, served_tier(response, request.tier))

    async def await_usage(self, streaming: Coroutine[Any, Any, ModelResponse]) -> ModelResponse:
        """Give a stream that is cancelled once its answer has begun a moment to end.

        Otherwise a client that hangs up at the last word would get the answer and never pay for its hidden reasoning.
        """
        task = asyncio.create_task(streaming)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            self._listener.mute()
            try:
                await asyncio.wait([task], timeout=USAGE_WAIT if self._listener.received.answer else 0)
            finally:
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)
            raise
        return task.result()

    def _unfinished_output(self, received: Received) -> int:
        """The answer so far, and the reasoning before it, which most providers bill and few send."""
        request = self._context.request
        thinking_time = (received.answer_began or time.monotonic()) - self._sent - _USUAL_DELAY
        usual = self._sizes.hidden if received.answer else 0  # an answer begins when the reasoning is complete
        reasoning = max(received.reasoning / BYTES_PER_TOKEN + usual, thinking_time * _TOKENS_PER_SECOND)
        output = round(reasoning + received.answer / BYTES_PER_TOKEN)
        if not request.stream:  # a provider may finish such a request although nobody is waiting for it
            output = max(output, round(self._sizes.output) * request.choices)
        return output if self._max_output is None else min(output, self._max_output * request.choices)
