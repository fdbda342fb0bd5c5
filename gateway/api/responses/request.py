"""Parses a Responses request."""

from collections.abc import Container, Mapping
from typing import Annotated, Any

import msgspec

from gateway.api.model_request import COMMON_SHAPES, ModelRequest
from gateway.api.responses.records import Turn
from gateway.api.responses.resource import new_response, without_credentials
from gateway.core.digest import digest
from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.core.reading import read_json
from gateway.core.request import ClientRequest
from gateway.wire.fields import invalid
from gateway.wire.responses.input import TOOL_LISTS, is_output, read_items, require_results
from gateway.wire.responses.messages import Instructions, read_messages
from gateway.wire.responses.options import ResponsesOptions
from gateway.wire.responses.tools import Callee, ResponsesTool, read_choice

_NOT_OPTIONS: dict[str, Any] = {
    "background": bool | None,
    "conversation": Any,
    "input": str | list[Json] | None,
    "metadata": dict[str, str] | None,
    "previous_response_id": str | None,
    "store": bool | None,
    "stream_options": Json | None,
    "tool_choice": str | Json | None,
    "tools": list[Json] | None,
}
_SHAPES = {
    **COMMON_SHAPES,
    **_NOT_OPTIONS,
    "instructions": str | None,
    "max_output_tokens": int | None,
    "max_tool_calls": Annotated[int, msgspec.Meta(ge=1)] | None,
    "reasoning": Json | None,
    "text": Json | None,
}
_SESSION_HEADERS = (b"thread-id", b"session-id", b"session_id")  # Codex's sub-agents differ only in the first
CODEX_HEADERS = (b"originator", *_SESSION_HEADERS)  # an ordinary app may name a session, but names no originator
_CODEX_TOOLS = ("web_search", "tool_search")  # it always sends these, and works without them


class ResponsesRequest(ModelRequest, ClientRequest):
    """A Responses request. Its items may refer to stored ones, so a HistoryLoader must complete it before use."""

    turn: Turn  # what is stored of it
    callees: dict[str, Callee]  # the client's tools, by each name under which a model may call them

    def __init__(self, body: bytes, headers: Mapping[bytes, bytes]) -> None:
        super().__init__(body, _SHAPES)
        known = self._known
        self.sent = self.body  # which `set_history` may replace
        self.items = read_items(known.get("input"))
        self.previous_id: str | None = known.get("previous_response_id")
        self.is_stored = known.get("store") is not False
        self.is_background = bool(known.get("background"))
        self.wants_stream = bool(known.get("stream"))
        self.stream = self.wants_stream or self.is_background  # whose events can be asked for later
        self.max_tokens = known.get("max_output_tokens")
        self.max_tool_calls: int | None = known.get("max_tool_calls")
        self.server_tools = known.get("server_tools")
        format = (known.get("text") or {}).get("format")
        self.wants_json = isinstance(format, dict) and format.get("type") in ("json_object", "json_schema")
        self._check()

        self._tools = [ResponsesTool(tool, f"tools[{at}]") for at, tool in enumerate(known.get("tools") or ())]
        choice = known.get("tool_choice")
        self.tool_choice = None if choice is None else read_choice(choice)

        self.session = next((headers[name].decode("latin-1") for name in _SESSION_HEADERS if headers.get(name)), None)
        self.is_codex = self.drops_empty_answers = bool(self.session and headers.get(b"originator"))
        self.root_session = headers.get(b"session-id", b"").decode("latin-1") if self.is_codex else None
        self.received = self._take_received() if self.session else []
        # Codex gives each new item an id of its own, so an equal history can only be a retry.
        self.is_retry = bool(self.received or (self.is_codex and self.items and self.items[-1].get("id")))

        self.response = new_response(self.fields, known)
        for name in (*_NOT_OPTIONS, "stream", "server_tools"):
            self.fields.pop(name, None)
        self.options = ResponsesOptions(self.fields)

    def set_history(self, items: list[Json], stored: Container[str]) -> None:
        """Read the whole conversation's items. `stored` has the tokens of the responses that some came from."""
        require_results(items)
        if stored:  # limits estimate a prompt from the body
            self.body = msgspec.json.encode([self.fields, self._known.get("tools"), items])
        instructions = [Instructions("system", text)] if (text := self._known.get("instructions")) else []
        self.set_messages([*instructions, *read_messages(items, stored)])

        listed = [tool for item in items if item["type"] in TOOL_LISTS for tool in item["tools"]]
        tools = [*self._tools, *(ResponsesTool(tool, "input", is_in_input=True) for tool in listed)]
        for tool in tools:
            tool.is_optional = self.is_codex and tool.type in _CODEX_TOOLS
        self.client_tools, self.declares_tools = tools, bool(tools) or "tools" in self._known
        self.is_side_request = self.is_codex and not tools
        callees = {name: callee for tool in tools for name, callee in tool.callees.items()}
        self.client_tool_names = self.callees = {callee.name: callee for callee in callees.values()} | callees

    @property
    def items_to_store(self) -> list[Json]:
        return [without_credentials(item) if item["type"] in TOOL_LISTS else item for item in self.items]

    @property
    def has_credentials(self) -> bool:
        """Whether it gives a secret to one of the provider's hosted tools."""
        tools = [self._known.get("tools"), self._known.get("tool_choice")]
        return without_credentials(tools) != tools or self.items_to_store != self.items

    def fingerprint(self) -> str:
        """A digest of the request, apart from how it is delivered. In a session, only the history counts."""
        if self.session:
            return digest(self.session, self.is_background, self.model, self.previous_id, self.items)
        return digest("responses", read_json(self.sent, Json) | {"stream": None, "stream_options": None})

    def _check(self) -> None:
        if not (self.items or self.previous_id or "prompt" in self.fields):
            raise ApiError(400, "The request has no 'input'.", param="input", code="missing_required_parameter")
        if self._known.get("conversation"):
            raise invalid("conversation", "the gateway has no conversations, so use 'previous_response_id'")
        if self.is_background and not self.is_stored:
            raise invalid("store", "a background response must be stored")

    def _take_received(self) -> list[Json]:
        """Remove what an earlier try had delivered when its stream broke, which Codex appends to its retry."""
        end = len(self.items)
        while end > 1 and is_output(self.items[end - 1]):
            end -= 1
        self.items, received = self.items[:end], self.items[end:]
        return received
