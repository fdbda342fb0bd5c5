"""Checks a Responses request's input items, and tells their kinds apart."""

from typing import Any, Literal

from msgspec import Struct

from gateway.core.messages import Json
from gateway.wire.fields import invalid, shaped
from gateway.wire.responses.native_calls import is_native_call

CALLS = ("function_call", "custom_tool_call")
RESULTS = ("function_call_output", "custom_tool_call_output")


class _Item(Struct, gc=False):
    type: str | None = None
    id: str | None = None
    call_id: str | None = None
    approval_request_id: str | None = None


class _Part(Struct, gc=False):
    type: str
    text: str | None = None
    refusal: str | None = None
    encrypted_content: str | None = None


class _Message(Struct, gc=False):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part]


class _AgentMessage(Struct, gc=False):
    content: list[_Part]


class _Call(Struct, gc=False):
    call_id: str
    name: str
    namespace: str | None = None
    arguments: str = ""
    input: str = ""


class _Result(Struct, gc=False):
    call_id: str
    output: str | list[_Part]


class _Reference(Struct, gc=False):
    id: str


class _Tools(Struct, gc=False):
    tools: list[Json]


TOOL_LISTS = ("additional_tools", "tool_search_output")
_PARTS = ("input_text", "input_image", "input_file", "text", "image_url")
_SHAPES: dict[str, Any] = {"message": _Message, "agent_message": _AgentMessage, "item_reference": _Reference}
_SHAPES |= dict.fromkeys(CALLS, _Call) | dict.fromkeys(RESULTS, _Result) | dict.fromkeys(TOOL_LISTS, _Tools)


def read_items(input: str | list[Json] | None) -> list[Json]:
    """The items, each with its `type`. Those of a type that the gateway does not act on are not checked."""
    if isinstance(input, str):
        return [{"type": "message", "role": "user", "content": input}]
    for index, item in enumerate(input or ()):
        place = f"input[{index}]"
        kind = shaped(item, _Item, place).type or ("item_reference" if item.keys() <= {"id", "type"} else "message")
        item["type"] = kind
        if kind in _SHAPES:
            shaped(item, _SHAPES[kind], place)
        elif kind in _PARTS:  # which would be lost, like any item that only this API has
            raise invalid(place, f"a part of type '{kind}' belongs in the 'content' of a message")
    return input or []


def is_call(item: Json) -> bool:
    """Whether the item is a call that the client runs."""
    return item["type"] in CALLS or is_native_call(item)


def is_output(item: Json) -> bool:
    """Whether a model or the gateway made the item, as part of an answer."""
    kind: str = item["type"]
    return item["role"] == "assistant" if kind == "message" else kind == "reasoning" or kind.endswith("_call")


def text_of(content: str | list[Json], separator: str = "") -> str:
    if isinstance(content, str):
        return content
    return separator.join(filter(None, [part.get("text") or part.get("refusal") for part in content]))


def answer_text(items: list[Json]) -> str:
    """The text of an answer's messages, without the reasoning that pydantic-ai sends back as messages before them."""
    texts = list(filter(None, [text_of(item["content"]) for item in items if item["type"] == "message"]))
    said = [text for text in texts[:-1] if not (text.startswith("<think>\n") and text.endswith("\n</think>"))]
    return "\n\n".join(said + texts[-1:])


def require_results(items: list[Json]) -> None:
    """Each call to the client must have its result, and each result its call."""
    unanswered: set[str] = set()
    for item in items:
        if is_call(item):
            unanswered.add(item["call_id"])
        elif item.get("call_id") in unanswered:
            unanswered.remove(item["call_id"])
        elif item["type"] in RESULTS:
            raise invalid("input", f"no call before the output for {item['call_id'][:120]!r} has that 'call_id'")
    if unanswered:
        raise invalid("input", f"the call {min(unanswered)[:120]!r} has no output")
