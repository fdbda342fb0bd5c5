"""What only some Claude models refuse, in Anthropic's own words."""

import json
import re
from contextlib import closing
from functools import partial

import pytest

from tests.harness.apis import AnthropicModel
from tests.harness.gateway import fold
from tests.harness.model import call, calls
from tests.providers.helpers import NO_FORCING, invalid, text_of

ALWAYS_THINKS = {
    "adaptive": '"thinking.type.disabled" is not supported for this model. Use "thinking.type.adaptive" instead.',
    "between_tools": 'To turn thinking off on this model, send "thinking": {"type": "between_tools"} instead.',
}
BAD_KEYS = "tools.0.custom.input_schema.properties: Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'"
UNIONS = "Schemas contains too many parameters with union types (20 parameters with type arrays or anyOf)."


def function(name, *properties, **fields):
    parameters = {"type": "object", "properties": {each: {"type": "string"} for each in properties}}
    return {"type": "function", "function": {"name": name, "parameters": parameters, **fields}}


@pytest.fixture
def claude():
    """Refuses all that the newest Claude models do, one thing at a time."""

    def answer(seen):
        request, tools = seen.json, seen.json.get("tools", ())
        names = [name for each in tools for name in each["input_schema"]["properties"]]
        refusals = {
            BAD_KEYS: not all(re.fullmatch(r"[\w.-]{1,64}", name) for name in names),
            UNIONS: sum("strict" in each for each in tools) > model.strict_tools,
            "`temperature` is deprecated for this model.": "temperature" in request,
            NO_FORCING: request.get("tool_choice", {}).get("type") in ("any", "tool"),
            ALWAYS_THINKS[model.least_thinking]: request.get("thinking") == {"type": "disabled"},
        }
        return next((invalid(message) for message, applies in refusals.items() if applies), accept)

    with closing(AnthropicModel()) as model:
        model.least_thinking, model.strict_tools, accept = "adaptive", 1, model.routes["POST /v1/messages"]
        model.on("POST /v1/messages", answer)
        yield model
    assert model.refusals == []


@pytest.mark.parametrize("least", ["adaptive", "between_tools"])
def test_one_request_gets_past_every_refusal_and_the_next_meets_none(claude, serve_for, least):
    claude.least_thinking, claude.strict_tools = least, 0
    gateway = serve_for(claude, api="anthropic")
    for attempts in (6, 7):
        gateway.ask(temperature=0, reasoning_effort="none", tool_choice="required")
        assert len(claude.seen) == attempts
    request = claude.requests[-1]
    assert (request["thinking"], request["output_config"]) == ({"type": least}, {"effort": "low"})
    assert "calling one of the tools" in request["messages"][-1]["content"][-1]["text"]


@pytest.mark.parametrize(
    "message", ["adaptive thinking is not supported on this model", "This model does not support the effort parameter."]
)
def test_an_effort_becomes_a_budget_for_a_model_with_no_adaptive_thinking(claude, serve_for, message):
    answer = claude.routes["POST /v1/messages"]
    claude.on("POST /v1/messages", lambda seen: invalid(message) if "output_config" in seen.json else answer(seen))
    gateway = serve_for(claude, api="anthropic")
    for effort, limit, budget in [("medium", None, 4000), ("xhigh", 5000, 2500), ("low", 2000, 0), ("none", None, 0)]:
        gateway.ask(reasoning_effort=effort, max_tokens=limit)
        assert claude.requests[-1].get("thinking") == ({"type": "enabled", "budget_tokens": budget} if budget else None)


def test_a_named_tool_is_offered_alone_and_a_clients_tool_stays_strict(claude, serve_for):
    gateway, mine = serve_for(claude, api="anthropic"), function("mine", "city", strict=True)
    gateway.ask(tools=[mine], tool_choice={"type": "function", "function": {"name": "refund"}})
    gateway.ask(tools=[mine], tool_choice={"type": "function", "function": {"name": "mine"}})
    assert [each["name"] for each in claude.requests[-1]["tools"]] == ["mine"]
    gateway.ask(tools=[mine])
    assert [each["name"] for each in claude.requests[-1]["tools"] if each.get("strict")] == ["mine"]


@pytest.mark.parametrize("stream", [False, True])
def test_an_argument_name_that_claude_refuses_is_replaced_for_the_model_only(claude, serve_for, api, stream):
    def use(*names):
        def step(seen):
            schemas = {each["name"]: each["input_schema"]["properties"] for each in seen.json["tools"]}
            return calls(*(call(name, dict(zip(schemas[name], values[name], strict=True))) for name in names))

        return step

    values = {"find": ["open", 2], "mine": ["a", "b", "c"]}
    claude.script(use("find"), use("mine", "mine"))
    answer = serve_for(claude, api="anthropic").ask(tools=[function("mine", "p[a]", "p(a)", "p_a_.0")], stream=stream)
    returned = fold(answer)["calls"] if stream else [c.function.to_dict() for c in answer.choices[0].message.tool_calls]
    assert [json.loads(each["arguments"]) for each in returned] == [{"p[a]": "a", "p(a)": "b", "p_a_.0": "c"}] * 2
    assert dict(api.seen[0].query) == {"$filter": "open", "top": "2"}
    assert "$filter" not in json.dumps(claude.requests[-1]["messages"])


def test_claude_is_asked_without_any_sampling_field_once_it_has_refused_one(claude, serve_for):
    ask = partial(serve_for(claude, api="anthropic").ask, extra_body={"server_tools": []})
    assert text_of(ask(temperature=0, top_p=0.5)) == text_of(ask(temperature=0.7)) == "Hello."
    assert len(claude.seen) == 3
