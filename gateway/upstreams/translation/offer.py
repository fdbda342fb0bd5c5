"""The tools that a round offers, and how freely the model may choose among them."""

from collections.abc import Callable, Collection

import msgspec
from msgspec import Struct

from gateway.protocol.prompt import Prompt
from gateway.protocol.turns import Json
from gateway.upstreams.translation.shapes import Declaration, Tool, ToolChoice, declared, invalid, shaped


class Offer(Struct):
    tools: list[bytes]  # each in the API's words
    form: str  # auto, none, required, function (one named tool) or allowed_tools
    named: dict[str, str] = {}  # for the last two: each name, and whether it is a function or a custom tool
    mode: str = "required"  # for allowed_tools


def offer_of(
    prompt: Prompt, api: str, word: Callable[[str, Declaration, str], Json], honoured: Collection[str]
) -> Offer:
    """A form of `tool_choice` that is not `honoured` is expressed by offering fewer tools."""
    tools: list[tuple[str | None, bytes]] = []
    for index, given in enumerate(prompt.client_tools):
        place = f"tools[{index}]"
        tool = shaped(given, Tool, place)
        if tool.type in ("function", "custom"):
            declaration = declared(tool, place)
            tools.append((declaration.name, msgspec.json.encode(word(tool.type, declaration, place))))
        else:  # the provider runs it, so it is in the API's words already
            tools.append((None, msgspec.json.encode(given)))
    for own in prompt.server_tools:
        if api not in own.encodings:
            declaration = Declaration(own.name, own.description, own.parameters, own.strict)
            own.encodings[api] = msgspec.json.encode(word("function", declaration, own.name))
        tools.append((own.name, own.encodings[api]))
    offer = _chosen(prompt.tool_choice or "auto")
    if offer.form in ("auto", "required", *honoured):
        offer.tools = [tool for _, tool in tools]
        return offer
    return Offer([tool for name, tool in tools if name in offer.named], offer.mode)


def _chosen(given: str | Json) -> Offer:
    if given in ("auto", "none", "required"):
        return Offer([], str(given), mode="auto")
    if isinstance(given, str):
        raise invalid("tool_choice", "it must be 'none', 'auto', 'required' or an object")
    choice = shaped(given, ToolChoice, "tool_choice")
    allowed = choice.allowed_tools
    named = {declared(tool, "tool_choice").name: tool.type for tool in (allowed.tools if allowed else [choice])}
    return Offer([], "allowed_tools", named, allowed.mode) if allowed else Offer([], "function", named)
