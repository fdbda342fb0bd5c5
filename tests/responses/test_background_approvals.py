"""A background response waits for its approvals, and withdraws them when it is cancelled."""

import sqlite3
from contextlib import closing

import openai
import pytest

from tests.harness.agents import agent, ask, cast
from tests.harness.approvals import pending
from tests.harness.backend import PATIENCE, Gate, eventually
from tests.harness.gateway import second_turn, tool
from tests.harness.model import Say, call, calling, calls
from tests.harness.responses import respond, said
from tests.harness.retries import idle
from tests.harness.shop import order, refund, shop
from tests.responses.background import ending, events_of, submit


def approval_of(gateway, id):
    """The path of the response's approval, once its run has paused to wait for it."""
    approval_id = events_of(gateway, id, until=lambda event: "approval_request_id" in event)[-1]["approval_request_id"]
    idle(gateway)
    return f"/v1/approvals/{approval_id}"


def test_a_run_that_awaits_approval_holds_no_slot_and_goes_on_after_a_restart(start, api, model):
    tools, config = shop(api, refund={"approval": "caller"}), {"limits": {"concurrent": 1, "requests": "2/hour"}}
    one = start(tools, **config)
    model.script(calls(refund()), "Meanwhile.", "Done.")
    id = submit(one)
    approval = approval_of(one, id)
    assert said(respond(one, "Something else.")) == ["Meanwhile."]
    assert one.client().responses.retrieve(id).output[0].approval_request_id in approval
    one.stop()
    other = start(tools, **config)
    assert other.http.post(approval, json={"approve": True}).is_success
    response = ending(other, id)
    assert (response["output"][0]["call_status"], said(response)) == ("ok", ["Done."])
    assert (model.results(), len(api.sent("POST"))) == (['{"refund": 1}'], 1)


def test_no_call_of_a_sequential_service_overtakes_one_that_awaits_approval(start, api, model):
    gateway = start(shop(api, refund={"approval": "caller"}, sequential=True))
    model.script(calls(refund(), order()), calls(order()), "Done.")
    id = submit(gateway)
    gateway.http.post(approval_of(gateway, id), json={"approve": True}).raise_for_status()
    assert [item.get("call_status") for item in ending(gateway, id)["output"]] == ["ok", "denied", "ok", None]
    assert [seen.method for seen in api.seen] == ["POST", "GET"] and "Make this call again" in model.results()[1]


@pytest.mark.parametrize(("edit", "status"), [("removed", "denied"), ("new argument", "invalid")])
def test_a_run_goes_on_when_the_tool_that_it_waited_for_can_no_longer_be_called(start, api, model, edit, status):
    tools = shop(api, order={"approval": "caller"}, refund={"approval": "caller"})
    gateway = start(tools)
    model.script(calls(refund()), "Done.")
    id = submit(gateway)
    approval, before = approval_of(gateway, id), gateway.http.get("/v1/tools").text
    if edit == "removed":
        del tools["tools"]["refund"]
    else:
        tools["tools"]["refund"] = tool("POST /refund", {"amount": "number"}, approval="caller")
    gateway.edit_config(tools)
    eventually(lambda: gateway.http.get("/v1/tools").text != before)
    gateway.http.post(approval, json={"approve": True}).raise_for_status()
    eventually(lambda: len(model.seen) == 2)
    response = ending(gateway, id)
    assert (response["output"][0]["call_status"], said(response), api.seen) == (status, ["Done."], [])


@pytest.mark.parametrize("rule", [{}, {"timeout": "48h", "wait": "0s"}], ids=["attached", "detached"])
def test_a_run_that_could_not_be_resumed_treats_approvals_as_a_foreground_run_does(start, api, model, rule):
    """The run cannot be resumed because it forwards a secret header, which is never stored."""
    forwards = {"headers": {"authorization": "{caller.headers.x-shop-token}"}}
    gateway = start(shop(api, order=forwards, refund={"approval": {"by": "caller", **rule}}))
    model.script(calls(refund()), calls(order()), "Done.")
    id = submit(gateway, headers={"x-shop-token": "s3cr3t"})
    (approval,) = eventually(lambda: pending(gateway))
    if rule:
        ending(gateway, id)
    gateway.http.post(f"/v1/approvals/{approval['id']}", json={"approve": True}).raise_for_status()
    statuses = [item.get("call_status") for item in ending(gateway, id)["output"]]
    assert statuses == ["queued" if rule else "ok", "ok", None]
    assert api.sent("GET")[0].headers["authorization"] == "s3cr3t"
    assert len(eventually(lambda: api.sent("POST"))) == 1


def test_a_resumed_run_leaves_its_results_to_the_caller_whose_token_it_did_not_store(start, api, model):
    forwards = {"headers": {"authorization": "{caller.headers.x-shop-token}"}}
    gateway = start(
        shop(api, order=forwards, refund={"approval": "caller"}), agents={"a": agent("a", tools=["refund"])}
    )
    model.script(calls(refund()), "Done.")
    ann, token = {"model": "a", "user": "ann"}, {"x-shop-token": "s3cr3t"}
    id = submit(gateway, input="Refund.", headers=token, **ann)
    gateway.http.post(approval_of(gateway, id) + "?user=ann", json={"approve": True}).raise_for_status()
    ending(gateway, id)
    for headers, results in ((token, ['{"refund": 1}']), ({}, [])):
        respond(gateway, previous_response_id=id, headers=headers, **ann)
        assert model.results() == results
        gateway.ask(messages=[{"role": "user", "content": "Refund."}, *second_turn()[1:]], extra_headers=headers, **ann)
        assert model.results() == results


@pytest.mark.parametrize("pauses", [False, True])
def test_a_run_leaves_its_results_to_the_session_that_sent_a_token(start, api, model, pauses):
    forwards = {"headers": {"authorization": "{caller.headers.x-shop-token}"}}
    tools = shop(api, order=forwards, refund={"approval": "caller"} if pauses else {})
    gateway = start(tools, agents={"a": agent("a", tools=["refund"])})
    model.script(calls(refund()), "Done.")
    session, token = {"session-id": "abc"}, {"x-shop-token": "s3cr3t"}
    id = submit(gateway, input="Refund.", headers=session | token, model="a")
    if pauses:
        gateway.http.post(approval_of(gateway, id), json={"approve": True}).raise_for_status()
    ending(gateway, id)
    history = [{"role": "user", "content": "Refund."}, *second_turn()[1:]]
    for headers, results in ((token, ['{"refund": 1}']), ({}, [])):
        respond(gateway, input=history, headers=session | headers, model="a")
        assert model.results() == results


def test_a_queued_call_that_is_withdrawn_by_a_failure_is_not_shown_as_queued(start, api, model):
    forwards = {"headers": {"authorization": "{caller.headers.x-shop-token}"}}  # so the run goes on past the call
    gateway = start(shop(api, order=forwards, refund={"approval": {"by": "caller", "timeout": "48h", "wait": "0s"}}))
    model.script(calls(refund()), model.error(400, "No."))
    (item,) = ending(gateway, submit(gateway, headers={"x-shop-token": "s3cr3t"}))["output"]
    assert gateway.http.get(f"/v1/approvals/{item['approval_request_id']}").json()["status"] == "withdrawn"
    assert item["call_status"] == "denied"


def test_cancelling_from_any_replica_stops_the_run_and_withdraws_its_approval(start, api, model, long_lease):
    one, other = (start(shop(api, refund={"approval": "caller"})) for _ in range(2))
    model.script(calls(refund()), Say("Soon.", [refund("late")], pause=Gate()), "Now.")
    waiting = submit(one)
    approval = approval_of(one, waiting)
    running = submit(one, input="Another.")
    eventually(lambda: len(model.seen) == 2)
    responses = other.client().responses
    for id in (waiting, running, running):
        assert responses.cancel(id).status == ending(one, id)["status"] == "cancelled"
    assert other.http.get(approval).json()["status"] == "withdrawn"
    assert responses.retrieve(waiting).output[0].call_status == "denied"
    assert other.http.post(approval, json={"approve": True}).status_code == 409
    responses.delete(running)
    assert other.http.get(f"/v1/responses/{running}?stream=true").status_code == 404
    with pytest.raises(openai.BadRequestError):
        responses.cancel(respond(one)["id"])
    assert api.sent("POST") == []


def test_a_sub_agents_calls_wait_for_approval_in_turn(start, api, model, store_url):
    agents = {
        "boss": {"model": "m", "instructions": "boss", "agents": ["billing"]},
        "billing": {"model": "m", "instructions": "billing", "description": "Use for refunds.", "tools": ["refund"]},
    }
    gateway = start(shop(api, refund={"approval": "caller"}), agents=agents, store=store_url)
    model.script(calls(call("billing", task="Refund.")), calls(refund("one"), refund("two")), "One of two.", "Done.")
    id = submit(gateway, model="boss")
    approval_of(gateway, id)
    for approval in pending(gateway):
        gateway.http.post(f"/v1/approvals/{approval['id']}", json={"approve": "one" in approval["arguments"]})
    response = ending(gateway, id)
    assert [item.get("call_status") for item in response["output"]] == ["ok", "ok", "denied", None]
    assert (said(response), len(model.seen), len(api.sent("POST"))) == (["Done."], 4, 1)
    assert gateway.http.get("/v1/usage").json()["data"][0]["requests"] == 1


def test_equal_calls_of_two_sub_agents_keep_their_own_items_when_the_run_is_resumed(start, api, model):
    agents = {"boss": agent("boss", agents=["a", "b"])} | {name: agent(name, tools=["refund"]) for name in "ab"}
    gateway = start(shop(api, refund={"approval": "caller"}), agents=agents)
    first, second = calls(refund("first")), calls(refund())
    cast(model, boss=[calls(ask("a"), ask("b")), "Done."], a=[first, second, "Sent."], b=[second, "Denied."])
    id = submit(gateway, model="boss")
    for count, approve in ((2, False), (1, True)):
        eventually(lambda count=count: len(pending(gateway)) == count)
        idle(gateway)
        for approval in pending(gateway):
            gateway.http.post(f"/v1/approvals/{approval['id']}", json={"approve": approve}).raise_for_status()
    statuses = [item["call_status"] for item in ending(gateway, id)["output"] if item.get("name") == "refund"]
    assert (statuses, len(api.sent("POST"))) == (["denied", "denied", "ok"], 1)


@pytest.mark.parametrize("left", [{"boss": agent("boss")}, {}], ids=["the sub-agent", "both"])
def test_a_run_fails_and_shows_its_write_if_an_agent_that_it_paused_in_has_gone(start, api, model, left):
    agents = {"boss": agent("boss", agents=["billing"]), "billing": agent("billing", tools=["refund"])}
    gateway = start(shop(api, refund={"approval": "caller"}), agents=agents, models={"m": "up/m"})
    model.script(calls(ask("billing")), calls(refund()), "Done.")
    id = submit(gateway, model="boss")
    approval = approval_of(gateway, id)
    gateway.edit_config(agents=left)
    eventually(lambda: "billing" not in gateway.http.get("/v1/models").text)
    gateway.http.post(approval, json={"approve": True}).raise_for_status()
    response = ending(gateway, id)
    assert (response["status"], response["output"][1]["call_status"]) == ("failed", "ok")
    assert ("'billing'" if left else "'boss'") in (message := response["error"]["message"])
    assert "A write was made" in message


@pytest.mark.parametrize("cancelled", [[0], [1], [0, 1], [1, 0]])
def test_a_joined_approval_is_withdrawn_only_when_all_its_runs_are_cancelled(start, api, model, cancelled):
    gateway = start(shop(api, refund={"approval": "caller"}))
    model.script(calling(refund()))
    ids = [submit(gateway, user="ann")]
    approval = approval_of(gateway, ids[0]) + "?user=ann"
    ids.append(submit(gateway, input="Another.", user="ann"))
    assert approval_of(gateway, ids[1]) + "?user=ann" == approval
    for index in cancelled:
        gateway.client().responses.cancel(ids[index])
    if len(cancelled) == 2:
        assert gateway.http.get(approval).json()["status"] == "withdrawn"
    else:
        assert gateway.http.post(approval, json={"approve": True}).status_code == 200
        assert said(ending(gateway, ids[1 - cancelled[0]])) == ["Done."]
    assert len(api.sent("POST")) == 2 - len(cancelled)


def test_a_deleted_response_leaves_no_long_result_behind(start, api, model, tmp_path):
    def is_stored(text):
        with closing(sqlite3.connect(tmp_path / "state.db", timeout=PATIENCE)) as database:
            return any(text.encode().hex().upper() in line for line in database.iterdump())

    api.on("GET /order", {"notes": "x" * 5000 + "the last word"})
    gateway = start(shop(api, refund={"approval": "caller"}), memory={"ttl": "0s"})
    model.script(calls(order()), calls(refund()), "Done.")
    id = submit(gateway)
    gateway.http.post(approval_of(gateway, id), json={"approve": True}).raise_for_status()
    assert said(ending(gateway, id)) == ["Done."] and "the last word" in model.results()[0]
    assert is_stored("the last word")
    gateway.client().responses.delete(id)
    eventually(lambda: not is_stored("the last word"))
