"""Keeps the whole of each result that was cut, and lets the model read it with the built-in tool `read_result`."""

import asyncio
import secrets
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from gateway.core.messages import Round, ToolResult
from gateway.core.prompt import ToolDefinition
from gateway.core.reading import BAD_JSON
from gateway.store.base import Store, StoreError
from gateway.store.formats import FORMAT, read_stored
from gateway.tools.argument_errors import brief
from gateway.tools.bounded_search import bounded_search
from gateway.tools.cutting import cut
from gateway.tools.expressions import MISFIT, Expression, decode, encode

READ_RESULT = ToolDefinition(
    "read_result",
    "Filters, counts or reads on in a tool result that was truncated, without calling that tool again.",
    {
        "type": "object",
        "properties": {
            "id": {"type": "string", "description": "From the note under the result."},
            "select": {
                "type": "string",
                "description": "JMESPath over the whole result, such as [?state=='open'].{id: id, title: title}, "
                "length([?size > `5`]) or sum(items[].total). Plain text is a list of lines.",
            },
            "offset": {"type": "integer", "description": "How many items or lines to skip, after any select."},
        },
        "required": ["id"],
    },
)

_SHOWN_ID = 8  # of a name's characters; it has to be unique only in one conversation
_searcher = ThreadPoolExecutor(1, "read-result")  # one at a time, and never in the way of a tool's reply


class _Kept(Struct):
    text: str
    limit: int  # its tool's `max_result`
    format: int = FORMAT


class _Arguments(Struct, forbid_unknown_fields=True):
    id: str
    select: Annotated[str, Meta(max_length=1000)] | None = None
    offset: Annotated[int, Meta(ge=0)] | None = None


async def keep(store: Store, text: str, limit: int, ttl: float) -> str:
    """Store a result's whole text. Returns its name for `ToolResult.kept`, or "" if the store failed."""
    name = secrets.token_hex(16)
    try:
        await store.put(f"result:{name}", msgspec.json.encode(_Kept(text, limit)), ttl, content=True)
    except StoreError:
        return ""
    return name


def with_reading_note(result: ToolResult, tool_name: str) -> ToolResult:
    note = f'[To filter, count or read on, call {tool_name} with id "{result.kept[:_SHOWN_ID]}".]'
    return msgspec.structs.replace(result, text=f"{result.text}\n{note}")


async def read_result(store: Store, rounds: Iterable[Round], arguments: str) -> ToolResult:
    """Answer a call to `read_result`. Its id is looked up only in `rounds`, never in another conversation."""
    try:
        asked = msgspec.json.decode(arguments, type=_Arguments, strict=False)
        expression = Expression(asked.select) if asked.select else None
    except (ValueError, *BAD_JSON) as error:
        return ToolResult("invalid", f"Invalid arguments: {brief(str(error))}.")
    kept = [(call.id, result.kept) for round in rounds for call, result in round.answered() if result.kept]
    # A provider may give many calls one id, so the note has an id of the gateway's. Either will do if it is unique.
    names = {name for call_id, name in kept if asked.id in (call_id, name[:_SHOWN_ID])}
    if len(names) != 1:
        ids = ", ".join(dict.fromkeys(name[:_SHOWN_ID] for _, name in kept)) or "none"
        return ToolResult("invalid", f"That id names no truncated result in this conversation. The ids are: {ids}.")
    try:
        record = await store.get(f"result:{names.pop()}")
    except StoreError:
        return ToolResult("failed", "That result cannot be read now. Try again later.")
    if not record:
        return ToolResult("failed", "That result is no longer kept. If its tool only reads, call it again.")
    return await asyncio.get_running_loop().run_in_executor(_searcher, _read, record.value, expression, asked.offset)


def _read(stored: bytes, expression: Expression | None, offset: int | None) -> ToolResult:
    kept = read_stored(stored, _Kept)
    text = kept.text
    if expression:
        try:
            data = decode(text)
        except (ValueError, RecursionError):
            data = text
        data = data.splitlines() if isinstance(data, str) else data
        try:
            value = bounded_search(expression, data)
            if lack := expression.missing(data, value):
                return ToolResult("invalid", f"`select` matched nothing: the result has no {lack}. Check the shape.")
            text = encode(value)
        except MISFIT as error:
            return ToolResult("invalid", f"`select` does not fit the result: {brief(str(error))}")
    return ToolResult("ok", cut(text, kept.limit, offset or 0) if offset or len(text.encode()) > kept.limit else text)
