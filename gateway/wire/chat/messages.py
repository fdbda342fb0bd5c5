"""Chat messages, read and written. They are checked in full only when another API has to take them."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from gateway.core.content import File, Image, Message, Native, Part, Text, UnparsedMessages
from gateway.core.messages import Json, ToolCall
from gateway.core.reading import read_json
from gateway.wire.chat import API
from gateway.wire.fields import arguments_text, invalid, present, shaped
from gateway.wire.openai import read_file, write_file

MessageBytes = bytes | memoryview  # the JSON of one or more messages, joined by commas


class _Function(Struct):
    """The `function` or `custom` field of a call."""

    name: str
    arguments: str | Json | None = None
    input: str = ""


class _Call(Struct):
    id: str
    function: _Function | None = None
    custom: _Function | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Json] | None = None
    name: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    function_call: _Function | None = None


class ChatMessage(Message):
    source: Json = {}  # as the client wrote it; so is the `extra` of each call

    def parts(self, api: str, place: str) -> list[Part]:
        message = shaped(self.source, _Message, place)
        content = message.refusal if message.content is None else message.content
        parts: list[Part] = (
            [Text(content)] if isinstance(content, str) else [_read_part(part, place) for part in content or ()]
        )
        if self.role not in ("user", "tool") and not all(isinstance(part, Text) for part in parts):
            raise invalid(place, f"the content of a message with the role '{self.role}' can only be text")
        if self.role not in ("assistant", "tool") and message.content is None:
            raise invalid(place, "it has no 'content'")
        if not all(call.function or call.custom for call in message.tool_calls or ()):
            raise invalid(place, "one of its 'tool_calls' has no 'function'")
        if message.function_call and not message.tool_calls:
            raise invalid(place, "its 'function_call' must be answered by a message with the role 'function'")
        # No other API has a field that tells speakers apart.
        return [Text(f"{message.name}:"), *parts] if self.role == "user" and message.name else parts


@dataclass(slots=True)
class ChatMessages(UnparsedMessages):
    data: MessageBytes
    may_have_calls: bool = True

    def parse(self) -> list[Message]:
        return [read_message(source) for source in parse_messages(self.data)]


def parse_messages(data: MessageBytes) -> list[Json]:
    parsed: list[Json] = read_json(b"".join((b"[", data, b"]")), list[Json], "messages")
    return parsed


def read_message(source: Json, separator: str = "") -> ChatMessage:
    content, attachments = source.get("content"), list[object]()
    if isinstance(content, list):
        attachments += [p for p in content if isinstance(p, dict) and not (p.get("text") or p.get("type") == "text")]
        texts = (part.get("text") if isinstance(part, dict) else part for part in content)
        content = separator.join(text for text in texts if isinstance(text, str))
    text, calls = content if isinstance(content, str) else "", list(map(_read_call, source.get("tool_calls") or ()))
    return ChatMessage(source["role"], text, attachments, calls, source.get("tool_call_id"), source=source)


def _read_call(source: Json) -> ToolCall:
    made = source.get("function") or source.get("custom")
    made = made if isinstance(made, dict) else {}
    arguments = arguments_text(made.get("arguments", made.get("input")))
    return ToolCall(source.get("id") or "", str(made.get("name")), arguments, not source.get("function"), source)


def _read_part(part: Json, place: str) -> Part:
    match part:
        case {"type": "text"}:
            return shaped(part, Text, place)
        case {"type": "refusal", "refusal": str(text)}:
            return Text(text)
        case {"type": "image_url", "image_url": dict(image)}:
            return shaped(part | image, Image, place)
        case {"type": "file", "file": dict(file)}:
            return read_file(part | file, place)
    raise invalid(place, "each part of its content must be a whole 'text', 'image_url', 'file' or 'refusal'")


def write_message(message: Message, place: str) -> Json:
    """The message as JSON. A chat client's own changes only in its calls and their ids."""
    if isinstance(message, ChatMessage):
        written = {name: value for name, value in message.source.items() if not (name == "tool_calls" and value)}
        calls = [call.extra | present(id=call.id or None) for call in message.calls]
    else:
        parts = message.parts(API, place)
        content = message.text if all(isinstance(part, Text) for part in parts) else list(map(write_part, parts))
        written, calls = {"role": message.role, "content": content}, [write_call(c.id, c) for c in message.calls]
    return written | present(tool_calls=calls or None, tool_call_id=message.call_id)


def write_part(part: Part) -> Json:
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": present(url=part.url, detail=part.detail)}
    if isinstance(part, File):
        return {"type": "file", "file": write_file(part)}
    return part.value if isinstance(part, Native) else {"type": "text", "text": part.text}


def write_call(call_id: str, call: ToolCall) -> Json:
    kind, field = ("custom", "input") if call.custom else ("function", "arguments")
    return {**call.extra, "id": call_id, "type": kind, kind: {"name": call.name, field: call.arguments}}
