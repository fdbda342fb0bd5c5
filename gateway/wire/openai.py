"""What chat completions and the Responses API have in common.

Many objects differ only in that chat completions nests their fields under a key, which the Responses API has beside
`type`. Here they are in the flat form.
"""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct, structs

from gateway.core.content import File, Native
from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.core.options import ClientTool, OutputFormat, ToolChoice
from gateway.wire import chat
from gateway.wire.fields import invalid, present, shaped


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = "response"
    description: str | None = None
    schema: Json | None = None
    strict: bool | None = None


def flattened(value: Json, key: str) -> Json:
    inner = value.get(key)
    return {"type": value.get("type", key), **inner} if isinstance(inner, dict) else value


def nested(value: Json, key: str) -> Json:
    inner = {name: each for name, each in value.items() if name != "type"}
    return {"type": key, key: inner} if value.get("type") == key else value


def read_file(source: Json, place: str) -> File:
    names = {"data": source.get("file_data"), "id": source.get("file_id"), "name": source.get("filename")}
    return shaped(source | names, File, place)


def write_file(file: File) -> Json:
    return present(file_data=file.data, file_id=file.id, filename=file.name)


def read_format(source: Json, place: str) -> OutputFormat | None:
    format = shaped(source, _Format, place)
    if format.type != "json_schema":
        return OutputFormat() if format.type == "json_object" else None
    if not format.schema:
        raise invalid(place, "it has no 'schema'")
    return OutputFormat(format.name, format.description, format.schema, format.strict)


def write_format(format: OutputFormat) -> Json:
    return present(type="json_schema", **structs.asdict(format)) if format.schema else {"type": "json_object"}


def read_tool_choice(source: str | Json, api: str, read_tool: Callable[[Json, str], ClientTool]) -> ToolChoice:
    """Read a `tool_choice`. An unknown form gets a `fault`, and may still go to an upstream of the client's own API."""
    native = {api: source}
    try:
        match source if isinstance(source, str) else flattened(source, "allowed_tools"):
            case "auto" | "none" | "required" as form:
                return ToolChoice(form)
            case {"type": "allowed_tools", "tools": list(tools), **rest}:
                allowed = [read_tool(tool, "tool_choice") for tool in tools]
                return ToolChoice("allowed_tools", allowed, rest.get("mode") == "required", native)
            case dict({"type": "function" | "custom"}) as named:
                return ToolChoice("function", [read_tool(named, "tool_choice")], native=native)
    except ApiError as fault:
        return ToolChoice(native=native, fault=fault.with_traceback(None))
    message = "'tool_choice' must be none, auto, required, one named tool, or allowed_tools with a list of tools."
    return ToolChoice(native=native, fault=ApiError(400, message, param="tool_choice"))


def write_tool_choice(choice: ToolChoice, api: str) -> Any:
    if api in choice.native:
        return choice.native[api]
    if choice.fault:
        raise choice.fault
    named = []
    for tool in (each for given in choice.tools for each in given.declare(api, "tool_choice")):
        if isinstance(tool, Native):
            named.append(tool.value)
        else:
            named.append(_typed(api, "custom" if tool.custom else "function", name=tool.name))
    if choice.form == "allowed_tools":
        return _typed(api, choice.form, mode="required" if choice.required else "auto", tools=named)
    return named[0] if named else choice.form


def _typed(api: str, type: str, **fields: object) -> Json:
    return {"type": type, type: fields} if api == chat.API else {"type": type, **fields}
