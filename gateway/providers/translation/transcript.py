"""A prompt's history as one checked list, whether an entry came from the client or from an earlier round."""

import re
from collections import defaultdict, deque

from msgspec import Struct, structs

from gateway.core.content import NATIVE_ROLE, Image, Message, Part, Text, UnparsedMessages
from gateway.core.messages import SUCCEEDED, Json, Round, ToolCall
from gateway.core.prompt import Prompt
from gateway.providers.calls import replayed_arguments, replayed_name, stand_in_id
from gateway.wire.fields import invalid

# What both APIs take for a call's id.
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


class InputEntry(Struct):
    role: str  # system, developer or user
    parts: list[Part]
    place: str


class AssistantEntry(Struct):
    parts: list[Part]
    calls: list[ToolCall]
    place: str
    blocks: list[Json] = []  # the reply as this upstream gave it; {"call": n} stands for `calls[n]`


class ResultEntry(Struct):
    call: ToolCall
    parts: list[Part]
    place: str
    failed: bool = False


Entry = InputEntry | AssistantEntry | ResultEntry


class Transcript:
    """A history in which each call has a unique id that the API accepts, and its result before any other message."""

    def __init__(self, prompt: Prompt, upstream: str, api: str) -> None:
        self.entries: list[Entry] = []
        self._prompt = prompt
        self._api = api
        self._ids: set[str] = set()
        self._unanswered: defaultdict[str, deque[ToolCall]] = defaultdict(deque)  # by the id that the client knows
        index = 0
        for item in prompt.history:
            if isinstance(item, Round):
                self._add_round(item, item.response.upstream == upstream, f"messages[{index}]")
                continue
            for message in item.parse() if isinstance(item, UnparsedMessages) else [item]:
                self._add_message(message, f"messages[{index}]")
                index += 1
        self._check_answered("messages")

    def _add_round(self, round: Round, own: bool, place: str) -> None:
        self._check_answered(place)
        response = round.response
        calls = [self._renamed(call, own) for call in response.calls]
        text = response.text or response.refusal
        self._add_assistant([Text(text)] if text else [], calls, place, response.provider_state if own else {})
        for made, call, result in zip(response.calls, calls, round.results, strict=False):
            if result is None:
                self._unanswered[made.id].append(call)
            else:
                parts: list[Part] = [Text(result.text), *map(Image, result.images)]
                self.entries.append(ResultEntry(call, parts, place, result.status not in SUCCEEDED))

    def _add_message(self, message: Message, place: str) -> None:
        parts = message.parts(self._api, place)
        if message.role == NATIVE_ROLE:
            if blocks := message.provider_state.get(self._api):
                self.entries.append(AssistantEntry([], [], place, blocks))
            elif message.text:
                self._add_message(Message("user", message.text), place)
            return
        if message.role == "tool":
            id = message.call_id or ""
            if not self._unanswered[id]:
                raise invalid(
                    place, f"it answers {id[:80]!r}, which is no open call of the assistant message before it"
                )
            self.entries.append(ResultEntry(self._unanswered[id].popleft(), parts, place, message.failed))
            return
        self._check_answered(place)
        if message.role != "assistant":
            self.entries.append(InputEntry(message.role, parts, place))
            return
        calls = [self._renamed(call, own=False) for call in message.calls]
        for made, call in zip(message.calls, calls, strict=True):
            self._unanswered[made.id].append(call)
        self._add_assistant(parts, calls, place, message.provider_state)

    def _add_assistant(self, parts: list[Part], calls: list[ToolCall], place: str, provider_state: Json) -> None:
        blocks = provider_state.get(self._api, [])
        if sorted(block["call"] for block in blocks if "call" in block) != list(range(len(calls))):
            blocks = []  # a call never ended, or was taken out of the response
        self.entries.append(AssistantEntry(parts, calls, place, blocks))

    def _renamed(self, call: ToolCall, own: bool) -> ToolCall:
        """The call in a form that the API accepts. Later calls do not affect it, so caches still hit."""
        if call.id in self._ids or not (own or _PORTABLE_ID.fullmatch(call.id)):
            call = structs.replace(call, id=stand_in_id(f"{len(self._ids)} {call.id}"))
        self._ids.add(call.id)
        arguments = call.arguments if call.custom else replayed_arguments(call.arguments)
        return structs.replace(call, name=replayed_name(call.name, self._prompt), arguments=arguments)

    def _check_answered(self, place: str) -> None:
        for id, calls in self._unanswered.items():
            if calls:
                raise invalid(place, f"the call {id[:80]!r} must first be answered by a message with the role 'tool'")
        self._unanswered.clear()
