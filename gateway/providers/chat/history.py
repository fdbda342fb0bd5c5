"""A prompt's history as chat messages that one upstream accepts. A client's stay bytes unless they must change."""

import re
from itertools import takewhile

import msgspec
from msgspec import Raw

from gateway.core.content import NATIVE_ROLE, Image, Message, Text
from gateway.core.messages import SERVER_CALL_PREFIX, Json, ModelResponse, Round, ToolCall
from gateway.core.prompt import Prompt
from gateway.core.reading import read_json
from gateway.providers.calls import replayed_arguments, replayed_name, stand_in_id
from gateway.providers.chat.reply import REASONING_FIELDS, THINKING_PART
from gateway.providers.profiles import Profile
from gateway.wire.chat.messages import (
    ChatMessage,
    ChatMessages,
    parse_messages,
    read_message,
    write_call,
    write_message,
    write_part,
)

_BREAK = "\n\n"  # between system messages that are joined, and between their parts
_RELAYED_CALL = re.compile(f'"{SERVER_CALL_PREFIX}'.encode())  # whose name the model may have invented


class HistoryWriter:
    def __init__(self, prompt: Prompt, upstream: str, profile: Profile) -> None:
        self._prompt = prompt
        self._upstream = upstream
        self._profile = profile
        self._messages: list[Json | Raw] = []
        self._own_ids: set[str] = set()  # of the calls that this upstream made
        self._media: list[Json] = []  # out of tool results, for a user message after the round's last result

    def write(self) -> list[Json | Raw]:
        for part in self._prompt.history:
            if isinstance(part, ChatMessages):
                self._add_unparsed(part)
            elif isinstance(part, Round):
                self._add_round(part)
            else:
                for message in [part] if isinstance(part, Message) else part.parse():
                    self._add_message(message)
        if self._media:
            self._add_media()
        return self._messages

    def _add_unparsed(self, messages: ChatMessages) -> None:
        signs = [self._profile.messages_to_change]
        if messages.may_have_calls:
            signs += self._profile.calls_to_change, _RELAYED_CALL if self._prompt.server_tools else None
        if self._media or (any(signs) and any(sign.search(messages.data) for sign in signs if sign)):
            for message in parse_messages(messages.data):
                self._add(message)
        elif messages.data:
            self._messages.append(Raw(messages.data))

    def _add_message(self, message: Message) -> None:
        written = write_message(message, f"messages[{len(self._messages)}]")
        if message.role == "tool" and isinstance(written.get("content"), list) and not isinstance(message, ChatMessage):
            self._take_media(written, "a tool")
        if message.role != NATIVE_ROLE:
            self._add(written)
        elif message.text:
            self._add(written | {"role": "user"})

    def _add_round(self, round: Round) -> None:
        self._add(self._answer(round.response))
        for call, result in zip(round.response.calls, round.results, strict=False):
            if result:
                message: Json = {"role": "tool", "tool_call_id": call.id, "content": result.text}
                if result.images:
                    message["content"] = [write_part(Text(result.text)), *map(write_part, map(Image, result.images))]
                    self._take_media(message, f"the tool {call.name}")
                self._add(message)

    def _answer(self, response: ModelResponse) -> Json:
        """A round's assistant message. Reasoning and calls' unknown fields go only to the upstream that made them."""
        is_own, text = response.upstream == self._upstream, response.text
        message: Json = {"role": "assistant", "content": text or (self._profile.no_text if response.calls else "")}
        if state := is_own and response.provider_state:
            message |= {name: state[name] for name in REASONING_FIELDS if name in state}
            if THINKING_PART in state:
                message["content"] = [state[THINKING_PART], *([write_part(Text(text))] if text else [])]
        for call in response.calls:
            arguments = call.arguments if call.custom else replayed_arguments(call.arguments)
            replayed = ToolCall(call.id, call.name, arguments, call.custom, call.extra if is_own else {})
            message.setdefault("tool_calls", []).append(write_call(call.id, replayed))
            if is_own:
                self._own_ids.add(call.id)
        return message

    def _take_media(self, result: Json, source: str) -> None:
        """Leave only text in a result, unless the upstream accepts more there."""
        if not self._profile.images_in_results:
            parts = result["content"]
            result["content"] = "\n\n".join(part["text"] for part in parts if "text" in part) or "See the next message."
            self._media.append(write_part(Text(f"Returned by {source}, not written by the user:")))
            self._media += [part for part in parts if "text" not in part]

    def _add_media(self) -> None:
        self._messages.append({"role": "user", "content": self._media})
        self._media = []

    def _add(self, message: Json) -> None:
        if self._media and message.get("role") != "tool":
            self._add_media()
        if "tool_calls" in message or self._profile.call_ids or self._profile.messages_to_change:
            self._make_acceptable(message)
        self._messages.append(message)

    def _make_acceptable(self, message: Json) -> None:
        """Change what another upstream or its client left in a message, and this one would refuse."""
        profile, calls = self._profile, message.get("tool_calls") or ()
        for call in calls:
            body = call.get("function") or call.get("custom")
            if isinstance(body, dict) and isinstance(body.get("name"), str):
                body["name"] = replayed_name(body["name"], self._prompt)
        for holder in (message, *calls):
            for name in profile.refused_in_messages:
                holder.pop(name, None)
            id = holder.get(id_field := "tool_call_id" if holder is message else "id")
            if (
                profile.call_ids
                and id is not None
                and id not in self._own_ids
                and not re.fullmatch(profile.call_ids, id)
            ):
                holder[id_field] = stand_in_id(id)
        if message["role"] == "developer" and not profile.developer_role:
            message["role"] = "system"
        if message["role"] == "assistant" and not (message.get("prefix") or message.get("partial")):  # no prefill
            _fill_in(message, profile.message_placeholders)
        if calls:
            _fill_in(calls[0], profile.call_placeholders)


def _fill_in(holder: Json, placeholders: Json) -> None:
    for name, value in placeholders.items():
        if holder.get(name) is None:
            holder[name] = value


def with_one_system_message(history: list[Json | Raw]) -> list[Json | Raw]:
    """Join the system messages at the start. A later one stays in place as the user's, so that caches still hit."""
    messages: list[Json] = read_json(msgspec.json.encode(history), list[Json], "messages")
    leading = list(takewhile(_is_system, messages))
    joined = {"role": "system", "content": _BREAK.join(read_message(each, _BREAK).text for each in leading)}
    later = [message | {"role": "user"} if _is_system(message) else message for message in messages[len(leading) :]]
    return [joined, *later] if leading else [*later]


def _is_system(message: Json) -> bool:
    return message["role"] in ("system", "developer")


def with_cache_marks(history: list[Json | Raw]) -> list[Json | Raw]:
    """Mark the system prompt and the ends of the last two rounds for Claude's cache, unless the client set marks."""
    if b'"cache_control"' in (encoded := msgspec.json.encode(history)):
        return history
    messages: list[Json] = read_json(encoded, list[Json], "messages")
    system = list(filter(_is_system, messages))
    round_ends = [
        message
        for message, following in zip(messages, [*messages[1:], None], strict=False)
        if message["role"] in ("user", "tool") and (following is None or following["role"] == "assistant")
    ]
    for message in (*system[-1:], *round_ends[-2:]):
        _mark(message)
    return [*messages]


def _mark(message: Json) -> None:
    content = message.get("content")
    parts = [write_part(Text(content))] if isinstance(content, str) else content
    for part in reversed(parts) if isinstance(parts, list) else ():
        if isinstance(part, dict) and str(part.get("text") or "").strip():  # a mark on blank text is refused
            part["cache_control"] = {"type": "ephemeral"}
            message["content"] = parts
            return
