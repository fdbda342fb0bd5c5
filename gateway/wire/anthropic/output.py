"""Writes a response, from an upstream of any API, as the parts of a message.

An upstream of this API leaves its own message in `ModelResponse.completion_extra`, which then takes precedence.
"""

from msgspec import Raw

from gateway.core.events import CallProgress
from gateway.core.messages import SUCCEEDED, Json, ModelResponse, ToolCall
from gateway.core.reading import is_object
from gateway.wire.anthropic import API
from gateway.wire.anthropic.blocks import UNSIGNED
from gateway.wire.fields import count_in

NO_USAGE = {"input_tokens": 0, "output_tokens": 0}
_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_NOT_ENDING = ("id", "type", "role", "model", "content", "usage")


def _own(response: ModelResponse) -> Json:
    message: Json = response.completion_extra.get(API, {})
    return message


def write_content(response: ModelResponse, *, thinking: bool) -> list[Json]:
    """All but the calls. `thinking`: whether to show the reasoning of a model that has another API."""
    if own := _own(response):
        return [block for block in own["content"] if "call" not in block]
    blocks: list[Json] = []
    if thinking and response.reasoning:
        blocks.append({"type": "thinking", "thinking": response.reasoning, "signature": UNSIGNED})
    if response.text:
        blocks.append({"type": "text", "text": response.text})
    return blocks


def write_ending(response: ModelResponse, stop_sequences: list[str]) -> Json:
    """Why the message stopped, and whatever else its upstream said of it."""
    ending: Json = {"stop_reason": _REASONS[response.finish], "stop_sequence": None}
    if response.finish == "stop" and response.stop_sequence in stop_sequences:  # a server may have some of its own
        ending = {"stop_reason": "stop_sequence", "stop_sequence": response.stop_sequence}
    if response.refusal:
        ending |= {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": response.refusal}}
    own = {name: value for name, value in _own(response).items() if name not in _NOT_ENDING}
    if response.finish == "tool_calls" or own.get("stop_reason") in (None, "tool_use"):  # the calls may be dropped
        own.pop("stop_reason", None)
    return ending | own


def write_usage(response: ModelResponse) -> Json:
    usage: Json = _own(response).get("usage", {})
    if usage or not response.usage:
        return usage
    prompt, completion = response.usage.get("prompt_tokens_details"), response.usage.get("completion_tokens_details")
    read, written = count_in(prompt, "cached_tokens"), count_in(prompt, "cache_write_tokens")
    return {
        "input_tokens": max(0, response.usage["prompt_tokens"] - read - written),
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "output_tokens": count_in(response.usage, "completion_tokens"),
        "output_tokens_details": {"thinking_tokens": count_in(completion, "reasoning_tokens")},
    }


def write_iterations(usage: Json) -> list[Json]:
    """One round's usage, as entries of `iterations`. An upstream that ran a loop of its own has listed them."""
    counts = {name: count_in(usage, name) for name in _COUNTS}
    return usage.get("iterations") or [{"type": "message", **counts, "cache_creation": usage.get("cache_creation")}]


def write_shown_call(call_id: str, call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call_id, "name": call.name, "input": _input(call), **call.extra.get(API, {})}


def write_server_call(progress: CallProgress) -> Json:
    head = {"type": "mcp_tool_use", "id": progress.id, "name": progress.call.name, "server_name": progress.service}
    return head | {"input": _input(progress.call)}


def write_server_result(progress: CallProgress) -> Json:
    content = [{"type": "text", "text": progress.result or progress.status}]
    is_error = progress.status not in (*SUCCEEDED, "queued")
    return {"type": "mcp_tool_result", "tool_use_id": progress.id, "is_error": is_error, "content": content}


def _input(call: ToolCall) -> Raw:
    """The call's arguments on one line, as a stream needs. In JSON, a line break can only be spacing."""
    return Raw(call.arguments.replace("\n", " ").replace("\r", " ") if is_object(call.arguments) else "{}")
