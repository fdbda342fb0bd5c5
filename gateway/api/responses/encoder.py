"""Encodes a run as a response. A plain response and a stream of events are built by the same steps."""

import time
from collections.abc import Sequence

import msgspec

from gateway.api.joined_encoder import summed
from gateway.api.responses.calls import ClientCalls, ServerCalls
from gateway.api.responses.output import REFUSAL, SUMMARY, TEXT, Output
from gateway.api.responses.relay import Relay
from gateway.api.responses.request import ResponsesRequest
from gateway.api.responses.resource import INCOMPLETE_REASONS, write_stop, write_usage
from gateway.core.encoder import ResponseEncoder, StreamEncoder
from gateway.core.errors import ApiError
from gateway.core.events import CallProgress, Delta, Envelope
from gateway.core.messages import Citation, Json, ModelResponse, ToolCall, is_relayed
from gateway.wire.responses import API
from gateway.wire.responses.ids import new_token, response_id, token_of
from gateway.wire.responses.input import answer_text


class _OwnEnvelope(Envelope):
    """An envelope that never takes an upstream's id, since the id names the stored response."""

    def adopt(self, id: object = None, model: object = None, created: object = None) -> None:
        if not self.id:
            super().adopt(response_id(new_token()), model)


class ResponsesEncoder(ResponseEncoder):
    shows_server_calls = True
    begun = False  # only a stream gives the client anything before its end

    def __init__(self, request: ResponsesRequest, has_tools: bool, output: Output | None = None) -> None:
        super().__init__()
        self.envelope = _OwnEnvelope(request.model, API)
        self.fields = request.response  # all but the envelope, the output and the usage
        self._request = request
        self._holds_text = has_tools and request.wants_json  # clients parse every message, so only the last is sent
        self._usage: Json = {}
        self._last_round_usage: Json | None = None
        self._write_to(output or Output(streams=request.stream))

    @property
    def text(self) -> str:
        return answer_text([*self._request.received, *self.output.items])

    def response(self) -> Json:
        head = {"id": self.envelope.id, "created_at": self.envelope.created, "model": self.envelope.model}
        usage = write_usage(self._usage) if self._usage else None
        if usage and self._request.is_codex and self._last_round_usage:
            # Codex takes the total for the length of its history, and would compact that after a few rounds.
            usage["total_tokens"] = write_usage(self._last_round_usage)["total_tokens"]
        return head | self.fields | {"output": self.output.items, "usage": usage}

    def begin_round(self) -> None:
        self.envelope.adopt()
        self.output.token = token_of(self.envelope.id)
        self._round_start = len(self.output.items)

    def show_response(self, response: ModelResponse) -> None:
        if (received := self._request.received) and f"\n\n{response.text}\n\n" in f"\n\n{answer_text(received)}\n\n":
            return  # the client has these messages from an earlier try
        if response.provider_state.get(API):
            self._relay.show_response(response)
            return
        if response.reasoning:
            self.output.write(SUMMARY, response.reasoning)
        if not self._holds_text:
            self._write_answer(response)

    def show_progress(self, progress: CallProgress) -> None:
        self._server_calls.show(progress)

    def end_round(self, response: ModelResponse) -> None:
        if self._holds_text and not response.calls:
            self._write_answer(response)
        self.output.end_writing({"status": _status(response)})
        self._last_round_usage = response.usage or self._last_round_usage
        self.add_usage(response)

    def add_usage(self, response: ModelResponse) -> None:
        self._usage = summed(self._usage, response.usage or {})

    def restart(self) -> None:
        self._usage = {}
        self._write_to(Output(streams=False))

    def finish(self, response: ModelResponse, returned: Sequence[ToolCall]) -> None:
        for call in returned:
            self._client_calls.end(call, _status(response))
        self.output.close_all()
        self.fields |= {"status": _status(response), "service_tier": response.service_tier or "default"}
        reason = INCOMPLETE_REASONS.get(response.finish)
        self.fields |= {"incomplete_details": {"reason": reason}} if reason else {"completed_at": int(time.time())}

    def stop(self, error: ApiError) -> None:
        """End the response as failed or cancelled."""
        self.output.close_all()
        self.fields |= write_stop(error)

    def deliver(self) -> None:
        """Encode the finished response. Store it first, since the client may refer to it as soon as it has it."""
        self.body = msgspec.json.encode(self.response())

    def _write_to(self, output: Output) -> None:
        self.output, self._round_start = output, 0
        self._client_calls, self._server_calls = ClientCalls(output, self._request.callees), ServerCalls(output)
        self._relay = Relay(output, self._client_calls.upstream_items, shows_text=not self._holds_text)

    def _write_answer(self, response: ModelResponse) -> None:
        if response.text:
            self.output.write(TEXT, response.text)
            self._cite(response.citations)
        if response.refusal:
            self.output.write(REFUSAL, response.refusal)

    def _cite(self, citations: Sequence[Citation]) -> None:
        """Annotate the round's last message. The citations' offsets count from the start of the round's text."""
        before = sum(len(answer_text([item])) for item in self.output.items[self._round_start : -1])
        for each in citations:
            if each.start >= before:
                span = {"start_index": each.start - before, "end_index": each.end - before}
                self.output.annotate([{"type": "url_citation", "url": each.url, "title": each.title, **span}])


class ResponsesStreamEncoder(ResponsesEncoder, StreamEncoder):
    _rounds = 0  # that have ended
    _muted_rounds = 0  # so many of an earlier try's rounds are not shown, since the client has their text

    def take(self) -> bytes:
        return self.output.take()

    def keep_alive(self) -> None:
        if not self.begun:
            self.begin_round()
        elif not self._server_calls.keep_alive():
            self.output.events.append(b": keep-alive\n\n")

    def begin_round(self) -> None:
        super().begin_round()
        if not self.begun:
            self.begun = True
            response = msgspec.Raw(msgspec.json.encode(self.response()))
            self.output.emit("response.created", response=response)
            self.output.emit("response.in_progress", response=response)

    def show_delta(self, delta: Delta) -> bool:
        output = self.output
        if delta.text:
            if self._holds_text:
                return False
            output.write(TEXT, delta.text)
            if not (delta.reasoning or delta.citations):
                return True
        before = output.sequence
        if delta.raw:
            self._relay.show_event(msgspec.json.decode(delta.raw))
        if delta.reasoning:
            output.write(SUMMARY, delta.reasoning)
        if delta.refusal and not self._holds_text:
            output.write(REFUSAL, delta.refusal)
        if delta.citations:
            self._cite(delta.citations)
        return bool(delta.text) or output.sequence > before

    def show_response(self, response: ModelResponse) -> None:
        if not (self._rounds < self._muted_rounds and response.calls):
            super().show_response(response)

    def show_call(self, call_id: str, call: ToolCall) -> bool:
        if is_relayed(call_id):  # a server call is shown when it starts to run
            return False
        self._client_calls.begin(call)
        return True

    def show_arguments(self, call_id: str, arguments: str) -> bool:
        self._client_calls.grow(call_id, arguments)
        return not is_relayed(call_id)

    def end_round(self, response: ModelResponse) -> None:
        super().end_round(response)
        self._rounds += 1

    def restart(self) -> None:
        self._usage, self._muted_rounds, self._rounds = {}, max(self._rounds, self._muted_rounds), 0

    def deliver(self) -> None:
        self.output.emit_ending(self.response())

    def fail(self, error: ApiError) -> None:
        self.output.emit_error(error)
        self.deliver()


def _status(response: ModelResponse) -> str:
    return "incomplete" if response.finish in INCOMPLETE_REASONS else "completed"
