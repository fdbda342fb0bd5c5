"""A client's history, read as the answers that the gateway once gave, however an SDK has re-serialised them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from gateway.policy.digest import digest
from gateway.protocol.prompt import Messages
from gateway.protocol.request import ChatRequest, text_of
from gateway.protocol.turns import SERVER_CALL_PREFIX, Json, Round

TOKEN_LENGTH = 16  # of the part of a relayed call's id that names its run


@dataclass(frozen=True, slots=True)
class PastAnswer:
    position: int  # among the messages
    name: str  # what it is stored under
    token: str  # from the relayed calls that the client echoed, if it did
    has_calls: bool  # to the client's tools
    is_pending: bool  # the user has said nothing since


class Conversation:
    def __init__(self, request: ChatRequest) -> None:
        self.answers: list[PastAnswer] = []
        self._messages = request.history
        self._v1 = request.v1
        self._so_far = hashlib.sha256()
        self._question = ""
        last_question = max((at for at, message in enumerate(self._messages) if message["role"] == "user"), default=-1)
        for position, message in enumerate(self._messages):
            if message["role"] == "assistant":
                self._read_answer(position, message, is_pending=position > last_question)
            elif not _is_relayed(message.get("tool_call_id")):
                words = self._read(message["role"], text_of(message), _attachments(message))
                self._question = words.decode() if message["role"] == "user" else self._question

    def name_of_text(self, text: str) -> str:
        """What an answer that comes next is stored under. It hangs on every word before it."""
        return digest(self._so_far.hexdigest(), text.strip())

    def name_of_calls(self, calls: Sequence[tuple[str | None, object]]) -> str:
        """Likewise for one that calls the client, by ids and names. Some upstreams reuse ids, hence the question."""
        return digest(self._question, [name if self._v1 else (call_id, name) for call_id, name in calls])

    def with_rounds(self, restored: Mapping[int, list[Round]]) -> list[Messages | Round]:
        """The history, with rounds in place of the answers at some positions, and no relayed call left unanswered."""
        history: list[Messages | Round] = []
        answered = {message.get("tool_call_id") for message in self._messages}
        kept: set[str] = set()
        v1_call_id = None
        for position, message in enumerate(self._messages):
            if rounds := restored.get(position):
                history += rounds
                last = rounds[-1]
                pairs = zip(last.turn.calls, last.outcomes, strict=True)
                v1_call_id = next((call.id for call, outcome in pairs if self._v1 and not outcome), None)
                continue
            if message["role"] == "tool":
                if _is_relayed(message.get("tool_call_id")) and message["tool_call_id"] not in kept:
                    continue
                message = message | {"tool_call_id": v1_call_id} if v1_call_id else message
            elif calls := message.get("tool_calls"):
                calls = [call for call in calls if not _is_relayed(call.get("id")) or call["id"] in answered]
                kept.update(call.get("id") for call in calls)
                message = {name: value for name, value in message.items() if name != "tool_calls"}
                if calls:
                    message["tool_calls"] = calls
                elif not message.get("content"):
                    continue
            v1_call_id = None
            history.append(msgspec.json.encode(message))
        return history

    def _read_answer(self, position: int, message: Json, is_pending: bool) -> None:
        calls = [(call.get("id"), _name(call)) for call in message.get("tool_calls") or ()]
        own = [call for call in calls if not _is_relayed(call[0])]
        relayed = next((call_id for call_id, _ in calls if _is_relayed(call_id)), "")
        token = relayed.removeprefix(SERVER_CALL_PREFIX)[:TOKEN_LENGTH]
        text = text_of(message)
        name = self.name_of_calls(own) if own else self.name_of_text(text)
        self.answers.append(PastAnswer(position, name, token, bool(own), is_pending))
        self._read("assistant", text, [name for _, name in own])

    def _read(self, role: str, text: str, rest: list[object]) -> bytes:
        words = msgspec.json.encode((role, text.strip(), rest), order="sorted")
        self._so_far.update(words)
        return words


def _is_relayed(call_id: str | None) -> bool:
    return bool(call_id and call_id.startswith(SERVER_CALL_PREFIX))


def _name(call: Json) -> object:
    inner = call.get("function") or call.get("custom")
    return inner.get("name") if isinstance(inner, dict) else None


def _attachments(message: Json) -> list[object]:
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    return [part for part in parts if isinstance(part, dict) and "text" not in part]
