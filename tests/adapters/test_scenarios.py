"""The loop's scenarios for all nine pairs of client API and upstream API, through a gateway and the official SDKs."""

import base64
import itertools
import json
import re
from contextlib import closing
from functools import partial

import openai
import pytest

from tests.adapters.matrix import LOCATE, PNG, TOOLS, each_pair_once, from_chat, thoughts, translated, upstream
from tests.harness.apis import MODELS, frames
from tests.harness.backend import Gate, streamed
from tests.harness.callers import CALLERS
from tests.harness.gateway import QUESTION, fold
from tests.harness.model import Say, call, calls

PNG_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
FIRST_MESSAGE = ("user", QUESTION[0]["content"])


def test_a_conversation_reaches_the_model_under_the_upstreams_key(model, ask):
    model.script("Monday, señor 😀")
    answer = ask(
        messages=[
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": "Hello."},
            *QUESTION,
        ]
    )
    assert (answer.text, answer.finish) == ("Monday, señor 😀", "stop")
    assert model.heard() == [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello."), FIRST_MESSAGE]
    headers = model.seen[0].headers
    assert headers["x-api-key" if model.api == "anthropic" else "authorization"].endswith(f"key-of-{model.api}")


def test_parallel_calls_and_a_second_round_become_one_answer(model, api, ask):
    model.script(
        calls(call("get_order", id="A"), call("get_order", id="B"), text="Looking."),
        calls(call("refund", id="B")),
        "Refunded.",
    )
    answer = ask()
    assert (answer.text, answer.finish) == ("Looking. Refunded.", "stop")
    assert answer.ran == [("get_order", True), ("get_order", True), ("refund", True)]
    assert [seen.json for seen in api.sent("POST")] == [{"id": "B"}]
    assert [entry if entry[0] != "result" else json.loads(entry[1]) for entry in model.heard()] == [
        FIRST_MESSAGE,
        ("assistant", "Looking."),
        ("call", "get_order", {"id": "A"}),
        ("call", "get_order", {"id": "B"}),
        {"eta": "Monday"},
        {"eta": "Friday"},
        ("call", "refund", {"id": "B"}),
        {"refunded": True},
    ]


def test_calls_that_go_wrong_are_explained_to_the_model(model, api, ask):
    model.script(calls(call("get_order", id="C"), call("get_order", id=[5]), call("made_up")), "Sorry.")
    answer = ask()
    assert (answer.text, [succeeded for _, succeeded in answer.ran]) == ("Sorry.", [False] * 3)
    missing, mistyped, unknown = model.results()
    assert "No such order" in missing and "string" in mistyped and "made_up" in unknown
    if model.api == "anthropic":
        assert all(block["is_error"] for block in model.requests[-1]["messages"][-1]["content"])


@each_pair_once
def test_images_in_the_prompt_and_in_a_result_reach_the_model(model, ask):
    model.script(calls(call("get_label")), "They match.")
    urls = [PNG_URL, "https://example.com/parcel.jpg"]
    assert ask(messages=[{"role": "user", "content": ask.images(urls)}]).text == "They match."
    assert [entry[1] for entry in model.heard() if entry[0] == "image"] == [*urls, PNG_URL]


ORDER = {"type": "function", "function": {"name": "get_order"}}
ALLOWED = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [ORDER]}}
FLAT_ORDER = {"type": "function", "name": "get_order"}


@pytest.mark.parametrize(
    ("caller", "choice", "responses", "anthropic"),
    [
        *((name, "required", "required", {"type": "any"}) for name in CALLERS),
        *((name, ORDER, FLAT_ORDER, {"type": "tool", "name": "get_order"}) for name in CALLERS),
        ("chat", ALLOWED, {"type": "allowed_tools", "mode": "required", "tools": [FLAT_ORDER]}, {"type": "any"}),
    ],
    indirect=["caller"],
)
@pytest.mark.parametrize("stream", [False])
def test_a_forced_choice_holds_for_the_first_round(model, ask, choice, responses, anthropic):
    model.script(calls(call("get_order", id="A")), "Monday.")
    assert ask(tool_choice=choice).text == "Monday."
    first, second = (request.get("tool_choice", "auto") for request in model.requests)
    assert first == {"chat": choice, "responses": responses, "anthropic": anthropic}[model.api]
    assert "auto" in json.dumps(second)
    narrowed = choice == ALLOWED and model.api == "anthropic"
    assert list(model.tools()) == (["get_order"] if narrowed else list(TOOLS))


@each_pair_once
def test_the_last_round_may_not_call(model, api, ask):
    model.script(
        lambda seen: calls(call("refund", id="A") if "none" in str(seen.json.get("tool_choice")) else call("made_up"))
    )
    answer = ask()
    assert (answer.finish, answer.calls) == ("length", [])
    assert model.requests[-1]["tool_choice"] in ("none", {"type": "none"})
    assert not api.sent("POST")


@each_pair_once
def test_only_strict_tools_are_strict(model, ask):
    ask(tools=[LOCATE])
    tools = model.tools()
    assert [name for name in tools if tools[name].get("strict", model.api == "responses")] == ["refund"]
    assert tools["refund"].get("parameters", tools["refund"].get("input_schema"))["additionalProperties"] is False


def test_structured_output_is_only_the_last_rounds_text(model, ask):
    schema = {"type": "object", "properties": {"day": {"type": "string"}}, "required": ["day"]}
    model.script(calls(call("get_order", id="A"), text="Looking."), '{"day": "Monday"}')
    assert ask(schema=schema).texts == ['{"day": "Monday"}']
    field, key = {
        "chat": ("response_format", "json_schema"),
        "responses": ("text", "format"),
        "anthropic": ("output_config", "format"),
    }[model.api]
    assert model.requests[-1][field][key]["schema"]["required"] == ["day"]


@pytest.mark.parametrize("finish", ["length", "content_filter"])
def test_a_reply_that_was_stopped_runs_nothing(model, api, ask, finish):
    model.script(Say("I will", [call("refund", '{"id": "A' if finish == "length" else {"id": "A"})], finish))
    answer = ask()
    assert (answer.text, answer.finish, answer.calls) == ("I will", finish, [])
    assert not api.seen


def test_usage_is_summed_with_cached_and_reasoning_tokens(model, ask):
    def usage(prompt, cached, written, completion, reasoning):
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }

    model.script(
        Say(calls=[call("get_order", id="A")], usage=usage(100, 0, 90, 20, 15)),
        Say("Monday.", usage=usage(150, 90, 50, 5, 2)),
    )
    assert ask().usage == (250, 90, 25, 17)


@each_pair_once
def test_a_refusal_keeps_its_status_and_words(model, ask):
    model.script(model.error(400, "The prompt is too long."))
    with pytest.raises(ask.errors.BadRequestError, match="The prompt is too long"):
        ask()
    assert len(model.seen) == 1


@each_pair_once
def test_an_overloaded_round_is_asked_again(model, api, ask, monkeypatch):
    monkeypatch.setattr("gateway.providers.route.BACKOFF", 0)
    model.script(calls(call("refund", id="A")), model.error(529, "Overloaded"), "Refunded.")
    assert ask().text == "Refunded."
    assert len(api.sent("POST")) == 1 and model.requests[1] == model.requests[2]


def test_a_retry_after_a_write_resumes_the_run(model, api, ask, user):
    again = partial(ask, user=user, extra_headers={"x-stainless-retry-count": "1"})
    model.script(calls(call("refund", id="A"), text="Refunding."), model.error(400, "Too warm."), "Refunded.")
    with pytest.raises(ask.errors.APIError, match="A write was made"):
        ask(user=user)
    for answer in again(), again():
        assert (answer.text, answer.ran) == ("Refunding. Refunded.", [("refund", True)])
    assert (len(api.seen), len(model.seen)) == (1, 3)


@translated
@from_chat
def test_what_cannot_be_honoured_never_leaves_the_gateway(model, ask):
    with pytest.raises(openai.BadRequestError) as raised:
        ask(logit_bias={"7": 100})
    assert raised.value.param == "logit_bias" and not model.seen


@pytest.mark.parametrize(("model", "other"), list(itertools.permutations(MODELS, 2)), indirect=["model"])
@pytest.mark.parametrize("stream", [True])
def test_a_fallback_to_another_api_after_a_write_gets_the_history_but_no_foreign_reasoning(
    model, other, api, start, monkeypatch
):
    monkeypatch.setattr("gateway.providers.route.BACKOFF", 0)
    refund = call("refund", id="A") | {"id": "toolu_1" if model.api == "anthropic" else "functions.refund:0"}
    model.script(Say("Refunding.", [refund], reasoning="Private."), streamed(None))
    with closing(MODELS[other]()) as second:
        second.script(Say(calls=[call("get_order", id="A")], reasoning="Mine."), "Refunded.")
        ask = start(upstreams={"one": upstream(model), "two": upstream(second)}, models={"m": ["one/a", "two/b"]})
        answer = ask()
    assert (answer.text, answer.finish, second.refusals) == ("Refunding. Refunded.", "stop", [])
    assert len(api.sent("POST")) == 1
    assert second.heard()[:3] == [FIRST_MESSAGE, ("assistant", "Refunding."), ("call", "refund", {"id": "A"})]
    assert thoughts(second) == ["Mine."]


@pytest.mark.parametrize("stream", [True])
@from_chat
def test_text_and_calls_are_relayed_while_the_model_is_still_writing(model, start):
    gate = Gate()
    model.script(Say("Looking.", [call("get_order", id="A")], pause=gate), "Monday.")
    client = start(relay="always").gateway.client()
    chunks, arguments = [], ""
    for chunk in client.chat.completions.create(model="m", messages=QUESTION, stream=True):
        chunks.append(chunk)
        arguments += "".join(made.function.arguments for made in chunk.choices[0].delta.tool_calls or ())
        if arguments.endswith("}"):
            gate.open()
    answer = fold(chunks)
    assert answer["text"] == "Looking.\n\nMonday."
    assert [json.loads(made["arguments"]) for made in answer["calls"]] == [{"id": "A"}]


@translated
@pytest.mark.parametrize("stream", [True])
def test_a_stream_cut_off_after_a_whole_write_call_is_an_error_and_runs_nothing(model, api, ask):
    def cut_off(seen):
        whole = model.whole(Say("Refunding.", [call("refund", id="A"), call("get_label")]), seen.json)
        return streamed(*frames(model.events(whole))[: -model.closing_events])

    model.script(cut_off)
    with pytest.raises(ask.errors.APIError, match="before the reply was whole"):
        ask()
    assert not api.sent("POST")


@each_pair_once
def test_an_invented_tool_name_does_not_spoil_the_next_round(model, ask):
    model.script(Say(calls=[call("multi_tool_use.parallel"), call("é" * 70)], reasoning="Both."), "Sorry.")
    assert ask().text == "Sorry."
    assert not re.search(r'"name": "[^"]*[.é]', json.dumps(model.requests[-1], ensure_ascii=False))
    assert "multi_tool_use.parallel" in model.results()[0]
