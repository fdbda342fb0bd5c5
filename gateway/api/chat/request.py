"""Parses a chat completions request."""

from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from gateway.api.chat import v1_functions
from gateway.api.model_request import COMMON_SHAPES, ModelRequest
from gateway.core.call_ids import is_gateway_id
from gateway.core.digest import digest
from gateway.core.messages import Json
from gateway.core.reading import read_json
from gateway.core.request import ClientRequest
from gateway.wire.chat.messages import ChatMessages, MessageBytes, parse_messages
from gateway.wire.chat.options import ChatOptions
from gateway.wire.chat.tools import ChatTool, read_choice


class _CallShape(Struct, gc=False):
    id: str | None = None


class _MessageShape(Struct, gc=False):
    role: str
    tool_calls: list[_CallShape] | None = None
    tool_call_id: str | None = None


_MESSAGES = Annotated[list[_MessageShape], Meta(min_length=1)]
SHAPES: dict[str, Any] = COMMON_SHAPES | {
    "stream_options": Json | None,
    "n": Annotated[int, Meta(ge=1)] | None,
    "max_tokens": int | None,
    "max_completion_tokens": int | None,
    "response_format": Json | None,
    "tools": list[Json] | None,
    "tool_choice": str | Json | None,
    "functions": list[Json] | None,
    "function_call": str | Json | None,
}
_NOT_OPTIONS = {"messages", "stream", "tools", "tool_choice", "functions", "function_call", "server_tools"}


class ChatRequest(ModelRequest, ClientRequest):
    def __init__(self, body: bytes, deployment: str | None = None) -> None:
        super().__init__(body, SHAPES, deployment)
        known = self._known
        self.stream = bool(known.get("stream"))
        self.include_usage = bool((known.get("stream_options") or {}).get("include_usage"))
        self.choices = known.get("n") or 1
        self.max_tokens = known.get("max_completion_tokens") or known.get("max_tokens")
        self.wants_json = (known.get("response_format") or {}).get("type") in ("json_object", "json_schema")
        self.server_tools = known.get("server_tools")

        self.declares_tools = "tools" in known or "functions" in known
        self.v1 = bool(known.get("functions")) and not known.get("tools")
        self.allows_many_calls = self.carries_call_ids = not self.v1
        if tools := v1_functions.as_tools(known["functions"]) if self.v1 else known.get("tools"):
            self.client_tools = list(map(ChatTool, tools))
            self.client_tool_names = {tool.name for tool in self.client_tools}
        choice = known.get("tool_choice") or v1_functions.as_tool_choice(known.get("function_call"))
        self.tool_choice = None if choice is None else read_choice(choice)

        raw = self._require("messages")
        shapes: list[_MessageShape] = read_json(raw, _MESSAGES, "messages")
        messages: MessageBytes = memoryview(raw)[1:-1]
        roles = set(map(attrgetter("role"), shapes))
        self.has_answers = "assistant" in roles
        self.has_calls = "function" in roles or any(map(attrgetter("tool_calls"), shapes))
        if "function" in roles:
            messages = msgspec.json.encode(v1_functions.as_tool_messages(parse_messages(messages)))[1:-1]
            shapes = read_json(b"[%b]" % messages, _MESSAGES, "messages")
        self.has_gateway_ids = self.has_calls and any(
            is_gateway_id(call.id) for shape in shapes for call in shape.tool_calls or ()
        )
        for name in _NOT_OPTIONS.intersection(self.fields):
            del self.fields[name]
        self.unparsed, self.options = ChatMessages(messages, self.has_calls), ChatOptions(self.fields)

    def fingerprint(self) -> str:
        """A digest of the request, apart from how its response is delivered."""
        return digest(read_json(self.body, Json) | {"model": self.model, "stream": None, "stream_options": None})
