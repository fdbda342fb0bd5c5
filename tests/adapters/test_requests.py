"""What the Responses and Anthropic adapters send for a chat request."""

import json

from gateway.core.messages import ModelResponse, Round, ToolCall, ToolResult
from gateway.core.prompt import ToolDefinition
from tests.adapters.helpers import (
    LOOKUP,
    PDF,
    SCHEMA,
    answered,
    both,
    called,
    function,
    image,
    refusal,
    sent,
    unchecked,
    user,
)
from tests.harness.adapters import HI
from tests.harness.apis import MODELS
from tests.harness.sdk_types import request_faults


def test_the_type_check_finds_unknown_missing_and_wrong_values_at_depth():
    body = sent("anthropic")
    block = body["messages"][0]["content"][0]
    for broken in (block | {"colour": 1}, {"type": "text"}, block | {"text": 1}):
        body["messages"][0]["content"] = [broken]
        assert request_faults(body, MODELS["anthropic"].request_type)


def test_chat_fields_become_those_of_responses():
    body = sent(
        "responses",
        max_tokens=50,
        max_completion_tokens=99,
        temperature=0.5,
        top_p=1,
        reasoning_effort="high",
        reasoning={"summary": "auto"},
        verbosity="low",
        response_format={"type": "json_object"},
        include=["web_search_call.action.sources"],
        web_search_options={"user_location": {"type": "approximate", "approximate": {"city": "Oslo"}}},
        user="ann",
        store=True,
        seed=1,
        stream_options={"include_usage": True},
    )
    assert body == {
        "model": "m",
        "stream": False,
        "store": False,
        "input": [{"type": "message", **HI}],
        "max_output_tokens": 99,
        "temperature": 0.5,
        "reasoning": {"effort": "high", "summary": "auto"},
        "text": {"format": {"type": "json_object"}, "verbosity": "low"},
        "include": ["web_search_call.action.sources", "reasoning.encrypted_content"],
        "tools": [{"type": "web_search", "user_location": {"type": "approximate", "city": "Oslo"}}],
        "user": "ann",
    }


@both
def test_sampling_and_unknown_fields_are_left_to_the_server(api):
    fields = {"temperature": 0, "top_p": 0.9, "top_k": 5, "brand_new": {"a": [1]}}
    assert unchecked(api, **fields).items() >= fields.items()


@both
def test_values_that_ask_for_nothing_are_left_out(api):
    nothing = {"n": 1, "logprobs": False, "logit_bias": {}, "frequency_penalty": 0.0, "modalities": ["text"]}
    nothing |= {"stop": [], "audio": None, "temperature": None, "response_format": {"type": "text"}}
    assert sent(api, **nothing) == sent(api)


@both
def test_ids_become_unique_and_acceptable_and_stay_the_same_as_the_history_grows(api):
    history = [HI, called("functions.f:0", "x" * 80), answered("x" * 80, "long"), answered("functions.f:0", "odd")]
    history += [called("same"), answered("same", "first"), called("same"), answered("same", "second")]

    def ids(*history):
        body = sent(api, *history)
        blocks = body.get("input") or [block for message in body["messages"] for block in message["content"]]
        return [id for block in blocks if (id := block.get("call_id") or block.get("id") or block.get("tool_use_id"))]

    odd, long, *rest = ids(*history)
    assert rest[:4] == [long, odd, "same", "same"]
    assert rest[4] == rest[5] not in (odd, long, "same")
    assert odd.isalnum() and len(long) <= 64
    assert ids(*history[:4]) == [odd, long, long, odd]


@both
def test_an_upstream_gets_its_own_ids_back_and_broken_arguments_as_an_empty_object(api):
    round = Round(
        ModelResponse("up", calls=[ToolCall("functions.f:0", "f", '{"a":')]), [ToolResult("invalid", "Bad JSON.")]
    )
    text = json.dumps(sent(api, HI, round))
    assert text.count("functions.f:0") == 2
    assert '"arguments": "{}"' in text or '"input": {}' in text


@both
def test_a_call_with_no_name_is_replayed_with_one(api):
    round = Round(ModelResponse("other", calls=[ToolCall("a", "", "{}")]), [ToolResult("invalid", "No such tool.")])
    assert '"name": "unnamed"' in json.dumps(sent(api, HI, round))


@both
def test_v1_function_calls_names_and_refusals_are_translated(api, scripted):
    body = sent(
        api,
        HI | {"name": "ann"},
        {"role": "assistant", "content": None, "function_call": {"name": "f", "arguments": '{"a": 1}'}},
        {"role": "function", "name": "f", "content": "done"},
        {"role": "assistant", "content": None, "refusal": "No."},
        HI,
    )
    assert list(scripted[api].transcript(body)) == [
        ("user", "ann:"),
        ("user", "Hi"),
        ("call", "f", {"a": 1}),
        ("result", "done"),
        ("assistant", "No."),
        ("user", "Hi"),
    ]


def test_a_file_is_sent_in_each_apis_form_and_an_unsupported_image_is_refused():
    message = user({"type": "file", "file": {"file_data": PDF, "filename": "a.pdf"}})
    assert sent("responses", message)["input"][0]["content"] == [
        {"type": "input_file", "file_data": PDF, "filename": "a.pdf"}
    ]
    source = {"type": "base64", "media_type": "application/pdf", "data": "JVBERg=="}
    assert sent("anthropic", message)["messages"][0]["content"] == [
        {"type": "document", "source": source, "title": "a.pdf"}
    ]
    assert "image/bmp" in refusal("anthropic", user(image("data:image/bmp;base64,AA=="))).message


def test_a_custom_tool_goes_to_responses_and_is_refused_for_anthropic():
    grammar = {"syntax": "regex", "definition": "a+"}
    tool = {"type": "custom", "custom": {"name": "sql", "format": {"type": "grammar", "grammar": grammar}}}
    made = {"role": "assistant", "tool_calls": [{"id": "a", "type": "custom", "custom": {"name": "sql", "input": "x"}}]}
    body = sent("responses", HI, made, answered("a"), tools=[tool], tool_choice=tool)
    assert body["tools"] == [{"type": "custom", "name": "sql", "format": {"type": "grammar", **grammar}}]
    assert body["tool_choice"] == {"type": "custom", "name": "sql"}
    assert [item["type"] for item in body["input"][1:]] == ["custom_tool_call", "custom_tool_call_output"]
    assert refusal("anthropic", tools=[tool]).param == "tools[0]"


@both
def test_a_server_that_ignores_tool_choice_is_offered_fewer_tools(api):
    offer = {"profile": "llama.cpp", "tools": [function("f")], "server_tools": [LOOKUP]}
    assert not {"tools", "tool_choice"} & sent(api, tool_choice="none", **offer).keys()
    body = sent(api, tool_choice=function("lookup"), **offer)
    assert [tool["name"] for tool in body["tools"]] == ["lookup"]
    assert body["tool_choice"] in ("required", {"type": "any"})


@both
def test_a_server_tool_is_encoded_once_and_marking_it_leaves_no_trace(api):
    tool = ToolDefinition("lookup", "Finds one.", SCHEMA)
    first = sent(api, server_tools=[tool])
    encoding = tool.encodings[api]
    assert sent(api, server_tools=[tool]) == first
    assert tool.encodings[api] is encoding and b"cache_control" not in encoding


def test_fields_that_change_the_price_reach_the_provider():
    assert sent("responses", service_tier="priority")["service_tier"] == "priority"
    fields = {"speed": "fast", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    assert fields.items() <= sent("anthropic", **fields).items()
