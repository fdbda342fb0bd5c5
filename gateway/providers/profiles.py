"""How providers differ, as data. What differs between one provider's models is learned: see `workarounds.py`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal
from urllib.parse import urlsplit

from gateway.core.messages import Json


@dataclass(frozen=True)
class Profile:
    hosts: tuple[str, ...] = ()  # patterns of host, or host:port, that choose this profile
    api: Literal["chat", "responses", "anthropic"] = "chat"
    key_header: str = "authorization"
    formats_beyond_chat: bool = True  # whether its other APIs honour a response format, rather than answer in prose
    # The forms of `tool_choice` that it honours. The others are expressed by offering fewer tools.
    tool_choices: tuple[str, ...] = ("none", "function")
    developer_role: bool = True  # else such messages become system messages
    forces_tools: bool = True  # else a call that `tool_choice` demands is asked for in a message
    refused_fields: tuple[str, ...] = ()  # of the request, which are left out
    sees_images: bool = True  # else a line of text stands in for the images in a tool's result
    strict_server_tools: bool = True  # else the gateway's own tools are not marked as strict
    any_argument_name: bool = True  # else names such as `$filter` get stand-ins
    input_examples: bool = False  # whether its Anthropic API reads that field; else all goes in the description
    encrypted_reasoning: bool = True  # whether the Responses API may be asked for it
    least_thinking: str = "disabled"  # on Anthropic's API, the type of `thinking` that comes nearest to none
    adaptive_thinking: bool = True  # on Anthropic's API; else a reasoning effort becomes a budget of tokens

    # The rest describes its chat completions.
    stream_options: bool = True
    max_tokens_field: str | None = None  # if it accepts only one of `max_tokens` and `max_completion_tokens`
    cache_marked_models: tuple[str, ...] = ()  # prefixes of the models that cache only what is marked for it
    renamed_fields: Mapping[str, str | None] = field(default_factory=dict)  # None: left out
    call_ids: str | None = None  # what the id of another upstream's call must match
    refused_in_messages: tuple[str, ...] = ()  # fields that other upstreams put on messages and calls
    many_system_messages: bool = True  # else those at the start are joined, and later ones become the user's
    no_text: str | None = None  # the content of an assistant message that only calls
    images_in_results: bool = False  # else a tool's images follow in a user message
    # What it demands back on each assistant message, and on the first call of one, even if it did not write them.
    message_placeholders: Json = field(default_factory=dict)
    call_placeholders: Json = field(default_factory=dict)

    @cached_property
    def messages_to_change(self) -> re.Pattern[bytes] | None:
        """Finds in messages' JSON a sign that one may have to change, so that most need not be parsed."""
        roles = {"developer": not self.developer_role, "assistant": self.message_placeholders}
        words = [*self.refused_in_messages, *filter(roles.get, roles)]
        return re.compile(f'"(?:{"|".join(words)})"'.encode()) if words else None

    @cached_property
    def calls_to_change(self) -> re.Pattern[bytes] | None:
        """Finds in messages' JSON a sign that a call may have to change."""
        if self.call_placeholders:
            return re.compile(b'"tool_call_id"')
        return re.compile(rf'"tool_call_id"\s*:\s*"(?!{self.call_ids}")'.encode()) if self.call_ids else None


_UP_TO_40 = '[^"]{1,40}'
_EVERY_CHOICE = ("none", "function", "allowed_tools")
_OPENAI_ONLY = dict.fromkeys(("safety_identifier", "prompt_cache_options", "prompt_cache_retention"))
_SOME_REASONING = {"reasoning_content": " "}  # some models take an empty one for a missing one
_FOREIGN_REASONING = ("reasoning_content", "reasoning_details", "extra_content")
# Apps append the SDK's reply object to their history, with all its fields.
_REPLY_FIELDS = ("annotations", "audio", "refusal", "function_call", "parsed")

PROFILES = {
    "generic": Profile(tool_choices=_EVERY_CHOICE),
    "openai": Profile(
        hosts=("api.openai.com", "*.api.openai.com"),
        tool_choices=_EVERY_CHOICE,
        max_tokens_field="max_completion_tokens",
        call_ids=_UP_TO_40,
    ),
    "azure": Profile(
        hosts=("*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com"),
        key_header="api-key",
        tool_choices=_EVERY_CHOICE,
        call_ids=_UP_TO_40,
    ),
    "anthropic": Profile(hosts=("api.anthropic.com",), api="anthropic", call_ids="[A-Za-z0-9_-]+", input_examples=True),
    "gemini": Profile(
        hosts=("generativelanguage.googleapis.com", "*aiplatform.googleapis.com"),
        renamed_fields=_OPENAI_ONLY | dict.fromkeys(("store", "metadata", "frequency_penalty", "prompt_cache_key")),
        call_placeholders={"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
    ),
    "deepseek": Profile(
        hosts=("api.deepseek.com",),
        max_tokens_field="max_tokens",
        developer_role=False,
        message_placeholders=_SOME_REASONING,
    ),
    "qwen": Profile(hosts=("*dashscope*.aliyuncs.com", "*.maas.aliyuncs.com"), developer_role=False, no_text=""),
    "kimi": Profile(
        hosts=("api.moonshot.ai", "api.moonshot.cn", "api.kimi.com"),
        developer_role=False,
        message_placeholders=_SOME_REASONING,
    ),
    "mistral": Profile(
        hosts=("*.mistral.ai",),
        stream_options=False,
        max_tokens_field="max_tokens",
        renamed_fields=_OPENAI_ONLY | {"seed": "random_seed", "user": None, "store": None},
        developer_role=False,
        call_ids="[A-Za-z0-9]{9}",
        refused_in_messages=(*_FOREIGN_REASONING, *_REPLY_FIELDS, "reasoning"),
        images_in_results=True,
    ),
    "groq": Profile(
        hosts=("api.groq.com",), renamed_fields=_OPENAI_ONLY, refused_in_messages=(*_FOREIGN_REASONING, *_REPLY_FIELDS)
    ),
    "openrouter": Profile(
        hosts=("openrouter.ai", "*.openrouter.ai"), cache_marked_models=("anthropic/", "~anthropic/")
    ),
    "vllm": Profile(tool_choices=("function",)),  # under "none" the model still sees the tools, and may write a call
    "ollama": Profile(
        hosts=("*:11434", "ollama.com"),
        tool_choices=(),
        max_tokens_field="max_tokens",
        developer_role=False,
        no_text="",
    ),
    "llama.cpp": Profile(tool_choices=(), formats_beyond_chat=False),
}


def profile_for(base_url: str) -> Profile:
    address = urlsplit(base_url)
    names = (address.hostname or "", address.netloc.rpartition("@")[2])
    for profile in PROFILES.values():
        if any(fnmatchcase(name, pattern) for name in names for pattern in profile.hosts):
            return profile
    return PROFILES["generic"]
