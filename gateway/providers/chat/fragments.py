"""Assembles `tool_calls` fragments into calls. Servers disagree on what ids, indices and names mean in them."""

from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.events import Event
from gateway.core.messages import Json, ToolCall
from gateway.core.reading import is_object
from gateway.providers.calls import CallBuilder, unique_id
from gateway.wire.fields import arguments_text

_Index = int | str | None
_KNOWN = frozenset(("index", "id", "type", "function", "custom"))
_PLACEHOLDER = "{}"  # some relays open each call with it, and then send the real arguments


class _Body(Struct, gc=False):
    name: str | None = None
    arguments: Any = None
    input: str | None = None


class _Fragment(Struct, gc=False):
    index: _Index = None
    id: int | str | None = None
    function: _Body | None = None
    custom: _Body | None = None


_NO_BODY = _Body()


class _Draft(Struct):
    index: _Index
    id: str = ""
    name: str = ""
    custom: bool = False
    extra: Json = {}
    pieces: list[str] = []  # of its arguments, as they came
    size: int = 0  # of those together
    held: bool = False  # a piece may replace those before it, so none is passed on until the call is whole
    position: int | None = None  # None until it is announced

    def add(self, piece: str) -> None:
        if len(piece) >= self.size and not self.held:
            self.held = piece.startswith("".join(self.pieces)) if self.pieces else piece == _PLACEHOLDER
        self.pieces.append(piece)
        self.size += len(piece)

    def arguments(self) -> str:
        pieces = self.pieces
        if self.custom or len(pieces) < 2 or is_object("".join(pieces)):
            return "".join(pieces)
        if pieces[0] == _PLACEHOLDER:
            pieces = pieces[1:]
        # Each piece was all of the arguments so far, or the last was. Anything looser would repair a cut.
        if all(b.startswith(a) for a, b in pairwise(pieces)) or "".join(pieces[:-1]) == pieces[-1]:
            return pieces[-1]
        return "".join(pieces)


class Assembler:
    """Builds calls from fragments. A name may come in pieces, so a call is announced only once something follows it."""

    def __init__(self) -> None:
        self._calls = CallBuilder()
        self._by_index: dict[_Index, _Draft] = {}
        self._by_id: dict[str, _Draft] = {}
        self._last: _Draft | None = None
        self._drafts: list[_Draft] = []

    @property
    def begun(self) -> bool:
        return bool(self._drafts)

    def add(self, events: list[Event], fragments: Any) -> None:
        """Take a delta's `tool_calls`."""
        for fields in fragments if isinstance(fragments, list) else [fragments]:
            index, piece = _read(fields)
            draft = self._last = self._continued(index, piece) or self._begin(events, index)
            if piece.extra:
                draft.extra |= piece.extra
            if piece.arguments:
                draft.add(piece.arguments)
            if draft.position is None:
                self._identify(events, draft, piece)
            elif not draft.held:
                self._calls.grow(events, draft.position, piece.arguments)

    def flush(self, events: list[Event]) -> None:
        """Report every call that was waiting for more fragments, once the model has finished."""
        for draft in self._drafts:
            if draft.name or draft.pieces not in ([], [_PLACEHOLDER]):  # some relays end on an empty, nameless call
                self._settle(events, draft)

    def calls(self) -> list[ToolCall]:
        self.flush([])
        calls = self._calls.all()
        for draft in self._drafts:
            if draft.held and draft.position is not None:
                calls[draft.position].arguments = draft.arguments()
        return calls

    def _continued(self, index: _Index, piece: ToolCall) -> _Draft | None:
        """The call that a fragment belongs to, or None if it opens one."""
        id, name, arguments = piece.id, piece.name, piece.arguments
        named = self._by_id.get(id)
        if named and (index is None or index == named.index or not name):
            draft: _Draft | None = named
        else:
            draft = self._last if index is None else self._by_index.get(index)
        if draft is None or not name or not draft.name:
            return draft
        if id and draft.id and id != draft.id:
            in_mid_arguments = draft.position is not None and arguments.lstrip()[:1] not in ("", "{")
            return draft if name == draft.name and in_mid_arguments and not draft.custom else None
        if name != draft.name:
            return draft if index is not None and draft.position is None and len(draft.name) < 256 else None
        if draft.id or draft.position is None or not arguments.startswith("{"):
            return draft
        # With no id to go by, the same name after whole arguments is a second call.
        return None if len(draft.pieces) == 1 and is_object(draft.pieces[0]) else draft

    def _begin(self, events: list[Event], index: _Index) -> _Draft:
        if self._last and self._last.name:
            self._settle(events, self._last)
        draft = self._by_index[index] = _Draft(index)
        self._drafts.append(draft)
        return draft

    def _identify(self, events: list[Event], draft: _Draft, piece: ToolCall) -> None:
        if piece.id and not draft.id:
            draft.id, self._by_id[piece.id] = piece.id, draft
        draft.name = piece.name if piece.name.startswith(draft.name) else draft.name + piece.name
        draft.custom |= piece.custom
        if draft.name and draft.pieces:
            self._announce(events, draft)

    def _announce(self, events: list[Event], draft: _Draft) -> int:
        if draft.position is None:
            arguments = "" if draft.held else "".join(draft.pieces)
            call = ToolCall(draft.id, draft.name, arguments, draft.custom, draft.extra)
            draft.position = self._calls.open(events, call)
        return draft.position

    def _settle(self, events: list[Event], draft: _Draft) -> None:
        position = self._announce(events, draft)
        if draft.held:
            self._calls.complete(events, position, draft.arguments())


def whole_calls(listed: object) -> list[ToolCall]:
    """The calls of a plain reply, where each entry is one call whatever its index and id."""
    calls, ids = list[ToolCall](), set[str]()
    for fields in msgspec.convert(listed, list[Json]):
        _, call = _read(fields)
        call.id = unique_id(call.id, ids)
        calls.append(call)
    return calls


def _read(fields: Json) -> tuple[_Index, ToolCall]:
    """A fragment's index, and what it brings of its call."""
    fragment = msgspec.convert(fields, _Fragment)
    body = fragment.custom or fragment.function or _NO_BODY
    arguments = body.arguments if type(body.arguments) is str else body.input or arguments_text(body.arguments)
    call = ToolCall(str(fragment.id or ""), body.name or "", arguments, fragment.custom is not None)
    if not _KNOWN.issuperset(fields):
        call.extra = {name: value for name, value in fields.items() if name not in _KNOWN and value is not None}
    return fragment.index, call
