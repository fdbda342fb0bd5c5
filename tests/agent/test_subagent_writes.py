"""A tree of agents shares one record of writes, through approvals, memory, retries and crashes."""

import pytest

from tests.harness.agents import agent, ask, cast, results_in, tree
from tests.harness.approvals import APP, KEYS, QUEUES, decide, pending, wait_for_result
from tests.harness.backend import Gate, eventually
from tests.harness.gateway import QUESTION, second_turn, service, tool
from tests.harness.model import Say, call, calls
from tests.harness.retries import RETRY
from tests.harness.shop import PICK, answer, both_ways, held, leaving, never, order, refund, shop

TEAM = {
    "boss": agent("boss", tools=["*"], agents=["a", "b"]),
    "a": agent("a", tools=["*"]),
    "b": agent("b", tools=["*"]),
}
BOTH = calls(ask("a"), ask("b"))
KEYED = {"extra_headers": {"idempotency-key": "k"}}


def statuses_of(name, got):
    return sorted(entry["status"] for entry in got["ran"] if entry["name"] == name)


def test_an_equal_write_is_sent_once_whichever_agents_make_it(serve, model, api, background):
    api.on("POST /refund", held(gate := Gate(), {"refund": "R-1"}))
    gateway = serve(shop(api), agents=TEAM)
    part = [calls(refund(), order()), "Made."]
    asked = cast(model, boss=[BOTH, calls(ask("a", "Again.")), calls(refund()), "Done."], a=part, b=part)
    asking = background(answer, gateway, model="boss")
    eventually(lambda: len(api.sent("GET")) == 2 and api.sent("POST"))
    gate.open()
    assert statuses_of("refund", asking.result()) == ["duplicate", "duplicate", "duplicate", "ok"]
    assert len(api.sent("POST")) == 1
    assert all("R-1" in results_in(asked[name][-1])[0] for name in "ab")


@pytest.mark.parametrize(("method", "sequential"), [("PUT", False), ("POST", True)])
def test_a_state_is_set_again_after_another_agent_has_changed_it(serve, model, api, method, sequential):
    api.on("*", {})
    gateway = serve(
        service(api, {"door": tool(f"{method} /door", {"to": "string"})}, sequential=sequential), agents=TEAM
    )
    lock, unlock = calls(call("door", to="lock")), calls(call("door", to="unlock"))
    cast(model, boss=[lock, calls(ask("a")), lock, calls(ask("b")), "Done."], a=[unlock, "Done."], b=[lock, "Done."])
    assert answer(gateway, model="boss")["statuses"][-1] == "duplicate"
    assert [seen.json["to"] for seen in api.seen] == ["lock", "unlock", "lock"]


def test_a_sequential_service_gets_one_call_at_a_time_from_all_branches(serve, model, api, background):
    api.on("GET /order", held(gate := Gate(), {}))
    api.on("GET /ping", {})
    gateway = serve(shop(api, sequential=True), service(api, {"ping": tool("GET /ping")}, "other"), agents=TEAM)
    parts = {name: [calls(order(name), call("ping")), "Done."] for name in "ab"}
    cast(model, boss=[BOTH, "Done."], **parts)
    asking = background(answer, gateway, model="boss")
    eventually(lambda: sum(seen.path == "/ping" for seen in api.seen) == 2 and len(api.seen) > 2)
    assert len(api.seen) == 3
    gate.open()
    assert asking.result()["statuses"] == ["ok"] * 6


@pytest.mark.parametrize("ending", [Say("First I", finish="length"), Say("")], ids=["cut short", "silent"])
def test_the_coordinator_is_told_of_the_writes_of_an_agent_that_did_not_answer(serve, model, api, ending):
    api.on("POST /refund", {"refund": "R-1"})
    gateway = serve(shop(api), agents=TEAM)
    asked = cast(model, boss=[calls(ask("a")), "Done."], a=[calls(refund()), ending])
    gateway.ask(model="boss")
    assert "R-1" in results_in(asked["boss"][-1])[0]


def test_a_write_in_doubt_blocks_its_tool_for_every_agent_and_the_coordinator_is_told(serve, model, api):
    api.on("POST /refund", lambda seen: seen.drop() or {})
    gateway = serve(shop(api), agents=TEAM)
    boss = [calls(ask("a")), calls(ask("b"), refund("third")), "Done."]
    asked = cast(model, boss=boss, a=[calls(refund()), "All is well."], b=[calls(refund("second")), "No."])
    got = answer(gateway, model="boss")
    assert tree(got) == ["a: ok", "a/refund: unknown", "b: ok", "b/refund: denied", "refund: denied"]
    assert len(api.seen) == 1
    assert '- refund {"why": "broken"}: unknown' in results_in(asked["boss"][-1])[0]


@pytest.mark.parametrize(("hangs_up", "again", "status"), [(False, "broken", "duplicate"), (True, "other", "denied")])
def test_a_mixed_rounds_follow_up_knows_of_a_sub_agents_write(serve, model, api, hangs_up, again, status):
    api.on("POST /refund", lambda seen: (hangs_up and seen.drop()) or {})
    gateway = serve(shop(api), agents=TEAM)
    boss = [calls(ask("a"), call("pick_colour")), calls(ask("b"), refund(again)), "Done."]
    cast(model, boss=boss, a=[calls(refund()), "Made."], b=[calls(refund(again)), "No."])
    message = gateway.ask(model="boss", tools=[PICK]).choices[0].message
    picked = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "red"}
    got = answer(gateway, model="boss", tools=[PICK], messages=[*QUESTION, message.to_dict(), picked])
    assert statuses_of("refund", got) == [status, status]
    assert len(api.seen) == 1


def test_a_detached_call_is_sent_later_and_the_next_turn_shows_how_it_ended(serve, model, api):
    api.on("POST /refund", {"refund": "R-1"})
    gateway = serve(shop(api, refund={"approval": QUEUES}), agents=TEAM, keys=KEYS)
    part = [calls(refund()), "Made."]
    asked = cast(model, boss=[BOTH, "Queued."], a=part, b=part)
    assert statuses_of("refund", answer(gateway, key=APP, model="boss", user="ann")) == ["queued", "queued"]
    assert all("Queued, and not sent yet" in result for result in results_in(asked["boss"][-1]))
    (approval,) = pending(gateway)
    decide(gateway, approval)
    assert wait_for_result(gateway, approval) == "ok"
    asked = cast(model, boss=["Yes."])
    gateway.ask(APP, model="boss", user="ann", messages=second_turn("Queued."))
    assert all("R-1" in result for result in results_in(asked["boss"][-1]))
    assert len(api.seen) == 1


def test_an_after_rule_holds_a_write_once_another_agent_has_read(serve, model, api, background):
    gateway = serve(shop(api, refund={"approval": {"by": ["ops"], "after": ["get_*"]}}), agents=TEAM, keys=KEYS)
    boss = [calls(ask("b", "first")), calls(ask("a")), calls(ask("b", "second")), "Done."]
    b = [lambda request: calls(refund(request["messages"][1]["content"])), "Made."]
    cast(model, boss=boss, a=[calls(order()), "Read."], b=b)
    asking = background(answer, gateway, True, key=APP, model="boss")
    (approval,) = eventually(lambda: pending(gateway))
    assert [seen.json["why"] for seen in api.sent("POST")] == ["first"]
    decide(gateway, approval)
    got = asking.result()
    (waiting,) = [entry for entry in got["progress"] if entry["status"] == "awaiting_approval"]
    assert (waiting["approval_id"], waiting["parent"]) == (approval["id"], got["ran"][-2]["id"])
    assert statuses_of("refund", got) == ["ok", "ok"]


@both_ways
def test_a_replay_shows_the_whole_tree_and_asks_no_model_or_api(serve, model, api, stream):
    gateway = serve(shop(api), agents=TEAM)
    cast(model, boss=[BOTH, "Done."], a=[calls(refund()), "Made."], b=[calls(order()), "Read."])
    first, requests = answer(gateway, stream, model="boss", **KEYED), len(model.seen)
    again = answer(gateway, stream, model="boss", **KEYED)
    assert tree(again) == [f"{line}, replayed" for line in tree(first)]
    assert {entry["id"] for entry in again["ran"]} == {entry["id"] for entry in first["ran"]}
    assert (again["text"], again["usage"]) == (first["text"], first["usage"])
    assert (len(model.seen), len(api.seen)) == (requests, 2)


def test_a_retry_of_a_live_run_is_shown_the_approval_that_a_sub_agent_awaits(serve, model, api, background):
    gateway = serve(shop(api, refund={"approval": ["ops"]}), agents=TEAM, keys=KEYS)
    cast(model, boss=[calls(ask("a")), "Done."], a=[calls(refund()), "Made."])
    leading = background(answer, gateway, key=APP, model="boss", **KEYED)
    eventually(lambda: pending(gateway))
    entries = []
    for chunk in gateway.client(APP).chat.completions.create(model="boss", messages=QUESTION, stream=True, **KEYED):
        for entry in chunk.to_dict().get("server_tool_calls", ()):
            entries.append(entry)
            if entry["status"] == "awaiting_approval":
                decide(gateway, {"id": entry["approval_id"]})
    assert tree({"ran": entries}) == ["a: ok, replayed", "a/refund: ok, replayed"]
    assert tree(leading.result()) == ["a: ok", "a/refund: ok"]
    assert len(api.seen) == 1


def test_a_client_that_leaves_stops_every_branch_but_not_a_write_in_flight(serve, model, api):
    api.on("POST /refund", held(gate := Gate(), {"refund": "R-1"}))
    api.on("GET /order", never)
    gateway = serve(shop(api), agents=TEAM)
    asked = cast(model, boss=[BOTH, "Done."], a=[calls(refund()), "Made."], b=[calls(order()), "Read."])
    with leaving(gateway, model="boss", user="ann"):
        eventually(lambda: len(api.seen) == 2)
    eventually(lambda: api.abandoned)
    gate.open()
    api.on("GET /order", {})
    got = answer(gateway, model="boss", user="ann", extra_headers=RETRY)
    assert tree(got) == ["a: ok", "a/refund: ok, replayed", "b: ok", "b/get_order: ok"]
    assert [seen.method for seen in api.abandoned] == ["GET"]
    assert len(api.sent("POST")) == 1 and len(asked["a"]) == 2


def test_a_background_run_pauses_only_once_every_branch_has_ended_or_awaits_approval(serve, model, api):
    api.on("GET /order", held(gate := Gate(), {}))
    gateway = serve(shop(api, refund={"approval": "caller"}), agents=TEAM)
    b = [calls(order()), calls(refund("b")), "Made."]
    asked = cast(model, boss=[BOTH, "Done."], a=[calls(refund("a")), "Made."], b=b)
    responses = gateway.client().responses
    id = responses.create(model="boss", input="Refund both.", background=True).id
    eventually(lambda: pending(gateway) and api.seen)
    gate.open()
    eventually(lambda: len(pending(gateway)) == 2 and not gateway.open_runs())
    for approval in pending(gateway):
        decide(gateway, approval)
    eventually(lambda: responses.retrieve(id).status == "completed")
    response = responses.retrieve(id)
    made = sorted((item.name, item.status) for item in response.output if item.type == "mcp_call")
    assert made == [(name, "completed") for name in ("a", "b", "get_order", "refund", "refund")]
    assert (response.output_text, response.usage.output_tokens) == ("Done.", 5 * 7)
    assert (len(api.seen), len(asked["a"]), len(asked["b"])) == (3, 2, 3)
