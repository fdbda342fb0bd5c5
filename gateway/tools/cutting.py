"""Cuts a long result between items or lines, and says how much there was and what its shape is."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec
from msgspec import Raw

from gateway.core.reading import BAD_JSON
from gateway.tools.expressions import decode, encode
from gateway.tools.schema import json_type

_MAX_DESCENT = 8
_MAX_SHAPE = 400
_one_level = msgspec.json.Decoder(list[Raw] | dict[str, Raw] | str)  # Raw keeps each number as it was written


@dataclass(slots=True)
class _Parts:
    """The long part of a result as a sequence, and the JSON around it."""

    unit: str
    parts: Sequence[Any]
    write: Callable[[Any], bytes]
    separator: bytes = b""
    before: bytes = b""
    after: bytes = b""
    path: str = ""


def cut(text: str, limit: int, offset: int = 0, *, whole: bool = True) -> str:
    """Up to `limit` bytes from part `offset` on, and a note. Without `whole`, the text is only a result's start."""
    data = text.encode()
    split = _split_json(data, limit) or _split_text(text, limit, str.encode)
    total = f"{'' if whole else 'over '}{len(split.parts)} {split.unit}{split.path and ' of '}{split.path}"
    if offset and offset >= len(split.parts):
        return f"[Nothing is left: the result has {total}.]"
    room, shown = limit - len(split.before) - len(split.after) + len(split.separator), list[bytes]()
    for part in map(split.write, islice(split.parts, offset, None)):
        room -= len(part) + len(split.separator)
        if room < 0 and shown:
            break
        shown.append(part)
    if split.unit == "characters" and room < 0 and b"\n" in shown[len(shown) // 2 :]:
        del shown[len(shown) - shown[::-1].index(b"\n") :]
    body = split.before + split.separator.join(shown) + split.after
    end, amount = offset + len(shown), len(shown) if len(body) <= limit else "only the start of 1"
    note = f"Truncated: this is {amount} of the {total}{f', from offset {offset}' if offset else ''}"
    note += f" ({len(data):,} bytes in all)." if whole else "."
    if whole and end < len(split.parts):
        note += f" The rest starts at offset {end}."
    if split.before:
        note += f" Shape: {shape(body.decode())}"
    return f"{body[:limit].decode(errors='ignore').removesuffix(chr(10))}\n[{note}]"


def _split_json(data: bytes, limit: int) -> _Parts | None:
    """Splits the largest value in the JSON into parts, if all that is around it fits too. None for other text."""
    raw, before, after, path = Raw(data), b"", b"", ""
    with suppress(*BAD_JSON):
        for depth in range(_MAX_DESCENT, -1, -1):
            value = _one_level.decode(raw)
            if isinstance(value, str):
                split = _split_text(value, limit // 2, lambda part: msgspec.json.encode(part)[1:-1])
                return _Parts(split.unit, split.parts, split.write, b"", before + b'"', b'"' + after, path)
            if isinstance(value, list):
                if len(value) != 1 or not depth or len(raw) <= limit:
                    return _Parts("items", value, bytes, b",", before + b"[", b"]" + after, path)
                raw, before, after, path = value[0], before + b"[", b"]" + after, f"{path}[0]"
                continue
            name = max(value, key=lambda name: len(value[name]), default=None)
            if name is None or not depth or len(data) - len(value[name]) > limit // 2:
                return _Parts("members", list(value.items()), _member, b",", before + b"{", b"}" + after, path)
            raw = value.pop(name)
            before += b"{" + b",".join(map(_member, [*value.items(), (name, Raw())]))
            after, path = b"}" + after, f"{path}{path and '.'}{_identifier(name)}"
    return None


def _split_text(text: str, limit: int, write: Callable[[str], bytes]) -> _Parts:
    lines = text.splitlines(keepends=True)
    if all(len(write(line)) <= limit for line in lines if len(line) > limit // 6):  # an escape takes six bytes
        return _Parts("lines", lines, write)
    return _Parts("characters", text, write)


def _member(member: tuple[str, Raw]) -> bytes:
    return msgspec.json.encode(member[0]) + b":" + bytes(member[1])


def _identifier(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else encode(name)


def shape(text: str) -> str:
    """The JSON's names and types, as deep as a few hundred characters allow."""
    try:
        value = decode(text)
    except (ValueError, RecursionError):
        return "unknown"
    outline = _outline(value, 1)
    for depth in range(2, _MAX_DESCENT):
        if len(deeper := _outline(value, depth)) > _MAX_SHAPE:
            break
        outline = deeper
    return outline if len(outline) <= _MAX_SHAPE else f"{outline[:_MAX_SHAPE]}…"


def _outline(value: Any, depth: int) -> str:
    if isinstance(value, list):
        first = value[0] if value else None
        return "[[…]]" if isinstance(first, list) else f"[{_outline(first, depth) if value else ''}]"
    if not isinstance(value, dict):
        return json_type(value)
    members = (f"{_identifier(name)}:{_outline(item, depth - 1)}" for name, item in islice(value.items(), 100))
    return f"{{{','.join(members) if depth else '…'}}}"
