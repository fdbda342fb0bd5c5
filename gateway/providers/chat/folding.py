"""Folds the values that one field had in a stream's deltas into the value that a plain reply would have."""

from collections import defaultdict
from typing import Any

from gateway.core.messages import Json
from gateway.providers.chat.fragments import Assembler
from gateway.wire.chat.messages import write_call

# Any other string is a label, which a later piece repeats or replaces.
_RUNNING_TEXT = ("reasoning_content", "reasoning", "refusal", "text", "summary", "thinking", "transcript", "data")


def fold(pieces: list[Json]) -> Json:
    values: dict[str, list[Any]] = defaultdict(list)
    for piece in pieces:
        for name, value in piece.items():
            if value is not None:
                values[name].append(value)
    return {name: _fold_field(name, found) for name, found in values.items()}


def whole_choice(pieces: list[Json]) -> Json:
    """A streamed choice as a plain reply would have it."""
    deltas = [piece.get("delta") or {} for piece in pieces]
    text = "".join(delta["content"] for delta in deltas if isinstance(delta.get("content"), str))
    message: Json = fold(deltas) | {"role": "assistant", "content": text or None}
    assembler = Assembler()
    assembler.add([], message.pop("tool_calls", None) or [])
    if calls := assembler.calls():
        message["tool_calls"] = [write_call(call.id, call) for call in calls]
    return fold([piece | {"delta": None} for piece in pieces]) | {"message": message}


def _fold_field(name: str, values: list[Any]) -> Any:
    kinds = set(map(type, values))
    if kinds == {str} and name in _RUNNING_TEXT:
        return "".join(values)
    if kinds == {dict}:
        return fold(values)
    if kinds == {list}:
        items = [item for value in values for item in value]
        return _fold_details(items) if name == "reasoning_details" else items
    return next((value for value in reversed(values) if value != ""), "")


def _fold_details(items: list[Any]) -> list[Json]:
    """Join the pieces of each block of reasoning, which share a type and an index. An encrypted block comes whole."""
    blocks: list[list[Json]] = []
    open_blocks: dict[str, list[Json]] = {}
    for item in items:
        if not isinstance(item, dict):
            continue
        key = f"{item.get('type')} {item.get('index')}"
        block = open_blocks.get(key)
        if block is None or "data" in item or _starts_another(block[-1], item):
            block = open_blocks[key] = []
            blocks.append(block)
        block.append(item)
    return [fold(block) for block in blocks]


def _starts_another(before: Json, item: Json) -> bool:
    if before.get("id") and item.get("id") and before["id"] != item["id"]:
        return True
    return bool(before.get("signature") and item.get("text") and item.get("signature") != before["signature"])
