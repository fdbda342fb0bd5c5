"""Reads a streamed reply. A chunk goes on as the upstream's own bytes unless something must be taken out of it."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.protocol.events import Delta, Envelope, Event
from gateway.protocol.turns import Json, Turn
from gateway.upstreams.adapter import StreamReader
from gateway.upstreams.chat.folding import fold
from gateway.upstreams.chat.fragments import Assembler
from gateway.upstreams.chat.reply import THINKING, flatten_content, raise_reported, reason_of, take_extras, turn_of
from gateway.upstreams.failures import bad_reply, reported_error


class _Choice(Struct, gc=False):
    index: int | None = 0
    delta: Json | None = None
    finish_reason: Any = None
    logprobs: Any = None
    usage: Any = None
    error: Any = None


class _Chunk(Struct, gc=False):
    id: Any = None
    created: Any = None
    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None


_skim = msgspec.json.Decoder(_Chunk | list[Any]).decode
_NEWLINE = ord("\n")
_BLANK: tuple[Any, ...] = (None, "", [], {})


class ChatReader(StreamReader):
    def __init__(self, envelope: Envelope) -> None:
        self._envelope = envelope
        self._texts: list[str] = []
        self._others: list[Json] = []  # what else the first choice's deltas held
        self._assembler = Assembler()
        self._reason = "stop"
        self._extras = Turn()
        self._answered = False
        self._speaking = False
        # For chunks with this id and time, these replacements put them under the envelope; None if there are none such.
        self._id: object = object()
        self._created: object = None
        self._stamps: list[tuple[bytes, bytes]] | None = None

    def feed(self, payloads: list[bytes]) -> list[Event]:
        events: list[Event] = []
        for payload in payloads:
            try:
                chunk = _skim(payload)
            except msgspec.DecodeError:
                if payload.strip() == b"[DONE]":
                    self.ended = True
                    self._assembler.flush(events)
                    break
                if payload.isspace():
                    continue
                raise
            if isinstance(chunk, list):
                raise reported_error(chunk)
            choices = chunk.choices
            if choices and len(choices) == 1 and not (chunk.usage or chunk.error):
                choice = choices[0]
                delta = choice.delta
                if delta and not (choice.index or choice.finish_reason or choice.usage or choice.error):
                    if chunk.id != self._id or chunk.created != self._created:
                        self._meet(payload)
                    text = delta.get("content")
                    if len(delta) == 1 and text and type(text) is str:
                        self._texts.append(text)
                        self._speaking = True
                        events.append(Delta(self._stamped(payload), text))
                        continue
                    if self._took_whole(events, payload, choice, delta):
                        continue
            self._take_apart(events, msgspec.json.decode(payload))
        return events

    def turn(self) -> Turn:
        if not self._answered:
            raise bad_reply("sent a stream with no choices")
        turn = turn_of("".join(self._texts) or None, self._assembler.calls(), self._reason, fold(self._others))
        turn.usage = self._extras.usage
        turn.completion_extra, turn.choice_extra = self._extras.completion_extra, self._extras.choice_extra
        turn.choice_extra.pop("logprobs", None)  # those went out with their text
        return turn

    def _took_whole(self, events: list[Event], payload: bytes, choice: _Choice, delta: Json) -> bool:
        """Take a chunk that is all calls or all the client's, and so need not be taken apart."""
        if "tool_calls" in delta:
            if len(delta) > 1 or choice.logprobs:
                return False
            self._add_calls(events, delta["tool_calls"])
            return True
        if delta.get("role") or isinstance(delta.get("content"), list) or not any(delta.values()):
            return False
        events.append(Delta(self._stamped(payload), self._note(delta)))
        self._speaking = True
        return True

    def _take_apart(self, events: list[Event], chunk: Json) -> None:
        raise_reported(chunk)
        choices: list[Json] = chunk.get("choices") or []
        if choices:
            self._adopt(chunk)
        first = next((choice for choice in choices if not choice.get("index")), {})
        raise_reported(first)
        take_extras(self._extras, chunk, first)
        chunk.pop("usage", None)
        first.pop("usage", None)

        delta: Json = first.get("delta") or {}
        delta.pop("role", None)
        fragments, reason = delta.pop("tool_calls", None), first.get("finish_reason")
        if reason and reason != "null":
            self.finished = True
            if self._reason == "stop":
                self._reason = reason_of(reason)
        if isinstance(delta.get("content"), list):
            flatten_content(delta)
        text = self._note(delta)
        delta.pop(THINKING, None)

        # What comes with the role, the finish or the usage, and nothing else, reaches the client through the turn.
        annotates = self._speaking and "delta" not in first and not reason and bool(first)
        owed = any(value not in _BLANK for value in delta.values()) or _has_logprobs(first) or annotates
        if first:
            first |= {"index": 0, "delta": delta, "finish_reason": None}
        chunk["choices"] = [choice for choice in choices if owed or choice is not first]
        if chunk["choices"]:
            events.append(Delta(self._encoded(chunk), text))
            self._speaking = True
        if fragments:
            self._add_calls(events, fragments)
        if self.finished:
            self._assembler.flush(events)

    def _note(self, delta: Json) -> str:
        """Keep a delta for the turn, and give its text."""
        text = delta.get("content") or ""
        if not isinstance(text, str):
            raise bad_reply("sent content that is not text")
        self._texts.append(text)
        if len(delta) > ("content" in delta):
            self._others.append({name: value for name, value in delta.items() if name != "content"})
        return text

    def _add_calls(self, events: list[Event], fragments: Any) -> None:
        for fragment in fragments if isinstance(fragments, list) else [fragments] if fragments else []:
            self._assembler.add(events, fragment)

    def _adopt(self, chunk: Json) -> None:
        self._answered = True
        self._envelope.adopt(chunk.get("id"), chunk.get("model"), chunk.get("created"))

    def _meet(self, payload: bytes) -> None:
        """Work out, from one chunk, how to put it and those like it under the envelope."""
        chunk = msgspec.json.decode(payload)
        self._adopt(chunk)
        self._id, self._created, self._stamps = chunk.get("id"), chunk.get("created"), []
        for name, ours in self._envelope.fields("chat.completion.chunk").items():
            if (theirs := chunk.get(name)) != ours:
                key = b'"%b":' % name.encode()
                key += b" " * (key + b" " in payload)
                if payload.count(old := key + msgspec.json.encode(theirs)) != 1:
                    self._stamps = None
                    return
                self._stamps.append((old, key + msgspec.json.encode(ours)))

    def _stamped(self, payload: bytes) -> bytes:
        if self._stamps is None or _NEWLINE in payload:
            return self._encoded(msgspec.json.decode(payload))
        for old, new in self._stamps:
            payload, unstamped = payload.replace(old, new, 1), payload
            if payload == unstamped:
                return self._encoded(msgspec.json.decode(payload))
        return payload

    def _encoded(self, chunk: Json) -> bytes:
        return msgspec.json.encode(chunk | self._envelope.fields("chat.completion.chunk"))


def _has_logprobs(choice: Json) -> bool:
    logprobs = choice.get("logprobs")
    return isinstance(logprobs, dict) and any(logprobs.values())
