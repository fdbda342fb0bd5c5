"""Encodes a run as one chat completion, and holds what a stream of chunks has in common with that."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gateway.api.chat.request import ChatRequest
from gateway.api.joined_encoder import JoinedEncoder, summed
from gateway.core.events import CallProgress
from gateway.core.messages import Json, ModelResponse, ToolCall
from gateway.wire.chat.messages import write_call
from gateway.wire.chat.output import new_envelope, write_envelope, write_output
from gateway.wire.fields import present

_encode = msgspec.json.encode
ROUND_SEPARATOR = "\n\n"


class ChatEncoder(JoinedEncoder):
    """Joins a run's rounds into one message, since chat completions has no place for several."""

    def __init__(self, request: ChatRequest, has_tools: bool) -> None:
        super().__init__(holds_text=has_tools and request.wants_json)
        self.envelope = new_envelope(request.model)
        self._v1 = request.v1

    @property
    def text(self) -> str:
        return ROUND_SEPARATOR.join(self._texts)

    def end_round(self, response: ModelResponse) -> None:
        self._add_round(response, response.text)

    def add_usage(self, response: ModelResponse) -> None:
        if response.usage:
            self._usage = summed(self._usage, response.usage)

    def _placed(self, annotations: list[Any]) -> list[Any]:
        """This round's citations, counted from the start of the answer."""
        before = () if self._holds_text else self._texts
        offset = sum(len(text) + len(ROUND_SEPARATOR) for text in before)
        return [_shifted(annotation, offset) for annotation in annotations]

    def _call(self, call_id: str, call: ToolCall) -> Json:
        """A call's wire form. A v1 `function_call` has no id, so the gateway's goes in it as an extra field."""
        wire = write_call(call_id, call)
        if self._v1 and call.client_id:
            wire["function"]["id"] = call.client_id
        return wire

    def _head(self, response: ModelResponse, kind: str) -> Json:
        extra = response.completion_extra or present(service_tier=response.service_tier)
        return extra | write_envelope(self.envelope, kind)

    def _reason(self, response: ModelResponse) -> str:
        return "function_call" if self._v1 and response.finish == "tool_calls" else response.finish


class CompletionEncoder(ChatEncoder):
    def __init__(self, request: ChatRequest, has_tools: bool) -> None:
        super().__init__(request, has_tools)
        self._entries: dict[str, CallProgress] = {}
        self._message_extra: Json = {}
        self._logprobs: Json = {}

    def show_progress(self, progress: CallProgress) -> None:
        self._entries[progress.id] = progress

    def end_round(self, response: ModelResponse) -> None:
        extra, logprobs = response.message_extra or write_output(response), response.choice_extra.get("logprobs")
        if self._holds_text:  # what describes the earlier text goes with it
            self._message_extra.pop("annotations", None)
            self._logprobs = {}
        if self._texts and isinstance(extra.get("annotations"), list):
            extra = extra | {"annotations": self._placed(extra["annotations"])}
        self._message_extra = _joined(self._message_extra, extra)
        if isinstance(logprobs, dict):
            self._logprobs = summed(self._logprobs, logprobs)
        super().end_round(response)

    def restart(self) -> None:
        self._texts, self._entries, self._message_extra, self._logprobs = [], {}, {}, {}
        super().restart()

    def finish(self, response: ModelResponse, returned: Sequence[ToolCall]) -> None:
        message = {"role": "assistant", "content": self.text or response.text, **self._message_extra}
        calls = [self._call(call.shown_id, call) for call in returned]
        if calls:
            message |= {"function_call": calls[0]["function"]} if self._v1 else {"tool_calls": calls}
        choice = {**response.choice_extra, "index": 0, "message": message, "finish_reason": self._reason(response)}
        if self._logprobs:
            choice["logprobs"] = self._logprobs
        completion = self._head(response, "chat.completion")
        completion["choices"] = [choice, *response.other_choices]
        if self._usage:
            completion["usage"] = self._usage
        if self._entries:
            completion["server_tool_calls"] = list(map(progress_entry, self._entries.values()))
        self.body = _encode(completion)


def progress_entry(progress: CallProgress) -> Json:
    """An entry of `server_tool_calls`."""
    call = progress.call
    entry: Json = {"id": progress.id, "name": call.name, "arguments": call.arguments, "round": progress.round}
    if progress.parent:
        entry["parent"] = progress.parent
    entry["status"], entry["duration_ms"] = progress.status, progress.duration_ms
    if progress.approval_id or progress.replayed or progress.result is not None:
        entry |= present(approval_id=progress.approval_id, replayed=progress.replayed or None, result=progress.result)
    return entry


def _joined(message: Json, more: Json) -> Json:
    """Merge two rounds' extra message fields. Texts and lists, such as reasoning, are joined as in a stream."""
    merged = dict(message)
    for name, value in more.items():
        before = message.get(name)
        if {type(before), type(value)} in ({str}, {list}):
            merged[name] = before + value
        elif value is not None or before is None:
            merged[name] = value
    return merged


def _shifted(annotation: Any, offset: int) -> Any:
    match annotation:
        case {"url_citation": {"start_index": int(start), "end_index": int(end)} as citation}:
            return annotation | {"url_citation": {**citation, "start_index": start + offset, "end_index": end + offset}}
    return annotation
