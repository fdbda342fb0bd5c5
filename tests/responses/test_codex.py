"""Requests as Codex sends them. It retries a cut stream with no retry header, and appends the items that it got."""

import pytest

from tests.harness.backend import Gate
from tests.harness.model import Say, calls
from tests.harness.responses import PICK, read_events, respond, said, user
from tests.harness.shop import refund, shop

SESSION = {"session-id": "s1"}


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


def test_only_codexs_side_requests_are_offered_no_server_tools(start, api, model):
    gateway, codex = start(shop(api)), SESSION | {"originator": "codex_exec"}
    for headers, tools in (codex, []), (codex, [PICK]), (SESSION, []):
        respond(gateway, headers=headers, tools=tools)
    assert ["refund" in str(request.get("tools")) for request in model.requests] == [False, True, True]
