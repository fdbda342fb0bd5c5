"""What each provider is sent."""

import json
import re

import pytest

from gateway.core.messages import ModelResponse, Round, ToolCall, ToolResult
from gateway.core.prompt import ToolDefinition
from gateway.providers.chat.adapter import ChatAdapter
from gateway.providers.profiles import PROFILES, profile_for
from tests.harness.rounds import HELLO, chunk, messages, prompt, read

GET, PUT = (ToolDefinition(name, "", {"type": "object"}) for name in ("get", "put"))
MINE = {"type": "function", "function": {"name": "mine"}}
OK = ToolResult("ok", "fine")
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
SIGNED = {"extra_content": {"google": {"thought_signature": "sig"}}}
LONG_ID = "functions.a_tool_with_quite_a_long_name:0"


def sent(profile, *history, to="up", **rest):
    return json.loads(ChatAdapter(to, PROFILES[profile]).request(prompt(*history, **rest), "m"))


def round_of(*calls, results=None, **response):
    return Round(ModelResponse("up", "m", calls=list(calls), **response), results or [OK] * len(calls))


def clients_round(id, **extra):
    call = {"id": id, "type": "function", "function": {"name": "mine", "arguments": "{}"}}
    return messages({"role": "assistant", "tool_calls": [call], **extra}, result(id))


def result(id):
    return {"role": "tool", "tool_call_id": id, "content": "fine"}


@pytest.mark.parametrize("profile", PROFILES)
def test_messages_and_unknown_fields_go_untouched(profile):
    written = b'{"role" : "user", "content":"\\u00e9", "novel":1.50}'
    body = ChatAdapter("up", PROFILES[profile]).request(prompt(written, stream=False, fields={"top_k": [1]}), "m")
    assert body == b'{"model":"m","top_k":[1],"messages":[' + written + b"]}"


def test_a_stream_asks_for_usage_beside_the_clients_options():
    fields = {"stream_options": {"include_usage": False, "include_obfuscation": False}}
    assert sent("openai", fields=fields)["stream_options"] == {"include_usage": True, "include_obfuscation": False}
    assert "stream_options" not in sent("openai", fields=fields, stream=False)


def test_mistral_gets_only_the_fields_that_it_knows():
    fields = {"max_completion_tokens": 5, "seed": 1, "user": "ann", "stream_options": {"include_usage": True}}
    body = sent("mistral", messages({"role": "developer", "content": "Hi"}), fields=fields)
    assert body.pop("messages") == [{"role": "system", "content": "Hi"}]
    assert body == {"model": "m", "stream": True, "max_tokens": 5, "random_seed": 1}


def test_a_null_under_its_new_name_does_not_lift_a_limit():
    assert sent("deepseek", fields={"max_tokens": 5, "max_completion_tokens": None})["max_tokens"] == 5


def test_with_no_tools_tool_choice_and_parallel_tool_calls_are_left_out():
    body = sent("generic", tool_choice="auto", fields={"parallel_tool_calls": False})
    assert body.keys().isdisjoint({"tools", "tool_choice", "parallel_tool_calls"})


NAMED = {"type": "function", "function": {"name": "put"}}
ALLOWED = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NAMED, MINE]}}


@pytest.mark.parametrize(
    ("profile", "choice", "names", "sent_choice"),
    [
        ("openai", "none", ["mine", "get", "put"], "none"),
        ("openai", ALLOWED, ["mine", "get", "put"], ALLOWED),
        ("groq", NAMED, ["mine", "get", "put"], NAMED),
        ("groq", ALLOWED, ["mine", "put"], "auto"),
        ("llama.cpp", "none", [], None),
        ("llama.cpp", NAMED, ["put"], "required"),
        ("llama.cpp", "required", ["mine", "get", "put"], "required"),
        ("ollama", "none", [], None),
        ("vllm", "none", [], None),
        ("vllm", NAMED, ["mine", "get", "put"], NAMED),
    ],
)
def test_a_tool_choice_that_is_not_honoured_becomes_a_narrower_offer(profile, choice, names, sent_choice):
    body = sent(profile, server_tools=[GET, PUT], client_tools=[MINE], tool_choice=choice)
    assert [tool["function"]["name"] for tool in body.get("tools", [])] == names
    assert body.get("tool_choice") == sent_choice


def test_reasoning_and_signatures_go_back_only_to_the_upstream_that_made_them():
    made = round_of(ToolCall(LONG_ID, "get", '{"q": 1}', extra=SIGNED), provider_state={"reasoning_content": ""})
    call = {"id": LONG_ID, "type": "function", "function": {"name": "get", "arguments": '{"q": 1}'}}
    own = {"role": "assistant", "content": None, "reasoning_content": "", "tool_calls": [call | SIGNED]}
    assert sent("openai", made)["messages"] == [own, result(LONG_ID)]
    foreign = {"role": "assistant", "content": None, "tool_calls": [call]}
    assert sent("generic", made, to="other")["messages"] == [foreign, result(LONG_ID)]


@pytest.mark.parametrize(("profile", "form"), [("mistral", "[A-Za-z0-9]{9}"), ("openai", ".{1,40}")])
def test_foreign_ids_are_replaced_alike_in_calls_and_results(profile, form):
    mixed = round_of(ToolCall(LONG_ID + "a", "get", "{}"), ToolCall(LONG_ID + "b", "mine", "{}"), results=[OK, None])
    history = sent(profile, clients_round(LONG_ID), mixed, messages(result(LONG_ID + "b")), to="other")["messages"]
    ids = [call["id"] for message in history for call in message.get("tool_calls", [])]
    assert [message["tool_call_id"] for message in history if message["role"] == "tool"] == ids
    assert len(set(ids)) == 3
    assert all(re.fullmatch(form, id) for id in ids)


@pytest.mark.parametrize("profile", ["mistral", "groq"])
def test_reasoning_that_a_client_carries_is_removed_where_it_is_refused(profile):
    assert "reasoning_content" not in sent(profile, clients_round("a", reasoning_content="hm"))["messages"][0]


def test_placeholders_stand_in_only_for_what_is_missing():
    made = round_of(
        ToolCall("a", "get", "{}", extra=SIGNED), ToolCall("b", "get", "{}"), provider_state={"reasoning_content": "hm"}
    )
    skip = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    for to, signature, reasoning in [("up", SIGNED["extra_content"], "hm"), ("other", skip, " ")]:
        history = sent("gemini", clients_round("c"), made, to=to)["messages"]
        calls = history[0]["tool_calls"] + history[2]["tool_calls"]
        assert [call.get("extra_content") for call in calls] == [skip, signature, None]
        history = sent("deepseek", clients_round("c"), made, to=to)["messages"]
        assert [history[0]["reasoning_content"], history[2]["reasoning_content"]] == [" ", reasoning]


def test_mistral_gets_its_thinking_back_as_a_part():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, {"type": "text", "text": "Yes."}]
    response, _ = read(chunk({"content": parts}))
    assert sent("mistral", Round(response), to=response.upstream)["messages"] == [
        {"role": "assistant", "content": parts}
    ]


@pytest.mark.parametrize("arguments", ["", '{"q":', '{"q":1}{"q":2}', "[1]", "null"])
def test_broken_arguments_are_replayed_as_an_empty_object(arguments):
    history = sent("vllm", round_of(ToolCall("a", "get", arguments)))["messages"]
    assert history[0]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_a_custom_call_is_replayed_as_one():
    history = sent("openai", round_of(ToolCall("a", "sql", "select 1", custom=True)))["messages"]
    assert history[0]["tool_calls"] == [{"id": "a", "type": "custom", "custom": {"name": "sql", "input": "select 1"}}]


@pytest.mark.parametrize(("profile", "content"), [("generic", None), ("ollama", "")])
def test_a_message_with_only_calls_has_the_empty_content_that_its_provider_takes(profile, content):
    assert sent(profile, round_of(ToolCall("a", "get", "{}"), text=""))["messages"][0]["content"] == content


PICTURE = ToolResult("ok", "An image.", images=[IMAGE["image_url"]["url"]])


@pytest.mark.parametrize("later", [[], [HELLO]])
def test_images_follow_the_last_result_of_their_round_even_the_clients(later):
    mixed = round_of(ToolCall("a", "get", "{}"), ToolCall("b", "mine", "{}"), results=[PICTURE, None])
    history = sent("openai", mixed, messages(result("b"), *later))["messages"]
    assert [message["role"] for message in history[:4]] == ["assistant", "tool", "tool", "user"]
    assert (history[3]["content"][1:], history[4:]) == ([IMAGE], later)


def test_mistral_gets_images_in_the_result_and_no_user_message():
    history = sent("mistral", round_of(ToolCall("a", "get", "{}"), results=[PICTURE]))["messages"]
    assert (history[-1]["role"], history[-1]["content"][1:]) == ("tool", [IMAGE])


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://eu.api.openai.com/v1", "openai"),
        ("https://Acme.openai.azure.com/openai/v1", "azure"),
        ("http://gpu-box:11434/v1", "ollama"),
        ("https://api.openai.com.example.test/v1", "generic"),
        ("http://127.0.0.1:8000/api.mistral.ai", "generic"),
    ],
)
def test_the_profile_follows_from_the_host(url, name):
    assert profile_for(url) is PROFILES[name]


@pytest.mark.parametrize(
    ("profile", "fields", "kept"),
    [
        ("openai", {"max_tokens": 5}, {"max_completion_tokens": 5}),
        ("openai", {"max_tokens": 5, "max_completion_tokens": 9}, {"max_completion_tokens": 9}),
        ("mistral", {"store": False, "n": 1}, {"n": 1}),
        ("gemini", {"frequency_penalty": 0, "prompt_cache_key": "k"}, {}),
    ],
)
def test_fields_that_a_provider_refuses_are_renamed_or_left_out(profile, fields, kept):
    assert sent(profile, fields=fields, stream=False) == {"model": "m", "messages": [HELLO], **kept}


@pytest.mark.parametrize("profile", ["groq", "mistral"])
def test_the_sdks_reply_object_can_be_sent_back(profile):
    reply = {"role": "assistant", "content": "Hi"}
    dumped = reply | {"annotations": [], "audio": None, "refusal": None, "function_call": None}
    assert sent(profile, messages(dumped))["messages"] == [reply]


def test_claude_through_openrouter_gets_cache_marks_when_it_has_tools():
    def marks(model, *opening, tools=(GET,)):
        rounds = [round_of(ToolCall(f"{n}a", "get", "{}"), ToolCall(f"{n}b", "get", "{}")) for n in "12"]
        asked = prompt(messages(*opening, HELLO), *rounds, server_tools=tools)
        history = json.loads(ChatAdapter("up", PROFILES["openrouter"]).request(asked, model))["messages"]
        return [each.get("tool_call_id", each["role"]) for each in history if "cache_control" in json.dumps(each)]

    own = {"role": "user", "content": [{"type": "text", "text": "A book", "cache_control": {"type": "ephemeral"}}]}
    assert marks("anthropic/claude", {"role": "system", "content": "Be brief."}) == ["system", "1b", "2b"]
    assert marks("anthropic/claude", own) == ["user"]
    assert marks("anthropic/claude", tools=()) == marks("openai/gpt") == []


def test_an_invented_name_is_repaired_in_a_relayed_call_and_a_declared_one_is_kept():
    made = [{"id": f"tw_{name}", "function": {"name": name, "arguments": "{}"}} for name in ("no.such", "my.own")]
    history, declared = messages({"role": "assistant", "tool_calls": made}), {"function": {"name": "my.own"}}
    (message,) = sent("generic", history, server_tools=[GET], client_tools=[declared])["messages"]
    assert [call["function"]["name"] for call in message["tool_calls"]] == ["no_such", "my.own"]
