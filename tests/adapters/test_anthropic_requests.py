"""What only Anthropic is sent: its fields, cache marks, thinking and narrowed schemas."""

import json

from tests.adapters.helpers import (
    LOOKUP,
    MARK,
    answered,
    called,
    function,
    sent,
    user,
)
from tests.harness.adapters import HI


def test_chat_fields_become_those_of_anthropic():
    body = sent(
        "anthropic",
        stop="END",
        reasoning_effort="minimal",
        service_tier="default",
        user="ann@example.com",
        metadata={"trace": "1"},
        prompt_cache_key="k",
        parallel_tool_calls=False,
        inference_geo="us",
    )
    assert "ann" not in body.pop("metadata")["user_id"]
    assert body == {
        "model": "m",
        "stream": False,
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
        "max_tokens": 32_000,
        "stop_sequences": ["END"],
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "low"},
        "service_tier": "standard_only",
        "inference_geo": "us",
    }


def test_anthropic_never_gets_blank_text():
    blank = [{"role": role, "content": " \n"} for role in ("system", "assistant")]
    body = sent("anthropic", blank[0], HI, blank[1], HI, called("a"), answered("a", ""), blank[1], user())
    assert "system" not in body
    assert [[block["type"] for block in message["content"]] for message in body["messages"]] == [
        ["text", "text"],
        ["tool_use"],
        ["tool_result", "text"],
    ]
    assert "content" not in body["messages"][2]["content"][0]


def test_anthropic_is_asked_for_one_call_at_a_time():
    body = sent("anthropic", server_tools=[LOOKUP], parallel_tool_calls=False)
    assert body["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}


def marked(body):
    blocks = [
        *body["tools"],
        *body.get("system", ()),
        *(block for each in body["messages"] for block in each["content"]),
    ]
    return [
        block.get("name") or block.get("text") or block["tool_use_id"] for block in blocks if "cache_control" in block
    ]


def test_anthropic_caches_the_tools_the_system_prompt_and_the_last_two_rounds():
    history = [{"role": "system", "content": "Rules"}, HI, called("a"), answered("a"), called("b"), answered("b")]
    assert marked(sent("anthropic", *history, server_tools=[LOOKUP])) == ["lookup", "Rules", "a", "b"]
    assert "cache_control" not in json.dumps(sent("anthropic", *history[:2]))


def test_a_clients_own_cache_marks_come_first():
    hour = {"type": "text", "text": "Long", "cache_control": MARK | {"ttl": "1h"}}
    assert marked(sent("anthropic", user(hour), HI, server_tools=[LOOKUP])) == ["Long", "Hi"]
    assert marked(sent("anthropic", user(*[hour] * 4), HI, server_tools=[LOOKUP])) == ["Long"] * 4
    assert marked(sent("anthropic", server_tools=[LOOKUP], cache_control=MARK)) == []


def test_thinking_on_a_budget_waits_for_the_end_of_a_loop_that_began_without_it():
    thinking = {"type": "enabled", "budget_tokens": 40_000}
    loop = [HI, called("a"), answered("a")]
    assert "thinking" not in sent("anthropic", *loop, thinking=thinking)
    later = sent("anthropic", *loop, {"role": "assistant", "content": "Done."}, HI, thinking=thinking)
    assert later["thinking"] == thinking and later["max_tokens"] > 40_000
    assert sent("anthropic", *loop, reasoning_effort="high")["thinking"] == {"type": "adaptive"}


def test_anthropic_gets_only_the_keywords_that_it_enforces():
    properties = {
        "minimum": {"type": "integer", "minimum": 1, "description": "How many."},
        "unit": {"type": ["string", "null"], "enum": ["kg", None]},
        "days": {"type": "array", "minItems": 1, "items": {"oneOf": [{"type": "string", "format": "date"}]}},
    }
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object", "properties": properties}
    body = sent(
        "anthropic",
        tools=[function("strict", parameters=schema, strict=True), function("loose", parameters=schema)],
        response_format={"type": "json_schema", "json_schema": {"name": "r", "schema": schema}},
    )
    narrowed = {
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "minimum": {"type": "integer", "description": 'How many.\n\n{"minimum":1}'},
            "unit": {"enum": ["kg", None]},
            "days": {"type": "array", "minItems": 1, "items": {"anyOf": [{"type": "string", "format": "date"}]}},
        },
    }
    assert [tool["input_schema"] for tool in body["tools"]] == [narrowed, schema]
    assert body["output_config"] == {"format": {"type": "json_schema", "schema": narrowed}}
