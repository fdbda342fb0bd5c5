"""Reads a reply of the Responses API."""

import re

import msgspec
from msgspec import UNSET, Raw

from gateway.core.events import Delta, Envelope
from gateway.core.messages import Citation, Json, ToolCall
from gateway.core.prompt import Prompt
from gateway.providers.failures import bad_reply, reported_error
from gateway.providers.responses.shapes import ContentPart, Item, Response, ResponsesEvent
from gateway.providers.translation.reply import BlockReader
from gateway.providers.usage import usage_of
from gateway.wire.fields import NULL, arguments_text
from gateway.wire.responses import API
from gateway.wire.responses.input import CALLS
from gateway.wire.responses.native_calls import CALL_TYPES, is_native_call, read_native_call

_REFUSED = re.compile("image|policy")
_ENDS = ("response.completed", "response.incomplete", "response.failed")
_ITEM_DONE = "response.output_item.done"
_REASONING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_BESIDE_CALL = ("id", "namespace", "caller", "encrypted_function_args")  # an item's fields that a ToolCall lacks

_event = msgspec.json.Decoder(ResponsesEvent).decode
_response = msgspec.json.Decoder(Response).decode
_output = msgspec.json.Decoder(list[Raw] | None).decode
_item = msgspec.json.Decoder(Item).decode

# An item is known by its `output_index`, or by its ids where the server sends none.
_Key = int | str | None


class ResponsesReader(BlockReader):
    api = API

    def __init__(self, prompt: Prompt, envelope: Envelope) -> None:
        super().__init__(prompt, envelope)
        self._positions: dict[_Key, int] = {}  # of calls
        self._starts: dict[_Key, int] = {}  # where in `text` each message begins
        self._streamed: set[_Key] = set()  # the items whose reasoning or refusal has been passed on
        self._done: list[tuple[Item, Raw, int | None]] = []

    def read(self, payload: bytes) -> None:
        event = _event(payload)
        kind = event.type
        key = event.item_id if event.output_index is None else event.output_index
        if isinstance(event.delta, str) and self._grow(kind, key, event.delta):
            return
        if self.relays and not event.response and kind != _ITEM_DONE:
            self.events.append(Delta(raw=payload))
        if kind == "response.output_item.added":
            if (item := _item(event.item)).type in CALLS:
                self._position(item, event.output_index)
        elif kind == _ITEM_DONE:
            self._complete(event.item, event.output_index)
        elif kind == "response.reasoning_summary_part.added":
            self._new_paragraph()
        elif event.response and kind in _ENDS:
            self._end(event.response, kind.removeprefix("response."))
        elif event.response:
            self._adopt(event.response)
        elif kind == "error":
            raise reported_error(msgspec.json.decode(payload))

    def read_whole(self, body: bytes) -> None:
        response = _response(body)
        if not response.error and response.output == NULL:
            raise bad_reply("sent a response with no output")
        self._end(response, response.status or "completed")

    def _adopt(self, response: Response) -> None:
        self.envelope.adopt(response.id, response.model, int(response.created_at or 0))

    def _grow(self, kind: str, key: _Key, delta: str) -> bool:
        """Pass on a delta of text, reasoning or arguments. Returns False for one of a provider's own tool."""
        if kind == "response.output_text.delta":
            if key not in self._starts:
                self._begin_message(key)
            self.say(delta)
        elif kind in _REASONING or kind == "response.refusal.delta":
            self._streamed.add(key)
            (self.think if kind in _REASONING else self.refuse)(delta)
        elif key in self._positions:
            self.calls.grow(self.events, self._positions[key], delta)
        else:
            return False
        return True

    def _begin_message(self, key: _Key) -> None:
        if self.text:
            (self.text.append if self.relays else self.say)("\n\n")
        self._starts[key] = len(self.text)

    def _new_paragraph(self) -> None:
        if self.reasoning:
            (self.reasoning.append if self.relays else self.think)("\n\n")

    def _position(self, item: Item, index: int | None) -> int:
        for key in (index, item.id, item.call_id):
            if key is not None and key in self._positions:
                return self._positions[key]
        call = ToolCall(item.call_id or "", item.name or "", "", custom=item.type == "custom_tool_call")
        position = self.calls.open(self.events, call)
        self._positions |= dict.fromkeys((item.id, item.call_id) if index is None else (index,), position)
        return position

    def _complete(self, raw: Raw, index: int | None) -> None:
        """Pass on whatever a whole item holds that its deltas did not bring."""
        item, position = _item(raw), None
        key = item.id if index is None or item.id in self._starts or item.id in self._streamed else index
        if item.type in CALLS:
            position = self._position(item, index)
            whole = arguments_text(item.arguments or "{}" if item.type == "function_call" else item.input)
            self.calls.complete(self.events, position, whole)
        elif item.type in CALL_TYPES.values() and is_native_call(native := _fields(raw)):
            position = self.calls.open(self.events, read_native_call(native))
        elif item.type == "message":
            self._complete_message(item.content or [], key)
        elif item.type == "reasoning" and key not in self._streamed:
            for part in item.summary or item.content or ():
                self._new_paragraph()
                self.think(part.text)
        self._done.append((item, raw, position))
        if self.relays:
            self.events.append(Delta(raw=msgspec.json.encode({"type": _ITEM_DONE, "item": raw})))

    def _complete_message(self, parts: list[ContentPart], key: _Key) -> None:
        if key not in self._streamed:
            self.refuse("".join(part.refusal for part in parts))
        if key not in self._starts and (text := "".join(part.text for part in parts)):
            self._begin_message(key)
            self.say(text)
        if any(part.annotations for part in parts):
            offset = sum(map(len, self.text[: self._starts.get(key, 0)]))
            for part in parts:
                for note in part.annotations or ():
                    if note.type == "url_citation":
                        start, end = offset + note.start_index, offset + note.end_index
                        self.citations.append(Citation(note.url, note.title, start, end))
                offset += len(part.text)

    def _end(self, response: Response, status: str) -> None:
        if response.error or status not in ("completed", "incomplete"):
            error = reported_error(response.error or f"The response ended with the status '{status}'.")
            # A refused image or prompt would be refused again, so it must not look like an outage.
            raise reported_error(response.error, 400) if _REFUSED.search(str(error.code)) else error
        self._adopt(response)
        self.service_tier = response.service_tier
        if not self._done:
            for index, raw in enumerate(_output(response.output) or ()):
                self._complete(raw, index)
        if usage := response.usage:
            read, made = usage.input_tokens_details or {}, usage.output_tokens_details or {}
            self.usage = usage_of(
                usage.input_tokens,
                usage.output_tokens,
                reasoning=made.get("reasoning_tokens"),
                cached_tokens=read.get("cached_tokens"),
                cache_write_tokens=read.get("cache_write_tokens"),
            )
        self.finish(self._reason(response, status))
        self.ended = True

    def _reason(self, response: Response, status: str) -> str:
        if "incomplete" in (status, response.status):
            filtered = response.incomplete_details and response.incomplete_details.get("reason") == "content_filter"
            return "content_filter" if filtered else "length"
        if response.incomplete_details is UNSET and response.usage:  # llama.cpp calls every reply complete
            limit = self.prompt.options.settings(API).max_tokens
            if limit and response.usage.output_tokens >= limit:
                return "length"
        return "stop"

    def replay(self) -> list[Json]:
        if all(item.type in ("message", *CALLS) and not item.phase for item, _, _ in self._done):
            return []
        # Nothing is stored upstream, so an item that names its reasoning without holding it would not be found.
        if any(item.type == "reasoning" and not (item.encrypted_content or item.content) for item, _, _ in self._done):
            return []
        return [_block(raw, position) for _, raw, position in self._done]


def _fields(item: Raw) -> Json:
    return {name: value for name, value in msgspec.json.decode(item).items() if value is not None}


def _block(raw: Raw, position: int | None) -> Json:
    item = _fields(raw)
    if position is None:
        return item
    return {"call": position, "item": {name: item[name] for name in _BESIDE_CALL if name in item}}
