"""The two renderings of a run: a stream of chunks, or one completion. The loop tells both the same things."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import msgspec

from gateway.protocol.errors import ApiError
from gateway.protocol.events import Delta, Envelope
from gateway.protocol.request import ChatRequest
from gateway.protocol.turns import Call, Json, Turn

_encode = msgspec.json.encode
_BETWEEN_ROUNDS = "\n\n"


class Body:
    """What a successful reply carries."""

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}
        self.body = b""


class Answer(Body, ABC):
    def __init__(self, request: ChatRequest) -> None:
        super().__init__()
        self.envelope = Envelope(request.model)
        self.holds_text = False  # only the last round's text is sent, and at the end
        self.texts: list[str] = []  # of each round that the client gets any from
        self._v1 = request.v1
        self._usage: Json = {}

    @property
    def text(self) -> str:
        return _BETWEEN_ROUNDS.join(self.texts)

    def begin(self) -> None:
        """An upstream has answered, so the headers may go."""

    def show_delta(self, delta: Delta) -> bool:
        """This and the next two say whether the client is shown anything."""
        return False

    def show_call(self, call_id: str, call: Call) -> bool:
        return False

    def show_arguments(self, call_id: str, arguments: str) -> bool:
        return False

    def show_turn(self, turn: Turn) -> None:
        """Show the words of a turn that did not arrive as a stream."""

    @abstractmethod
    def show_progress(self, entry: Json) -> None:
        """Take an entry of `server_tool_calls`, new or changed."""

    def end_round(self, turn: Turn) -> None:
        if self.holds_text:
            self.texts.clear()
        if turn.text:
            self.texts.append(turn.text)
        if turn.usage:
            self._usage = _merged(self._usage, turn.usage, join_text=False)

    def restart(self) -> None:
        """The run has turned out to be a retry, and the earlier run's rounds follow."""
        self._usage = {}

    @abstractmethod
    def finish(self, turn: Turn, returned: Sequence[Call]) -> None:
        """End with the last turn, and those of its calls that are the client's."""

    def _reason(self, turn: Turn) -> str:
        return "function_call" if self._v1 and turn.finish == "tool_calls" else turn.finish


class StreamedAnswer(Answer):
    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        self.begun = False
        self._include_usage = request.include_usage
        self._chunks: list[bytes] = []
        self._indexes: dict[str, tuple[int, bool]] = {}  # of each call shown: its index, and whether it is custom
        self._calls_shown = 0
        self._round_spoke = False
        self._rounds = 0
        self._muted_rounds = 0

    def take(self) -> bytes:
        """The events that are waiting to be sent."""
        if not self._chunks:
            return b""
        events = b"data: %b\n\n" % b"\n\ndata: ".join(self._chunks)
        self._chunks.clear()
        return events

    def keep_alive(self) -> None:
        self.begin()
        self._chunks.append(self.envelope.chunk({}))

    def begin(self) -> None:
        if not self.begun:
            self.begun = True
            self._chunks.append(self.envelope.chunk({"role": "assistant", "content": ""}))

    def show_delta(self, delta: Delta) -> bool:
        if delta.text and not self._round_spoke:
            if self.holds_text:
                return False
            self._round_spoke = True
            if self.texts:
                self._chunks.append(self.envelope.chunk({"content": _BETWEEN_ROUNDS}))
        self._chunks.append(delta.chunk)
        return True

    def show_turn(self, turn: Turn) -> None:
        if self._muted_rounds and turn.calls:
            return
        self._muted_rounds = 0
        if extra := {name: value for name, value in turn.message_extra.items() if value}:
            self.show_delta(Delta(self.envelope.chunk(extra)))
        if turn.text:
            self.show_delta(Delta(self.envelope.chunk({"content": turn.text}), turn.text))

    def show_call(self, call_id: str, call: Call) -> bool:
        index, self._calls_shown = self._calls_shown, self._calls_shown + 1
        self._indexes[call_id] = index, call.custom
        return self._show_fragment({"index": index} | _wire_call(call_id, call))

    def show_arguments(self, call_id: str, arguments: str) -> bool:
        index, custom = self._indexes[call_id]
        piece = {"custom": {"input": arguments}} if custom else {"function": {"arguments": arguments}}
        return self._show_fragment({"index": index, **piece})

    def _show_fragment(self, fragment: Json) -> bool:
        delta = {"function_call": fragment["function"]} if self._v1 else {"tool_calls": [fragment]}
        self._chunks.append(self.envelope.chunk(delta))
        return True

    def show_progress(self, entry: Json) -> None:
        self._chunks.append(self.envelope.chunk({}, server_tool_calls=[entry]))

    def end_round(self, turn: Turn) -> None:
        muted = self._muted_rounds > 0
        super().end_round(msgspec.structs.replace(turn, text=None) if muted else turn)
        self._muted_rounds -= muted
        self._rounds += 1
        self._round_spoke = False

    def restart(self) -> None:
        super().restart()
        self._muted_rounds = (
            self._rounds if self.texts and not self.holds_text else 0
        )  # the client has those rounds, in other words
        self._rounds = 0

    def finish(self, turn: Turn, returned: Sequence[Call]) -> None:
        if self.holds_text and turn.text:
            self._chunks.append(self.envelope.chunk({"content": turn.text}))
        head = self.envelope.fields("chat.completion.chunk")
        choice = {**turn.choice_extra, "index": 0, "delta": {}, "finish_reason": self._reason(turn)}
        choice.pop("logprobs", None)  # they came with the text
        self._chunks.append(_encode({**turn.completion_extra, **head, "choices": [choice]}))
        if self._include_usage and self._usage:
            self._chunks.append(_encode({**turn.completion_extra, **head, "choices": [], "usage": self._usage}))
        self._chunks.append(b"[DONE]")

    def fail(self, error: ApiError) -> None:
        self._chunks += [_encode(error.body()), b"[DONE]"]


class PlainAnswer(Answer):
    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        self._entries: dict[str, Json] = {}
        self._message_extra: Json = {}

    def show_progress(self, entry: Json) -> None:
        self._entries[entry["id"]] = entry

    def end_round(self, turn: Turn) -> None:
        super().end_round(turn)
        self._message_extra = _merged(self._message_extra, turn.message_extra, join_text=True)

    def restart(self) -> None:
        super().restart()
        self.texts, self._entries, self._message_extra = [], {}, {}

    def finish(self, turn: Turn, returned: Sequence[Call]) -> None:
        message = {"role": "assistant", "content": self.text or turn.text, **self._message_extra}
        calls = [_wire_call(call.id, call) for call in returned]
        if calls:
            message |= {"function_call": calls[0]["function"]} if self._v1 else {"tool_calls": calls}
        choice = {**turn.choice_extra, "index": 0, "message": message, "finish_reason": self._reason(turn)}
        completion = {**turn.completion_extra, **self.envelope.fields("chat.completion")}
        completion["choices"] = [choice, *turn.other_choices]
        if self._usage:
            completion["usage"] = self._usage
        if self._entries:
            completion["server_tool_calls"] = list(self._entries.values())
        self.body = _encode(completion)


def _wire_call(call_id: str, call: Call) -> Json:
    kind, field = ("custom", "input") if call.custom else ("function", "arguments")
    return {**call.extra, "id": call_id, "type": kind, kind: {"name": call.name, field: call.arguments}}


def _merged(total: Json, more: Json, *, join_text: bool) -> Json:
    """Add one round's counts, lists and (if asked) texts to those of the rounds before."""
    if not total:
        return more
    merged = dict(total)
    for name, value in more.items():
        before = total.get(name)
        if isinstance(before, dict) and isinstance(value, dict):
            merged[name] = _merged(before, value, join_text=join_text)
        elif {type(before), type(value)} in ({int}, {float}, {int, float}, {list}, {str} if join_text else None):
            merged[name] = before + value
        elif value is not None:
            merged[name] = value
    return merged
