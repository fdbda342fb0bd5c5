"""Receives one response of the model as it streams in, and passes on what the client may see."""

import time

from msgspec import Struct

from gateway.agent.batch import ToolCallBatch
from gateway.agent.context import RunContext
from gateway.core.call_ids import client_id, new_tag
from gateway.core.events import Delta, Event, ToolCallDelta, ToolCallReady, ToolCallStarted
from gateway.core.messages import ModelResponse, ToolCall
from gateway.limits.estimates import BYTES_PER_TOKEN


class Received(Struct):
    """What one request to a model has brought so far, by which it is charged if the provider never says."""

    accepted: bool = False  # the reply began with a 2xx
    answer: int = 0  # characters, of text and calls
    reasoning: int = 0
    answer_began: float = 0


class ResponseListener:
    """A route calls `accepted`, `on_events` and `flush` during each attempt. The loop then calls `complete`."""

    def __init__(self, context: RunContext, batch: ToolCallBatch) -> None:
        self.shown = False  # the client has some of this response, so the route makes no further attempt
        self.received = Received()
        self._muted = False
        self._is_new = False  # a provider has just given this response; else it comes from a stored run
        self._context = context
        self._batch = batch
        self._streamed = False
        self._shown_ids: dict[int, str] = {}  # the id that the client knows, by position
        self._tag = ""  # in the ids of this response's calls to the client

    def accepted(self) -> None:
        """A provider has begun its reply. What an earlier attempt began is thrown away."""
        self.received.accepted, self._is_new, self._streamed = True, True, False
        self._batch.discard()
        self._context.responder.expect_silence()

    def mute(self) -> None:
        """The run has been interrupted. What still comes is only counted, and the model is not asked again."""
        self._muted = self.shown = True

    def on_events(self, events: list[Event]) -> bool:
        """Count and show the events. Returns False if the client is slow, and `flush` must be awaited."""
        received = self.received
        for event in events:
            if type(event) is Delta:
                if event.text:
                    received.answer += len(event.text)
                else:
                    received.reasoning += len(event.reasoning or event.refusal) or BYTES_PER_TOKEN
            elif isinstance(event, ToolCallDelta):
                received.answer += len(event.arguments)
            elif isinstance(event, ToolCallStarted):
                received.answer += len(event.call.name) + len(event.call.arguments)
        if received.answer and not received.answer_began:
            received.answer_began = time.monotonic()
        if self._muted:
            return True
        encoder, shown = self._context.encoder, False
        if not self._streamed:
            self._streamed = True
            encoder.begin_round()
        for event in events:
            shown = (encoder.show_delta(event) if type(event) is Delta else self._on_call_event(event)) or shown
        if shown and not self.shown:
            self.shown = True
            report = self._context.report
            report.first_token = report.first_token or report.elapsed()
        return self._context.responder.try_flush()

    def _on_call_event(self, event: Event) -> bool:
        match event:
            case ToolCallDelta() if call_id := self._shown_ids.get(event.position):
                return self._context.encoder.show_arguments(call_id, event.arguments)
            case ToolCallStarted():
                self._give_id(event.position, event.call, may_write=True)  # the calls after it are not known yet
                return self._show_call(event.position, event.call)
            case ToolCallReady():
                return self._batch.start_early(event.position, event.call)
        return False

    async def flush(self) -> None:
        await self._context.responder.flush()

    def complete(self, response: ModelResponse) -> None:
        """Show whatever part of a whole response did not stream. Gives its calls their ids, so store it after this."""
        has_server_calls = bool(self._context.call_ids.issued) or not all(
            map(self._batch.is_client_call, response.calls)
        )
        for position, call in enumerate(response.calls):
            if self._is_new:  # a stored response keeps the ids that it was first shown with
                self._give_id(position, call, may_write=has_server_calls)
            if response.finish == "tool_calls" and not (call.custom or call.arguments.strip()):
                call.arguments = "{}"  # which is what the model means, and what a client can parse
                if call_id := self._shown_ids.get(position):
                    self._context.encoder.show_arguments(call_id, call.arguments)
        if self._streamed:
            return
        self._context.encoder.begin_round()
        self._context.encoder.show_response(response)
        for position, call in enumerate(response.calls):
            self._show_call(position, call)

    def _give_id(self, position: int, call: ToolCall, *, may_write: bool) -> None:
        """Give a call to the client the id by which memory finds this run again, if the run has server tools."""
        toolset = self._context.agent.toolset
        if toolset.tools and self._batch.is_client_call(call):
            self._tag = self._tag or new_tag(may_write=may_write and toolset.needs_journal)
            call.client_id = client_id(self._tag, position, call.id)

    def _show_call(self, position: int, call: ToolCall) -> bool:
        """Show a client call, or a server call if the encoder relays those. Returns whether it did."""
        context, batch = self._context, self._batch
        if batch.must_answer:
            return False
        if batch.is_client_call(call):
            if self._shown_ids and not context.request.allows_many_calls:
                return False
            self._shown_ids[position] = call.shown_id
        elif context.encoder.shows_server_calls:
            self._shown_ids[position] = batch.id_of(position)
            call = ToolCall(call.id, call.name, call.arguments, call.custom)  # its extras are for the upstream alone
        else:
            return False
        return context.encoder.show_call(self._shown_ids[position], call)
