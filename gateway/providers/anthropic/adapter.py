"""Encodes a prompt for Anthropic's Messages API."""

import hashlib
import re

import msgspec
from msgspec import Raw

from gateway.core.content import Message, UnparsedMessages
from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.core.options import ModelSettings, ToolChoice
from gateway.core.prompt import Prompt
from gateway.providers.anthropic.messages import encode_messages
from gateway.providers.anthropic.reply import AnthropicReader
from gateway.providers.profiles import Profile
from gateway.providers.tools import encode_tools
from gateway.providers.translation.adapter import TranslatingAdapter
from gateway.providers.translation.transcript import Entry
from gateway.wire.anthropic import API
from gateway.wire.anthropic.blocks import THINKING
from gateway.wire.anthropic.options import THINKING_BUDGETS, MessagesOptions
from gateway.wire.anthropic.schema import narrowed
from gateway.wire.anthropic.tools import write_tool
from gateway.wire.fields import Fields, present, unsupported

_MAX_TOKENS = 32_000  # the API demands a limit; thinking counts toward it
_ROOM_AFTER_THINKING = 8_000
_MAX_CACHE_MARKS = 4
_CACHED = {"cache_control": {"type": "ephemeral"}}
_CHOICES = {"auto": "auto", "none": "none", "required": "any", "function": "tool"}
_TIERS = {"default": "standard_only", "flex": "standard_only", "scale": "auto", "priority": "auto", "fast": "auto"}
_NOT_COUNTED = ("max_tokens", "metadata", "service_tier", "stop_sequences", "stream", "temperature", "top_k", "top_p")


class AnthropicAdapter(TranslatingAdapter):
    path = "/messages"
    count_path = "/messages/count_tokens"
    reader_type = AnthropicReader
    tool_choices = ("none", "function")
    stale_reasoning = re.compile(r"thinking`? block")
    has_embeddings = False

    def headers(self, api_key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": api_key} if api_key else {})

    def body(self, settings: ModelSettings, entries: list[Entry], prompt: Prompt, choice: ToolChoice) -> Json:
        fields = Fields(settings.rest, API)
        fields.drop("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention")
        for name in ("system", "moderation"):
            fields.refuse(name)
        if settings.web_search is not None:
            raise unsupported("web_search_options", API)
        system, messages = encode_messages(entries)
        offered = encode_tools(prompt, API, write_tool, custom=False)
        chosen = present(type=_CHOICES[choice.form], name=choice.tools[0].name if choice.tools else None)
        if settings.parallel_tool_calls is False and choice.form != "none":
            chosen["disable_parallel_tool_use"] = True
        # A client of this API sets its own marks, but cannot plan for the gateway's rounds.
        has_loop = prompt.server_tools if isinstance(prompt.options, MessagesOptions) else offered
        if has_loop and "cache_control" not in fields.rest:
            _mark_for_cache(offered, system, messages)
        body = present(
            **_output(settings, fields, self.profile, messages),
            system=system or None,
            messages=messages,
            tools=offered or None,
            tool_choice=chosen if offered and chosen != {"type": "auto"} else None,
            stop_sequences=settings.stop,
            service_tier=_TIERS.get(settings.service_tier or "", settings.service_tier),
            metadata=_metadata(settings, fields),
        )
        return fields.rest | body

    def count_request(self, request: bytes) -> bytes:
        fields = msgspec.json.decode(request, type=dict[str, Raw])
        return msgspec.json.encode({name: value for name, value in fields.items() if name not in _NOT_COUNTED})

    def drop_stale_reasoning(self, refusal: ApiError, prompt: Prompt) -> bool:
        """Drop thinking from the client's messages too: it was signed with rounds that memory may have lost."""
        dropped = super().drop_stale_reasoning(refusal, prompt)
        for part in prompt.history if self.stale_reasoning.search(refusal.message) else ():
            for message in part.parse() if isinstance(part, UnparsedMessages) else [part]:
                if isinstance(message, Message) and (blocks := message.provider_state.get(API)):
                    message.provider_state[API] = [block for block in blocks if block.get("type") not in THINKING]
                    dropped |= len(message.provider_state[API]) < len(blocks)
        return dropped


def _output(settings: ModelSettings, fields: Fields, profile: Profile, messages: list[Json]) -> Json:
    """The request's `thinking` and `max_tokens`. Effort and format are merged into `output_config`."""
    format = settings.output_format
    thinking, effort = fields.take("thinking", Json), settings.reasoning_effort
    if effort and not profile.adaptive_thinking:
        thinking, effort = thinking or _on_budget(effort, settings.max_tokens), None
    elif effort and not thinking:
        thinking = {"type": "disabled" if effort == "none" else "adaptive"}
    if thinking and thinking.get("type") == "disabled" and profile.least_thinking != "disabled":
        thinking, effort = {"type": profile.least_thinking}, "low" if effort in (None, "none") else effort
    if format and not format.schema:
        raise unsupported("response_format", API, "a 'response_format' with no schema", "Use the type 'json_schema'")
    fields.merge(
        "output_config",
        effort={"none": None, "minimal": "low"}.get(effort or "", effort),
        format=format and {"type": "json_schema", "schema": narrowed(format.schema)},
    )
    budget = thinking and thinking.get("budget_tokens")
    if (limit := settings.max_tokens) is None:
        limit = max(_MAX_TOKENS, budget + _ROOM_AFTER_THINKING) if isinstance(budget, int) else _MAX_TOKENS
    if budget and _began_without_thinking(messages):
        thinking = None
    return {"thinking": thinking, "max_tokens": limit}


def _on_budget(effort: str, max_tokens: int | None) -> Json | None:
    """The `thinking` that stands for an effort. It leaves half of `max_tokens` for the answer."""
    budget = min(THINKING_BUDGETS.get(effort, THINKING_BUDGETS["high"]), (max_tokens or _MAX_TOKENS) // 2)
    return {"type": "enabled", "budget_tokens": budget} if budget >= THINKING_BUDGETS["low"] else None


def _began_without_thinking(messages: list[Json]) -> bool:
    """Whether the current tool loop opened with no thinking. Thinking on a budget cannot start in such a loop."""
    messages = [message for message in messages if message["role"] != "system"]
    at = len(messages) - 1
    while at > 0 and messages[at]["content"][0].get("type") == "tool_result":
        at -= 2
    return at < len(messages) - 1 and messages[at + 1]["content"][0].get("type") not in THINKING


def _metadata(settings: ModelSettings, fields: Fields) -> Json | None:
    """The request's `metadata`. The API asks for an opaque user id, so it is hashed, and refuses any other key."""
    own = (fields.take("metadata", Json) or {}).get("user_id")
    named = settings.safety_identifier or settings.user
    user = own or (named and hashlib.sha256(named.encode()).hexdigest())
    return {"user_id": user} if user else None


def _mark_for_cache(tools: list[Raw], system: list[Json], messages: list[Json]) -> None:
    """Mark what the next round, or the next request, will repeat. Writing costs extra, so only tool use is marked."""
    blocks = [*system, *(block for message in messages for block in message["content"])]
    results = [block.get("content") for block in blocks if block.get("type") == "tool_result"]
    blocks += [block for content in results if isinstance(content, list) for block in content]
    marks = sum("cache_control" in block for block in blocks) + msgspec.json.encode(tools).count(b'"cache_control":')
    asked = [message["content"] for message in messages if message["role"] == "user"]
    if marks:  # the client has a plan of its own, and a mark before one that lives longer is refused
        ends = [messages[-1]["content"]] if marks < _MAX_CACHE_MARKS else []
    else:
        tools[-1] = Raw(bytes(tools[-1])[:-1] + b"," + msgspec.json.encode(_CACHED)[1:])
        # The message before the last, since the API looks back only 20 blocks for what the last round wrote.
        ends = [system, *asked[-2:]]
    for content in ends:
        if content and content[-1].get("type") not in THINKING:
            content[-1] = _CACHED | content[-1]
