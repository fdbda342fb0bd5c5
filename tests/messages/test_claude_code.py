"""Requests as Claude Code sends them. tests/clients runs the program itself."""

import json
from functools import partial

import anthropic
import pytest
from aiohttp import web

from tests.harness.callers import MessagesCaller
from tests.harness.gateway import QUESTION, service, tool
from tests.harness.model import Say, call, calls
from tests.harness.shop import PICK, both_ways, refund, shop

CUT_OFF = {
    "role": "user",
    "content": "<system-reminder>\nYour response above was cut off mid-stream.\n</system-reminder>",
}
INTERRUPTED = {"role": "assistant", "content": "[Tool use interrupted]"}
NOTE = {"type": "text", "text": "<system-reminder>The date has changed.</system-reminder>"}
REFUSAL = web.json_response({"error": {"message": "Too warm."}}, status=400)


def in_session(id):
    user_id = json.dumps({"device_id": "d", "account_uuid": "", "session_id": id})
    return {"user": user_id, "extra_headers": {"x-claude-code-session-id": id}, "tools": [PICK]}


@pytest.mark.parametrize(
    "added",
    [[], [INTERRUPTED], [INTERRUPTED, CUT_OFF] * 2, [INTERRUPTED, {"role": "user", "content": [NOTE]}]],
    ids=["the same", "an answer", "its notice", "another notice"],
)
def test_an_unmarked_retry_with_a_changed_history_resumes_the_run(serve, api, model, added):
    gateway = serve(shop(api))
    model.script(
        calls(refund()),
        REFUSAL,
        lambda seen: "Refunded." if "refund" in "".join(model.results()) else calls(refund("again")),
    )
    marked = [{"role": "user", "content": [{"type": "text", "text": QUESTION[0]["content"], "cache_control": {}}]}]
    with pytest.raises(anthropic.APIStatusError, match="A write was made"):
        MessagesCaller(gateway, stream=True)(marked, **in_session("one"))
    answer = MessagesCaller(gateway, stream=False)([*QUESTION, *added], max_tokens=5, **in_session("one"))
    assert (answer.text, answer.ran, len(api.seen)) == ("Refunded.", [("refund", True)], 1)


def test_the_cut_off_notice_replays_the_lost_answer_but_only_in_that_session(serve, api, model):
    ask = MessagesCaller(serve(shop(api)), stream=True)
    model.script(lambda seen: "Refunded." if model.results() else calls(refund()))
    ask(**in_session("one"))
    assert ask([*QUESTION, INTERRUPTED, CUT_OFF], **in_session("one")).text == "Refunded."
    assert (len(api.seen), len(model.seen)) == (1, 2)
    ask([*QUESTION, INTERRUPTED, CUT_OFF], **in_session("two"))
    assert len(api.seen) == 2


def test_a_replayed_answer_has_a_new_id_or_it_would_be_merged_into_the_one_that_was_cut_off(serve, api, model):
    gateway, session = serve(shop(api)), {"x-claude-code-session-id": "one"}
    create = partial(gateway.anthropic().messages.create, model="m", max_tokens=9, extra_headers=session)
    model.script(calls(refund()), "Refunded.")
    tools = [{"name": "pick_colour", "input_schema": {"type": "object"}}]
    first, again = (create(messages=[*QUESTION, *added], tools=tools) for added in ([], [INTERRUPTED, CUT_OFF]))
    assert first.id != again.id and len(api.seen) == 1


@both_ways
def test_an_answer_with_no_text_is_given_some_so_that_its_write_stays_in_the_history(serve, api, model, stream):
    ask = MessagesCaller(serve(shop(api)), stream=stream)
    model.script(calls(refund()), Say(reasoning="That is all."), "Welcome.")
    text = ask(**in_session("one")).text
    ask([*QUESTION, {"role": "assistant", "content": text}, {"role": "user", "content": "Ta."}], **in_session("one"))
    assert "no answer" in text and model.results() == ['{"refund": 1}']


@pytest.mark.parametrize(("said", "writes"), [(NOTE, 1), ({"type": "text", "text": "Again."}, 2)])
def test_a_system_reminder_does_not_start_a_new_turn_but_the_users_words_do(serve, api, model, said, writes):
    ask = MessagesCaller(serve(shop(api)), stream=False)
    model.script(calls(refund(), call("pick_colour")), calls(refund()), "Done.")
    history = [*QUESTION, *ask.answered(ask(**in_session("one")), "teal")]
    history[-1]["content"].append(said)
    ask(history, **in_session("one"))
    assert len(api.seen) == writes


@pytest.mark.parametrize(
    ("user_id", "sent"),
    [(in_session("one")["user"], []), (f"user_{'a' * 64}_account__session_1-2", []), ("ann", ["ann"])],
    ids=["json", "older", "an end user"],
)
def test_a_session_is_not_an_end_user(serve, api, model, user_id, sent):
    api.on("GET /me", {})
    ask = MessagesCaller(
        serve(service(api, {"me": tool("GET /me", headers={"x-user": "{caller.user}"})})), stream=False
    )
    model.script(calls(call("me")), "Done.")
    ask(user=user_id, tools=[PICK], extra_headers={"x-claude-code-session-id": "one"})
    assert [seen.headers["x-user"] for seen in api.seen] == sent


@pytest.mark.parametrize("name", ["m", "clerk"])
def test_a_side_request_is_offered_only_the_server_tools_that_it_names(serve, api, model, name):
    ask = MessagesCaller(serve(shop(api), agents={"clerk": {"model": "m", "tools": ["*"]}}), stream=False)
    side = in_session("one") | {"model": name, "tools": []}
    ask(**side)
    ask(**side, extra_body={"server_tools": ["refund"]})
    assert [[tool["function"]["name"] for tool in each.get("tools", [])] for each in model.requests] == [[], ["refund"]]
