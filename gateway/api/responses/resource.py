"""Writes the response object. Strict clients want every field of it, even those that are null."""

import re
from typing import Any

import msgspec
from msgspec import Raw

from gateway.core.errors import CLIENT_LEFT, ApiError
from gateway.core.messages import Json
from gateway.wire.fields import NULL, count_in

# The fields that a response repeats of its request, each with its default.
_REPEATED: Json = {
    "background": False,
    "frequency_penalty": 0,
    "instructions": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "presence_penalty": 0,
    "previous_response_id": None,
    "prompt_cache_key": None,
    "safety_identifier": None,
    "store": True,
    "temperature": 1,
    "top_logprobs": 0,
    "top_p": 1,
    "truncation": "disabled",
    "user": None,
}
_FUNCTION: Json = {"description": None, "parameters": None, "strict": None}
_UNFINISHED: Json = dict.fromkeys(("completed_at", "error", "incomplete_details"))
INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_SECRET_FIELDS = ("authorization", "headers", "domain_secrets")  # of hosted MCP servers and containers
# A secret may be in a URL's user, query or path, so only the origin is kept, and a path that many servers share.
_URL = re.compile(r"(\w+://)(?:[^/?#]*@)?([^/?#]*(?:/(?:mcp/?|sse/?)?(?=[?#]|$))?)")


def new_response(fields: dict[str, Raw], known: Json) -> Json:
    """A response with no id and no output yet. `known` has those of the request's `fields` that were parsed."""
    given = without_credentials(known.get("tools") or [])
    tools = [_FUNCTION | tool if tool["type"] == "function" else tool for tool in given]
    return {
        "object": "response",
        "status": "in_progress",
        "service_tier": "default",
        **_UNFINISHED,
        **_REPEATED,
        **{name: fields[name] for name in fields.keys() & _REPEATED.keys() if fields[name] != NULL},
        "reasoning": {"effort": None, "summary": None, **(known.get("reasoning") or {})},
        "text": {"format": {"type": "text"}, **(known.get("text") or {})},
        "tool_choice": without_credentials(known.get("tool_choice") or "auto"),
        "tools": Raw(msgspec.json.encode(tools)) if tools else [],
    }


def without_credentials(value: Any) -> Any:
    """Anything that holds tools, as it may be stored and shown again: a provider's hosted tools may have secrets."""
    if isinstance(value, list):
        return list(map(without_credentials, value))
    if not isinstance(value, dict) or value.get("type") in ("function", "custom"):
        return value
    kept = {name: without_credentials(each) for name, each in value.items() if name not in _SECRET_FIELDS}
    if url := kept.get("server_url"):
        kept["server_url"] = found[1] + found[2] if (found := _URL.match(str(url))) else ""
    return kept


def write_usage(usage: Json) -> Json:
    read, made = usage.get("prompt_tokens_details"), usage.get("completion_tokens_details")
    input_tokens, output_tokens = usage["prompt_tokens"], usage.get("completion_tokens", 0)
    return {
        "input_tokens": input_tokens,
        "input_tokens_details": {name: count_in(read, name) for name in ("cached_tokens", "cache_write_tokens")},
        "output_tokens": output_tokens,
        "output_tokens_details": {"reasoning_tokens": count_in(made, "reasoning_tokens")},
        "total_tokens": input_tokens + output_tokens,
    }


def write_stop(error: ApiError) -> Json:
    """The fields of a response that has no answer. The API allows few codes, so the gateway's own goes in `type`."""
    if error.status == CLIENT_LEFT:
        return {"status": "cancelled"}
    by_status = {400: "invalid_prompt", 429: "rate_limit_exceeded"}.get(error.status, "server_error")
    code = error.code if error.code == "context_length_exceeded" else by_status
    return {
        "status": "failed",
        "error": {"code": code, "message": error.message, "type": str(error.code or error.kind)},
    }
