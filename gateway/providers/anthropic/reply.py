"""Reads a reply of Anthropic's Messages API."""

import msgspec
from msgspec import Struct

from gateway.core.events import Delta, Envelope
from gateway.core.messages import Citation, Json, ModelResponse, ToolCall
from gateway.core.prompt import Prompt
from gateway.providers.calls import replayed_arguments
from gateway.providers.failures import bad_reply, reported_error
from gateway.providers.translation.reply import BlockReader
from gateway.providers.usage import usage_of
from gateway.wire.anthropic import API
from gateway.wire.anthropic.messages import other_call_fields
from gateway.wire.fields import arguments_text, present

_REASONS = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "content_filter",
}


class _Piece(Struct, gc=False):
    """The start of a content block, or a delta of one."""

    type: str = ""
    name: str = ""
    text: str = ""
    thinking: str = ""
    partial_json: str = ""
    signature: str | None = None
    citation: Json | None = None
    citations: list[Json] | None = None


class _Event(Struct, gc=False):
    type: str = "error"
    index: int = 0
    delta: _Piece | None = None
    content_block: Json | None = None


class _Usage(Struct):
    input_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    output_tokens: int = 0
    output_tokens_details: Json = {}
    cache_creation: Json = {}
    service_tier: str | None = None
    speed: str | None = None


class _Block(Struct):
    """A content block as it grows."""

    kind: str
    fields: Json
    citations: list[Json]
    pieces: list[str] = []  # of its text, its thinking, or the input of a tool that the provider runs
    signature: list[str] = []
    position: int | None = None  # among the calls


_event = msgspec.json.Decoder(_Event).decode
_object = msgspec.json.Decoder(Json).decode


class AnthropicReader(BlockReader):
    api = API

    def __init__(self, prompt: Prompt, envelope: Envelope) -> None:
        super().__init__(prompt, envelope)
        self._message: Json = {"usage": {}}  # its fields so far, apart from the content
        self._blocks: dict[int, _Block] = {}  # by index, since some servers keep several open at once

    def read(self, payload: bytes) -> None:
        event, before = _event(payload), len(self.events)
        kind = event.type
        if kind == "content_block_delta" and event.delta:
            block = self._blocks.get(event.index) or self._open(event.index, {"type": "text"})
            self._grow(block, event.delta)
            if event.delta.type == "compaction_delta":
                block.fields |= present(**_object(payload)["delta"] | {"type": None})
        elif kind == "content_block_start" and event.content_block:
            self._open(event.index, event.content_block)
        elif kind == "message_start":
            self._begin(msgspec.convert(_object(payload).get("message") or {}, Json))
        elif kind == "message_delta":
            fields = _object(payload)
            delta = fields.pop("delta", None) or {}
            self._update(fields | delta)
            if self._message.get("stop_reason"):
                self._stop()
        elif kind == "message_stop":
            self.ended = True
            if not self.finished:
                self._stop()
        elif kind == "error":
            raise reported_error(_object(payload))
        if self.relays and len(self.events) == before:  # such as a signature, or a step of a provider's own tool
            self.events.append(Delta(raw=payload))
        elif self.relays and isinstance(last := self.events[-1], Delta):
            last.raw = payload

    def read_whole(self, body: bytes) -> None:
        message = _object(body)
        if message.get("content") is None:
            raise reported_error(message) if message.get("error") else bad_reply("sent a message with no content")
        self._begin(message)
        self._stop()

    def _begin(self, message: Json) -> None:
        self.envelope.adopt(message.get("id"), message.get("model"))
        for index, fields in enumerate(msgspec.convert(message.pop("content", None) or [], list[Json])):
            self._open(index, fields)
        self._update(message)

    def _update(self, fields: Json) -> None:
        """Merge an event's fields into the message. Usage counts are running totals, and a missing one stays."""
        counts = present(**msgspec.convert(fields.get("usage") or {}, Json))
        self._message |= present(**fields) | {"usage": self._message["usage"] | counts}

    def _open(self, index: int, fields: Json) -> _Block:
        start = msgspec.convert(fields, _Piece)
        block = self._blocks[index] = _Block(start.type, fields, start.citations or [])
        if start.type == "tool_use":
            others = other_call_fields(fields)
            block.fields = others if self.relays and others != {"caller": {"type": "direct"}} else {}
            call = ToolCall(str(fields.get("id") or ""), start.name, arguments_text(fields.get("input") or ""))
            call.extra = {API: block.fields} if block.fields else {}
            block.position = self.calls.open(self.events, call)
        self._grow(block, start)
        return block

    def _grow(self, block: _Block, piece: _Piece) -> None:
        if piece.text:
            block.pieces.append(piece.text)
            self.say(piece.text)
        elif block.position is not None:
            self.calls.grow(self.events, block.position, piece.partial_json)
        else:
            block.pieces.append(piece.thinking or piece.partial_json)
            block.signature.append(piece.signature or "")
            block.citations += [piece.citation] if piece.citation else []
            self.think(piece.thinking)

    def _stop(self) -> None:
        match self._message:
            case {"stop_reason": "schema_enforcement_failed"}:
                raise bad_reply("could not keep its reply to the schema of the response format or of a strict tool")
            case {"stop_reason": "refusal", "stop_details": {"explanation": str(explanation)}} if not self.finished:
                self.refuse(explanation)
        reason, offset = _REASONS.get(str(self._message.get("stop_reason")), "stop"), 0
        for block in self._blocks.values():
            if block.position is not None and reason == "stop" and not self.calls.call(block.position).arguments:
                self.calls.grow(self.events, block.position, "{}")
            elif block.kind == "text" and not self.finished:
                start, offset = offset, offset + sum(map(len, block.pieces))
                cited = [source for source in block.citations if source.get("url")]
                self.citations += [Citation(str(c["url"]), str(c.get("title") or ""), start, offset) for c in cited]
        self.finish(reason)

    def response(self) -> ModelResponse:
        if self._message["usage"]:
            self._count(msgspec.convert(self._message["usage"], _Usage))
        response = super().response()
        if self.relays:
            response.completion_extra = {API: self._message | {"content": self._whole_blocks()}}
        return response

    def _count(self, usage: _Usage) -> None:
        cached, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
        self.usage = present(speed=usage.speed) | usage_of(
            usage.input_tokens + cached + written,
            usage.output_tokens,
            reasoning=usage.output_tokens_details.get("thinking_tokens"),
            cached_tokens=cached,
            cache_write_tokens=written,
            **present(cache_write_1h_tokens=usage.cache_creation.get("ephemeral_1h_input_tokens") or None),
        )
        self.service_tier = "default" if usage.service_tier == "standard" else usage.service_tier

    def replay(self) -> list[Json]:
        is_plain = all(b.kind == "text" or (b.kind == "tool_use" and not b.fields) for b in self._blocks.values())
        return [] if is_plain else self._whole_blocks()

    def _whole_blocks(self) -> list[Json]:
        return list(filter(None, map(_whole, self._blocks.values())))


def _whole(block: _Block) -> Json | None:
    if block.position is not None:
        return present(call=block.position, fields=block.fields or None)
    grown = "".join(block.pieces)
    if block.kind == "text":
        return present(type="text", text=grown, citations=block.citations or None) if grown.strip() else None
    if block.kind == "thinking":
        return {"type": "thinking", "thinking": grown, "signature": "".join(block.signature)}
    return block.fields | ({"input": msgspec.json.decode(replayed_arguments(grown))} if grown else {})
