"""Builds a turn's calls, and the events that report them, for any API."""

import secrets
import string

import msgspec

from gateway.protocol.events import CallGrew, CallOpened, CallReady, Event
from gateway.protocol.turns import Call, Json

_ID_CHARACTERS = string.ascii_letters + string.digits


def portable_id(seed: bytes) -> str:
    """Nine letters and digits: the one form of call id that every provider accepts."""
    return "".join(_ID_CHARACTERS[byte % len(_ID_CHARACTERS)] for byte in seed[:9])


def arguments_text(arguments: object) -> str:
    """Some servers send the arguments as an object, where a string is due."""
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else msgspec.json.encode(arguments).decode()


def finish_of(reason: str, calls: list[Call]) -> str:
    """`Turn.finish`, from a reason in the words of chat completions: the calls decide, unless the reply was cut."""
    if reason in ("length", "content_filter"):
        return reason
    return "tool_calls" if calls else "stop"


class Calls:
    """Each method appends what the listener should hear to `events`; for a plain reply, pass a list to throw away."""

    def __init__(self) -> None:
        self._calls: list[Call] = []
        self._fragments: list[list[str]] = []
        self._ids: set[str] = set()
        self._ready: set[int] = set()

    def open(
        self,
        events: list[Event],
        id: object,
        name: str,
        arguments: str = "",
        *,
        custom: bool = False,
        extra: Json | None = None,
    ) -> int:
        """Add a call and give its position. A blank or repeated id is replaced, and the call before is `ready`."""
        position = len(self._calls)
        if position:
            self.ready(events, position - 1)
        if not id or not isinstance(id, str) or id in self._ids:
            id = portable_id(secrets.token_bytes(9))
        self._ids.add(id)
        self._calls.append(Call(id, name, arguments, custom, {} if extra is None else extra))
        self._fragments.append([arguments] if arguments else [])
        events.append(CallOpened(position, self._calls[position]))
        return position

    def grow(self, events: list[Event], position: int, fragment: str) -> None:
        if fragment:
            self._fragments[position].append(fragment)
            events.append(CallGrew(position, fragment))

    def ready(self, events: list[Event], position: int) -> None:
        """Report, once, that a call is probably whole."""
        if position not in self._ready and self._fragments[position]:
            self._ready.add(position)
            events.append(CallReady(position, self.call(position)))

    def fragments(self, position: int) -> list[str]:
        return self._fragments[position]

    def call(self, position: int) -> Call:
        return msgspec.structs.replace(self._calls[position], arguments="".join(self._fragments[position]))

    def all(self) -> list[Call]:
        return [self.call(position) for position in range(len(self._calls))]
