"""The model's reasoning is shown and sent back to it, for all pairs of client API and upstream API."""

import pytest

from tests.adapters.matrix import LOCATE, from_chat, thoughts, translated
from tests.harness.gateway import QUESTION
from tests.harness.model import Say, call


def test_reasoning_is_shown_and_comes_back_in_each_round(model, ask):
    model.script(
        Say("Looking.", [call("get_order", id="A")], reasoning="First, "),
        Say(calls=[call("refund", id="A")], reasoning="then, "),
        Say("Done.", reasoning="last."),
    )
    assert ask().reasoning == "First, then, last."
    kinds = ["user", "reasoning", "assistant", "call", "result", "reasoning", "call", "result"]
    assert [entry[0] for entry in model.heard()] == kinds
    assert thoughts(model) == ["First, ", "then, "]


def test_reasoning_survives_a_round_shared_with_the_client(model, api, ask):
    model.script(Say(calls=[call("locate"), call("refund", id="A")], reasoning="Both."), "Done.")
    first = ask(tools=[LOCATE])
    assert (first.finish, [(made["name"], made["arguments"]) for made in first.calls]) == (
        "tool_calls",
        [("locate", "{}")],
    )
    second = ask(tools=[LOCATE], messages=[*QUESTION, *ask.answered(first, "Oslo"), {"role": "user", "content": "So?"}])
    assert second.text == "Done." and len(api.sent("POST")) == 1
    assert [entry[0] for entry in model.heard()] == ["user", "reasoning", "call", "call", "result", "result", "user"]
    assert "Oslo" in model.results()


@translated
def test_reasoning_survives_a_client_call_when_no_server_tool_is_offered(model, ask):
    model.script(Say(calls=[call("locate")], reasoning="Where?"), "Oslo.")
    request = {"tools": [LOCATE], "extra_body": {"server_tools": []}}
    first = ask(**request)
    assert ask(**request, messages=[*QUESTION, *ask.answered(first, "Oslo")]).text == "Oslo."
    assert thoughts(model) == ["Where?"]


def first_turn(model, ask, user):
    """Runs a turn with a server call, and returns the messages of the next."""
    model.script(Say(calls=[call("get_order", id="A")], reasoning="Look."), Say("Monday.", reasoning="Tell."))
    first = ask(user=user)
    return [*QUESTION, *first.echo, {"role": "user", "content": "And B?"}]


def test_reasoning_and_results_come_back_in_the_next_turn(model, ask, user):
    ask(messages=first_turn(model, ask, user), user=user)
    assert thoughts(model)[0] == "Look." and "Monday" in model.results()[0]
    assert model.heard()[-2:] == [("assistant", "Monday."), ("user", "And B?")]


@translated
def test_stale_reasoning_is_dropped_once_and_newer_reasoning_is_kept(model, ask, user):
    messages = first_turn(model, ask, user)
    model.secret += " of another account"
    model.script(Say(calls=[call("get_order", id="B")], reasoning="Fresh."), "Friday.")
    assert ask(messages=messages, user=user).text == "Friday."
    assert thoughts(model) == ["Fresh."] and len(model.results()) == 2
    model.refusals.pop()


@pytest.mark.parametrize("model", ["anthropic"], indirect=True)
def test_a_change_of_tools_costs_the_thinking_and_not_the_answer(model, ask, user):
    messages = first_turn(model, ask, user)
    model.script("Friday.")
    assert ask(messages=messages, user=user, tools=[LOCATE]).text == "Friday."
    assert "signature" in model.refusals.pop() and model.results()


@pytest.mark.parametrize("model", ["anthropic"], indirect=True)
@from_chat
@pytest.mark.parametrize("stream", [False])
def test_a_history_of_calls_with_no_thinking_is_accepted(model, ask):
    made = {"id": "functions.locate:0", "type": "function", "function": {"name": "locate", "arguments": ""}}
    messages = [*QUESTION, {"role": "assistant", "tool_calls": [made]}, *ask.results([made["id"]], "Oslo")]
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
    assert ask(messages=messages, tools=[LOCATE], extra_body=thinking).text == "Hello."
