"""Encodes a prompt as a chat completions request."""

import msgspec

from gateway.core.events import Envelope
from gateway.core.messages import Json, ModelResponse
from gateway.core.prompt import Prompt
from gateway.core.reading import read_json
from gateway.providers.adapter import Adapter, StreamReader
from gateway.providers.chat.history import HistoryWriter, with_cache_marks, with_one_system_message
from gateway.providers.chat.reply import read_completion
from gateway.providers.chat.stream import ChatReader
from gateway.providers.tools import encode_tools, with_choice_among
from gateway.wire.chat import API
from gateway.wire.chat.options import write_options
from gateway.wire.chat.tools import write_tool
from gateway.wire.fields import NULL
from gateway.wire.openai import write_tool_choice


class ChatAdapter(Adapter):
    path = "/chat/completions"

    def request(self, prompt: Prompt, model: str) -> bytes:
        profile = self.profile
        fields: Json = {"model": model, **write_options(prompt.options)}
        for name, renamed in profile.renamed_fields.items():
            if (value := fields.pop(name, NULL)) != NULL and renamed:
                fields[renamed] = value
        if profile.max_tokens_field:
            for limit in (fields.pop("max_tokens", NULL), fields.pop("max_completion_tokens", NULL)):
                if limit != NULL:
                    fields[profile.max_tokens_field] = limit
        fields.pop("stream_options", None)
        if prompt.stream:
            fields["stream"] = True
            if profile.stream_options:
                fields["stream_options"] = client_stream_options(prompt) | {"include_usage": True}

        prompt = with_choice_among(prompt, profile.tool_choices)
        messages = HistoryWriter(prompt, self.upstream, profile).write()
        if not profile.many_system_messages:
            messages = with_one_system_message(messages)
        if tools := encode_tools(prompt, API, write_tool):
            fields["tools"] = tools
            if choice := prompt.tool_choice:
                fields["tool_choice"] = write_tool_choice(choice, API)
            if model.startswith(profile.cache_marked_models) and b'"cache_control"' not in msgspec.json.encode(fields):
                messages = with_cache_marks(messages)
        else:
            fields.pop("parallel_tool_calls", None)
        fields["messages"] = messages
        return msgspec.json.encode(fields)

    def reader(self, prompt: Prompt, envelope: Envelope) -> StreamReader:
        return ChatReader(envelope)

    def parse(self, body: bytes, prompt: Prompt, envelope: Envelope) -> ModelResponse:
        return read_completion(body, envelope)


def client_stream_options(prompt: Prompt) -> Json:
    return read_json(write_options(prompt.options).get("stream_options", NULL), Json | None, "stream_options") or {}
