"""A request that cannot be translated gets a 400 that names the cause."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.errors import ApiError
from gateway.core.prompt import ToolDefinition
from tests.adapters.helpers import (
    MARK,
    PDF,
    SCHEMA,
    answered,
    both,
    called,
    function,
    image,
    refusal,
    unchecked,
    user,
)
from tests.harness.adapters import ADAPTERS, HI


@pytest.mark.parametrize(
    ("api", "name", "value"),
    [
        *(
            (api, name, value)
            for api in ADAPTERS
            for name, value in [
                ("n", 2),
                ("logprobs", True),
                ("logit_bias", {"7": 100}),
                ("presence_penalty", 1),
                ("modalities", ["text", "audio"]),
                ("max_tokens", "many"),
                ("response_format", {"type": "json_schema"}),
                ("tool_choice", "sometimes"),
                ("tool_choice", {"type": "function"}),
            ]
        ),
        ("responses", "stop", ["END"]),
        ("responses", "previous_response_id", "resp_1"),
        ("responses", "background", True),
        ("anthropic", "response_format", {"type": "json_object"}),
        ("anthropic", "web_search_options", {}),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(api, name, value):
    assert refusal(api, **{name: value}).param == name


@both
@pytest.mark.parametrize(
    "message",
    [
        {"role": "robot", "content": "x"},
        {"role": "user"},
        {"role": "user", "content": 5},
        user({"type": "text"}),
        user({"type": "input_audio", "input_audio": {"data": "", "format": "wav"}}),
        {"role": "system", "content": [image("https://example.com/a.png")]},
        {"role": "assistant", "tool_calls": [{"id": "a"}]},
        answered("nobody"),
    ],
)
def test_a_malformed_message_is_named(api, message):
    assert refusal(api, HI, message, HI).param == "messages[1]"


@both
def test_a_call_with_no_result_is_named(api):
    assert "'b'" in refusal(api, HI, called("a", "b"), answered("a"), HI).message
    assert "'a'" in refusal(api, HI, called("a")).message


WORDS = ["role", "content", "type", "text", "image_url", "url", "file", "file_data", "tool_calls", "id", "function"]
WORDS += ["name", "arguments", "user", "assistant", "tool", "tool_call_id", "custom", "format", "grammar", "data:"]
WORDS += ["json_schema", "schema", "parameters", "properties", "enum", "strict", "allowed_tools", "user_location"]
junk = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3),
    max_leaves=6,
)
VALID = {
    "history": [
        {"role": "system", "content": [{"type": "text", "text": "Be brief.", "cache_control": MARK}]},
        user(image("data:image/png;base64,AA=="), {"type": "file", "file": {"file_data": PDF}}),
        called("a"),
        answered("a"),
    ],
    "tools": [function("f", parameters=SCHEMA | {"minItems": 1, "format": "x", "oneOf": [{}]}, strict=True)],
    "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [function("f")]}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}},
    "thinking": {"type": "enabled", "budget_tokens": 2000},
    "metadata": {"user_id": "u"},
    "reasoning_effort": "low",
    "service_tier": "auto",
}


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@both
@given(junk)
def test_junk_in_any_place_is_translated_or_refused(api, value):
    request = json.loads(json.dumps(VALID))
    for holder, key in list(slots(request)):
        if holder is request and key in ("history", "tools", "tool_choice"):
            continue  # the server has checked that these are lists and a choice
        good, holder[key] = holder[key], value
        try:
            assert unchecked(api, *request["history"], **{name: request[name] for name in request.keys() - {"history"}})
        except ApiError as error:
            assert error.status == 400
        holder[key] = good


def test_a_schema_nested_past_the_stack_is_refused():
    schema = {}
    for _ in range(2000):
        schema = {"items": schema}
    with pytest.raises(ApiError, match="nested too deeply"):
        unchecked("anthropic", server_tools=[ToolDefinition("f", "", schema, strict=True)])


@both
def test_a_response_format_that_the_server_would_ignore_is_refused(api):
    assert "api: chat" in refusal(api, profile="llama.cpp", response_format=VALID["response_format"]).message
