"""Parses a Messages request."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.datastructures import Headers

from gateway.api.messages import claude_code
from gateway.api.model_request import COMMON_SHAPES, ModelRequest
from gateway.core.content import Message
from gateway.core.digest import digest
from gateway.core.errors import ApiError
from gateway.core.messages import Json, ToolCall, is_relayed
from gateway.core.reading import read_json
from gateway.core.request import ClientRequest
from gateway.wire.anthropic import API
from gateway.wire.anthropic.messages import read_message, read_system
from gateway.wire.anthropic.options import MessagesOptions, OutputConfig, Thinking
from gateway.wire.anthropic.tools import BlockTool, Choice, inline_tools, read_choice


class _Metadata(Struct):
    user_id: Annotated[str, Meta(max_length=512)] | None = None


_NOT_OPTIONS: dict[str, Any] = {
    **COMMON_SHAPES,
    "messages": Annotated[list[Json], Meta(min_length=1)],
    "system": str | list[Json] | None,
    "tools": list[Json] | None,
    "tool_choice": Choice | None,
    "thread": Json | None,
}
_SHAPES = _NOT_OPTIONS | {
    "max_tokens": int | None,
    "stop_sequences": list[str] | None,
    "metadata": _Metadata | None,
    "thinking": Thinking | None,
    "output_config": OutputConfig | None,
    "output_format": Json | None,
    "fallbacks": list[Json] | str | None,
}
_PASSED_HEADERS = ("anthropic-beta", "anthropic-version")  # to an upstream of the same API
_NO_THREADS = "The gateway keeps no threads. Leave out 'thread', and send the whole history."


class MessagesRequest(ModelRequest, ClientRequest):
    def __init__(self, body: bytes, headers: Headers) -> None:
        super().__init__(body, _SHAPES)
        known = self._known
        # The SDKs' tool runners begin a thread by default, and on this error go on without it.
        if (known.get("thread") or {}).get("type") == "continue":
            details = {"error_code": "thread_unsupported_request", "unsupported": ["thread"]}
            raise ApiError(400, _NO_THREADS, param="thread", extra={"details": details})
        self.stream = bool(known.get("stream"))
        self.max_tokens = known.get("max_tokens")
        self.stop_sequences: list[str] = known.get("stop_sequences") or []
        self.server_tools = known.get("server_tools")
        self.wants_json = bool(known.get("output_format") or (known.get("output_config") or OutputConfig()).format)
        thinking = known.get("thinking") or Thinking()
        self.wants_thinking = thinking.type != "disabled" and thinking.display != "omitted"
        # pydantic-ai loses a server call's input unless it comes in deltas. Other clients lose it if it does.
        self.needs_input_deltas = headers.get("user-agent", "").startswith("pydantic-ai/")

        user_id = (known.get("metadata") or _Metadata()).user_id or ""
        if not (named_session := claude_code.session_in(user_id)):
            self.user = self.user or user_id or None
        self.session = headers.get(claude_code.SESSION_HEADER) or named_session
        self.drops_empty_answers = bool(self.session)

        self._require("messages")
        messages = read_system(known.get("system") or "") + self._read_messages(known["messages"])
        self.set_messages(messages)
        self._read_tools(messages)

        choice = known.get("tool_choice")
        self.tool_choice = choice and read_choice(choice)
        for name in _NOT_OPTIONS:
            self.fields.pop(name, None)
        parallel = False if choice and choice.disable_parallel_tool_use else None
        passed = {name: value for name in _PASSED_HEADERS if (value := ",".join(headers.getlist(name)))}
        self.options = MessagesOptions(self.fields, self.user, parallel, passed)

    def _read_tools(self, messages: list[Message]) -> None:
        tools = [BlockTool(tool, f"tools[{index}]") for index, tool in enumerate(self._known.get("tools") or ())]
        listed = {tool.name for tool in tools}
        tools += [tool for tool in inline_tools(messages) if tool.name not in listed]
        self.client_tools, self.client_tool_names = tools, {tool.name for tool in tools}
        self.declares_tools = any(tool.is_custom for tool in tools)
        self.is_side_request = bool(self.session) and not self.declares_tools
        # The provider would ask these models itself, as advisors or fallbacks.
        fallbacks = self._known.get("fallbacks")
        holders = [*(tool.source for tool in tools), *(fallbacks if isinstance(fallbacks, list) else ())]
        self.other_models = [str(holder["model"]) for holder in holders if "model" in holder]

    def _read_messages(self, sources: list[Json]) -> list[Message]:
        """The messages, less answers that were cut off: the run that gave one is resumed, and shown from its start."""
        messages: list[Message] = []
        cut_off = claude_code.cut_off_answers(sources) if self.session else ()
        spoken = [at for at, source in enumerate(sources) if source.get("role") != "system"]
        self.is_retry = bool(spoken) and spoken[-1] in cut_off
        for at, source in enumerate(sources):
            if at not in cut_off:
                messages += read_message(source, f"messages[{at}]")
        for message in messages if self.session else ():
            message.automatic = message.role == "user" and claude_code.is_reminder(message.text)
        return messages

    def owns(self, call: ToolCall) -> bool:
        """A toolset, such as the computer's, is declared without its tools' names. Calls to them say whose they are."""
        return super().owns(call) or "toolset_name" in call.extra.get(API, {})

    def fingerprint(self) -> str:
        """A digest of the body or, in a session, of the dialogue up to the user's or a client tool's last message."""
        if not self.session:
            return digest(read_json(self.body, Json) | {"stream": None})
        dialogue = [message for message in self.messages if message.role != "system" and not message.automatic]
        while dialogue and not _comes_from_client(dialogue[-1]):
            dialogue.pop()
        words = [(each.role, each.text, each.attachments, each.calls) for each in dialogue or self.messages]
        return digest(self.session, self.declares_tools, words)


def _comes_from_client(message: Message) -> bool:
    return message.role != "assistant" and not is_relayed(message.call_id)
