"""Chat requests, and the bodies that an adapter makes of them."""

import json

import pytest

from gateway.core.errors import ApiError
from gateway.core.prompt import ToolDefinition
from tests.harness.adapters import ADAPTERS, adapter, prompt
from tests.harness.apis import MODELS
from tests.harness.sdk_types import request_faults

both = pytest.mark.parametrize("api", ADAPTERS)
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
LOOKUP = ToolDefinition("lookup", "Finds one.", SCHEMA)
PDF = "data:application/pdf;base64,JVBERg=="
MARK = {"type": "ephemeral"}


def unchecked(api, *history, profile="generic", **fields):
    return json.loads(adapter(api, profile).request(prompt(*history, **fields), "m"))


def sent(api, *history, **fields):
    """The body, checked against the SDK's request type."""
    body = unchecked(api, *history, **fields)
    assert request_faults(body, MODELS[api].request_type) == []
    return body


def refusal(api, *history, **fields):
    with pytest.raises(ApiError) as raised:
        unchecked(api, *history, **fields)
    assert raised.value.status == 400
    assert raised.value.param in raised.value.message
    return raised.value


def function(name, **fields):
    return {"type": "function", "function": {"name": name, **fields}}


def called(*ids):
    return {"role": "assistant", "tool_calls": [{"id": id, **function("f", arguments="{}")} for id in ids]}


def answered(id, content="done"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}
