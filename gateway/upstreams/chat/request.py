"""Words a prompt as a chat completions request."""

import msgspec
from msgspec import Raw

from gateway.protocol.prompt import Messages, Prompt
from gateway.protocol.reading import read_json
from gateway.protocol.turns import Json
from gateway.upstreams.chat.messages import messages_for
from gateway.upstreams.profiles import Profile


def request_body(prompt: Prompt, model: str, upstream: str, profile: Profile) -> bytes:
    fields: Json = {"model": model, **prompt.fields}
    for name, renamed in profile.renamed_fields.items():
        if name in fields:
            value = fields.pop(name)
            if renamed:
                fields[renamed] = value
    fields.pop("stream_options", None)
    if prompt.stream:
        fields["stream"] = True
        if profile.stream_options:
            fields["stream_options"] = client_stream_options(prompt) | {"include_usage": True}

    tools, choice = _offer(prompt, profile)
    if tools:
        fields["tools"] = Raw(b"[%b]" % b",".join(tools))
        if choice is not None:
            fields["tool_choice"] = choice
    else:
        fields.pop("parallel_tool_calls", None)

    # One join, so that a long conversation is copied once.
    pieces: list[Messages] = [msgspec.json.encode(fields)[:-1], b',"messages":[']
    for position, messages in enumerate(messages_for(prompt, upstream, profile)):
        pieces += (b",", messages) if position else (messages,)
    pieces.append(b"]}")
    return b"".join(pieces)


def client_stream_options(prompt: Prompt) -> Json:
    options = prompt.fields.get("stream_options")
    return {} if options is None else read_json(options, Json | None, "stream_options") or {}


def _offer(prompt: Prompt, profile: Profile) -> tuple[list[bytes], str | Json | None]:
    choice = prompt.tool_choice
    form = choice.get("type") if isinstance(choice, dict) else choice
    only: set[str | None] | None = None
    if form not in profile.tool_choices:
        match choice:
            case "none":
                return [], None
            case {"type": "function"}:
                only, choice = {_name(choice)}, "required"
            case {"type": "allowed_tools", "allowed_tools": {"tools": list(allowed), "mode": str(mode)}}:
                only, choice = {_name(tool) for tool in allowed}, mode
    tools = [msgspec.json.encode(tool) for tool in prompt.client_tools if only is None or _name(tool) in only]
    return tools + [tool.chat for tool in prompt.server_tools if only is None or tool.name in only], choice


def _name(tool: object) -> str | None:
    match tool:
        case {"function": {"name": str(name)}} | {"custom": {"name": str(name)}}:
            return name
    return None
