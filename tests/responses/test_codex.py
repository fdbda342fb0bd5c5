"""Requests as Codex sends them. It retries a cut stream with no retry header, and appends the items that it got."""

import pytest

from tests.harness.apis import MODELS, frames
from tests.harness.backend import Gate, streamed
from tests.harness.model import Say, call, calls
from tests.harness.responses import PICK, output_for, post, read_events, respond, said, user
from tests.harness.shop import order, refund, shop

SESSION = {"session-id": "s1"}
CODEX = SESSION | {"originator": "codex_exec"}


@pytest.mark.parametrize("gateway_saw_the_cut", [True, False])
def test_a_retry_writes_once_and_the_next_turn_remembers(start, api, model, gateway_saw_the_cut):
    gateway, pause = start(shop(api)), Gate()
    model.script(
        calls(refund(), text="Refunding."), Say("Done.", pause=pause if gateway_saw_the_cut else None), "Done."
    )
    history, fields = [user("Refund.")], {"stream": True, "store": False}
    with gateway.http.stream(
        "POST", "/v1/responses", json={"model": "m", "input": history, **fields}, headers=SESSION
    ) as reply:
        received = []
        for event in read_events(reply.iter_lines()):
            received += [event["item"]] if event["type"] == "response.output_item.done" else []
            if gateway_saw_the_cut and event.get("delta") == "Done":
                break
    history.append(received[0])
    response = respond(gateway, history, headers=SESSION, client_metadata={"try": "2"}, **fields)
    assert (said(response), len(api.sent("POST"))) == (["Done."], 1)
    assert model.heard().count(("assistant", "Refunding.")) == 1

    history += [response["output"][-1], user("Thanks.")]
    respond(gateway, history, headers=SESSION, **fields)
    assert len(model.results()) == 1
    respond(gateway, history, headers={"session-id": "another"}, **fields)
    assert model.results() == []


def test_a_session_is_not_the_callers_user(start, api, model):
    gateway = start(shop(api, refund={"headers": {"x-user": "{caller.user}"}}))
    model.script(calls(refund()), "Done.")
    assert respond(gateway, headers=SESSION)["output"][0]["status"] == "failed"
    assert api.sent("POST") == []


def test_a_replayed_answer_is_sent_though_its_words_were_among_those_received(start, api, model):
    gateway = start(shop(api))
    model.script(calls(refund(), text="I will say Done. when it is."), "Done.")
    fields = {"stream": True, "store": False, "headers": SESSION}
    received = respond(gateway, [user("Refund.")], **fields)["output"][0]
    assert said(respond(gateway, [user("Refund."), received], **fields)) == ["Done."]
    assert len(api.sent("POST")) == 1


def test_a_history_with_equal_ids_is_a_retry_even_if_its_answer_seemed_to_arrive(start, api, model):
    gateway = start(shop(api))
    model.script(lambda seen: "Done." if model.results() else calls(refund()))
    for id, writes in ("msg_1", 1), ("msg_1", 1), ("msg_2", 2):
        respond(gateway, [user("Refund.") | {"id": id}], headers=CODEX, tools=[PICK], stream=True)
        assert len(api.sent("POST")) == writes


def test_an_answer_with_no_text_is_given_some_so_that_its_write_stays_in_the_history(start, api, model):
    gateway, fields = start(shop(api)), {"headers": CODEX, "tools": [PICK], "stream": True, "store": False}
    model.script(calls(refund()), "", "Welcome.")
    _, message = respond(gateway, [user("Refund.")], **fields)["output"]
    respond(gateway, [user("Refund."), message, user("Thanks.")], **fields)
    assert model.results() == ['{"refund": 1}']


def test_only_codexs_side_requests_are_offered_no_server_tools(start, api, model):
    gateway = start(shop(api))
    for headers, tools in (CODEX, []), (CODEX, [PICK]), (SESSION, []):
        respond(gateway, headers=headers, tools=tools)
    assert ["refund" in str(request.get("tools")) for request in model.requests] == [False, True, True]


def test_codex_is_told_how_long_its_history_is_and_when_it_is_too_long(start, api, model):
    gateway = start(shop(api))
    too_long = "request (9000 tokens) exceeds the available context size (8192 tokens)"  # llama.cpp's words
    for headers, total, code in (CODEX, 15, "context_length_exceeded"), (SESSION, 30, None):
        model.script(calls(order()), "Shipped.", model.error(400, too_long))
        usage = respond(gateway, headers=headers, tools=[PICK])["usage"]
        assert (usage["input_tokens"], usage["total_tokens"]) == (20, total)
        assert post(gateway, headers=headers, stream=True).json()["error"]["code"] == code


def task(words):
    content = [{"type": "input_text", "text": "Task: "}, {"type": "encrypted_content", "encrypted_content": words}]
    return {"type": "agent_message", "author": "/root", "recipient": "/root/helper", "content": content}


@pytest.mark.parametrize("upstream", MODELS)
def test_a_message_between_its_agents_reaches_any_model(start, model, upstream):
    gateway, tasks = start(), [task("Count."), task("gAAAAABo")]
    if upstream == "responses":
        model.typed_part = lambda request: request | {"input": []}  # only the SDK's beta types have the item
    respond(gateway, tasks, headers=CODEX)
    if upstream == "responses":
        assert model.requests[0]["input"] == tasks
    else:
        assert model.heard() == [("user", "Task: Count."), ("user", "Task: [This is encrypted for another model.]")]


@pytest.mark.parametrize("upstream", ["responses"])
def test_a_call_keeps_the_list_of_its_encrypted_arguments(start, model):
    whole = model.whole(calls(call("pick_colour")), {"model": "m"})
    events = list(model.events(whole))
    whole["output"][0]["encrypted_function_args"] = []
    model.script(streamed(*frames(events)))
    reply = post(start(), tools=[PICK], headers=CODEX, stream=True)
    assert reply.text.count('"encrypted_function_args":[]') == 2  # when the item ends, and in the response


def test_a_sub_agent_that_inherits_the_history_knows_its_writes_and_may_make_others(start, api, model):
    gateway, fields = start(shop(api)), {"tools": [PICK], "store": False}
    model.script(calls(refund(), call("pick_colour")), calls(refund(), refund("late")), "Done.")
    spawn = respond(gateway, [user("Go.")], headers=CODEX | {"thread-id": "s1"}, **fields)["output"][-1]
    inherited = [user("Go."), spawn, output_for(spawn, "aborted"), task("Refund.")]
    *made, _ = respond(gateway, inherited, headers=CODEX | {"thread-id": "s2"}, **fields)["output"]
    assert sorted(item["call_status"] for item in made) == ["duplicate", "ok"]
