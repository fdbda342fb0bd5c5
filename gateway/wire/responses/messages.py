"""Turns input items into messages. The items of one answer become one message, as they are in other APIs."""

from collections.abc import Container, Iterator

import msgspec

from gateway.core.content import NATIVE_ROLE, Message, Native, Part, Text
from gateway.core.messages import Json, ToolCall, is_relayed
from gateway.wire.fields import present, unsupported
from gateway.wire.responses import API
from gateway.wire.responses.ids import read_item_id
from gateway.wire.responses.input import RESULTS, TOOL_LISTS, answer_text, is_call, is_output, text_of
from gateway.wire.responses.items import read_content
from gateway.wire.responses.native_calls import NATIVE_RESULTS, is_native_call, read_native_call
from gateway.wire.responses.tools import flat_name, wrap_input


class Instructions(Message):
    def parts(self, api: str, place: str) -> list[Part]:
        """The text, or no parts for the Responses API, which has a field for instructions."""
        return [] if api == API else super().parts(api, place)


class _Input(Message):
    content: str | list[Json] = ""

    def parts(self, api: str, place: str) -> list[Part]:
        return read_content(self.content, api)


class _NativeResult(Message):
    item: Json = msgspec.field(default_factory=dict)

    def parts(self, api: str, place: str) -> list[Part]:
        return [Native(self.item) if api == API else Text(msgspec.json.encode(self.item).decode())]


class _Compaction(Message):
    def parts(self, api: str, place: str) -> list[Part]:
        if api != API:
            raise unsupported("input", api, "an item of type 'compaction'", "Send the items that it replaced")
        return []


class AnswerMessage(Message):
    token: str = ""  # of the response that its items came from, if their ids tell


def read_messages(items: list[Json], stored: Container[str]) -> Iterator[Message]:
    """Output items in a row form one answer, except that a response in `stored` ends where its items do."""
    answer: list[Json] = []
    token, native_calls = "", set()
    for item in items:
        own_token = "" if (id := read_item_id(item)).is_input else id.token
        if answer and (not is_output(item) or (token in stored and own_token not in ("", token))):
            yield _answer(answer, token)
            answer, token = [], ""
        if is_output(item):
            answer.append(item)
            token = token or own_token
            if is_native_call(item):
                native_calls.add(item["call_id"])
        elif item["type"] in NATIVE_RESULTS and item.get("call_id") in native_calls:
            yield _NativeResult("tool", call_id=item["call_id"], item=_as_it_was(item))
        else:
            yield _input(item)
    if answer:
        yield _answer(answer, token)


def _input(item: Json) -> Message:
    kind = item["type"]
    if kind != "message" and kind not in RESULTS:
        shape = _Compaction if kind == "compaction" else Message
        text = "".join(map(_agents_words, item["content"])) if kind == "agent_message" else ""
        return shape(NATIVE_ROLE, text, automatic=kind in TOOL_LISTS, provider_state={API: [_as_it_was(item)]})
    role, content = ("tool", item["output"]) if kind in RESULTS else (item["role"], item["content"])
    attachments: list[object] = [] if isinstance(content, str) else [part for part in content if "text" not in part]
    call_id = item["call_id"] if kind in RESULTS else None
    return _Input(role, text_of(content, "\n\n"), attachments, call_id=call_id, content=content)


def _agents_words(part: Json) -> str:
    """Codex calls what its agents tell each other encrypted, but it is so only if an OpenAI model wrote it."""
    words: str = part.get("text") or part.get("encrypted_content") or ""
    return "[This is encrypted for another model.]" if words.startswith("gAAAAA") else words


def _answer(items: list[Json], token: str) -> Message:
    server_calls = [ToolCall(read_item_id(item).origin, "", "") for item in items if _is_server_call(item)]
    items = [item for item in items if not _is_server_call(item)]
    # An upstream takes reasoning back only whole and with the item that followed it, and that item's id only with it.
    reasoning = [item.get("encrypted_content") or item.get("content") for item in items if item["type"] == "reasoning"]
    keeps_reasoning = bool(reasoning) and all(reasoning) and not server_calls
    blocks: list[Json] = []
    calls: list[ToolCall] = []
    for item in items:
        block = _as_it_was(item) if keeps_reasoning else _without_id(_as_it_was(item))
        if is_call(item):
            blocks.append({"call": len(calls), "item": block})
            calls.append(_call(item))
        elif keeps_reasoning or item["type"] != "reasoning":
            blocks.append(block)
    while blocks and blocks[-1].get("type") == "reasoning":
        blocks.pop()
    text, calls = answer_text(items), calls + server_calls
    return AnswerMessage(
        "assistant" if text or calls else NATIVE_ROLE, text, [], calls, provider_state={API: blocks}, token=token
    )


def _is_server_call(item: Json) -> bool:
    return item["type"] == "mcp_call" and is_relayed(read_item_id(item).origin)


def _call(item: Json) -> ToolCall:
    if is_native_call(item):
        return read_native_call(item)
    is_custom = item["type"] == "custom_tool_call"
    arguments = wrap_input(item.get("input", "")) if is_custom else item.get("arguments", "")
    return ToolCall(item["call_id"], flat_name(item["name"], item.get("namespace")), arguments)


def _as_it_was(item: Json) -> Json:
    """The item as its upstream gave it, without what the gateway and the SDKs' parsers have added."""
    original = present(**item | {"id": read_item_id(item).origin or None, "parsed_arguments": None})
    if asked := item.get("approval_request_id"):
        original["approval_request_id"] = read_item_id({"id": asked}).origin
    if item["type"] in ("custom_tool_call", "reasoning"):
        original.pop("status", None)
    if item["type"] == "message" and "id" in original and isinstance(item["content"], list):
        original["content"] = [present(**part | {"parsed": None}) for part in item["content"]]
    return original if "id" in original else _without_id(original)


def _without_id(item: Json) -> Json:
    if item["type"] == "message":
        return present(type="message", role="assistant", content=text_of(item["content"]), phase=item.get("phase"))
    return present(**item | {"id": None}) if is_call(item) else item
