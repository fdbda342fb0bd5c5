"""The tool loop: rounds, parallel calls, bad calls, caps and `tool_choice`."""

import json

import openai
import pytest

from tests.harness.backend import Gate, eventually, streamed
from tests.harness.gateway import service, tool
from tests.harness.model import Say, call, calls, event
from tests.harness.shop import PICK, answer, both_ways, held, never, order, refund, shop


@both_ways
def test_rounds_become_one_answer(serve, model, api, stream):
    model.script(calls(order("A"), order("B"), text="Looking."), calls(refund()), "Refunded.")
    got = answer(serve(shop(api)), stream)
    assert (got["text"], got["finish"]) == ("Looking.\n\nRefunded.", "stop")
    assert [(e["name"], e["round"], e["status"]) for e in got["ran"]] == [
        ("get_order", 1, "ok"),
        ("get_order", 1, "ok"),
        ("refund", 2, "ok"),
    ]
    assert got["usage"] == {"prompt_tokens": 30, "completion_tokens": 15, "total_tokens": 45}
    assert [json.loads(result) for result in model.results()] == [{"order": "A"}, {"order": "B"}, {"refund": 1}]
    assert all("result" not in entry for entry in got["ran"])
    assert [bool(request.get("stream")) for request in model.requests] == [stream] * 3


def test_calls_run_together_up_to_the_cap_and_results_keep_their_order(serve, model, api, background):
    gates = {name: Gate() for name in "ABC"}
    api.on("GET /order", lambda seen: held(gates[seen.query["id"]], seen.query["id"])(seen))
    model.script(calls(*map(order, "ABC")), "Done.")
    asked = background(answer, serve(shop(api), loop={"max_parallel": 2}))
    eventually(lambda: len(api.seen) == 2)
    assert {seen.query["id"] for seen in api.seen} == {"A", "B"}
    gates["B"].open()
    eventually(lambda: len(api.seen) == 3)
    gates["C"].open(), gates["A"].open()
    assert asked.result()["statuses"] == ["ok"] * 3
    assert [result.strip('"') for result in model.results()] == ["A", "B", "C"]


def test_a_sequential_service_runs_calls_in_order(serve, model, api, background):
    api.on("POST /refund", held(gate := Gate(), {}))
    api.on("GET /ping", {})
    gateway = serve(shop(api, sequential=True), service(api, {"ping": tool("GET /ping")}, "other"))
    model.script(calls(refund(), order(), call("ping")), "Done.")
    asked = background(answer, gateway, True)
    eventually(lambda: api.sent("POST") and api.sent("GET"))
    assert sorted(seen.path for seen in api.seen) == ["/ping", "/refund"]
    gate.open()
    assert asked.result()["statuses"] == ["ok"] * 3


def test_a_read_starts_while_the_model_streams_and_a_write_waits(serve, model, api, background):
    gate = Gate()
    model.script(Say(calls=[refund(), order("A"), order("B")], pause=gate), "Done.")
    asked = background(answer, serve(shop(api)), True)
    eventually(lambda: api.seen)
    assert [seen.path for seen in api.seen] == ["/order?id=A"]
    gate.open()
    assert asked.result()["statuses"] == ["ok"] * 3
    assert len(api.seen) == 3
    assert [json.loads(result) for result in model.results()] == [{"refund": 1}, {"order": "A"}, {"order": "B"}]


def test_an_early_read_is_dropped_if_its_arguments_go_on(serve, model, api, background):
    def fragment(index, **fields):
        return event({"id": "c", "choices": [{"index": 0, "delta": {"tool_calls": [{"index": index, **fields}]}}]})

    gate = Gate()
    pieces = fragment(0, **order("A")), fragment(1, **order("B")), gate, fragment(0, function={"arguments": "}"})
    model.script(streamed(*pieces, b"data: [DONE]\n\n"), "Done.")
    asked = background(answer, serve(shop(api)), True)
    eventually(lambda: api.seen)
    gate.open()
    assert asked.result()["statuses"] == ["invalid", "ok"]
    assert "JSON" in model.results()[0]


def test_bad_calls_are_explained_to_the_model_and_reach_no_api(serve, model, api):
    model.script(calls(call("get_order", '{"id": "A'), call("get_ordr", id="A"), call("refund", why=[3])), "Sorry.")
    got = answer(serve(shop(api)), stream=True)
    assert (got["statuses"], got["text"], api.seen) == (["invalid"] * 3, "Sorry.", [])
    broken, unknown, wrong = model.results()
    assert "JSON" in broken and "Did you mean get_order?" in unknown and "why" in wrong


@both_ways
def test_a_response_cut_by_the_token_cap_runs_none_of_its_calls(serve, model, api, stream):
    model.script(Say(calls=[refund(), call("refund", '{"why": "bro')], finish="length"))
    got = answer(serve(shop(api)), stream)
    assert (got["finish"], got["statuses"], api.seen, len(model.seen)) == ("length", ["invalid"] * 2, [], 1)


@both_ways
def test_the_last_round_is_asked_for_an_answer(serve, model, api, stream):
    model.script(lambda seen: "Enough." if seen.json.get("tool_choice") == "none" else calls(order()))
    gateway = serve(shop(api), loop={"max_rounds": 3})
    got = answer(gateway, stream)
    assert (got["text"], got["finish"], len(api.seen)) == ("Enough.", "stop", 2)

    model.script(lambda seen: calls(order()))
    got = answer(gateway, stream)
    assert (got["finish"], got["statuses"], len(got["calls"])) == ("length", ["ok", "ok"], 2 if stream else 0)


def test_calls_past_max_calls_are_refused(serve, model, api):
    model.script(calls(*map(order, "ABC")), "Done.")
    got = answer(serve(shop(api), loop={"max_calls": 2}))
    assert got["statuses"] == ["ok", "ok", "limited"]
    assert model.requests[1]["tool_choice"] == "none"


@both_ways
def test_tool_choice_none_and_allowed_tools_are_enforced(serve, model, api, stream):
    gateway = serve(shop(api))
    model.script(calls(order()), "Done.")
    assert answer(gateway, stream, tool_choice="none")["statuses"] == ["denied"]

    only = {"mode": "required", "tools": [{"type": "function", "function": {"name": "get_order"}}]}
    model.script(calls(refund(), call("pick_colour"), order()), "Done.")
    got = answer(gateway, stream, tools=[PICK], tool_choice={"type": "allowed_tools", "allowed_tools": only})
    assert (got["statuses"], got["calls"]) == (["denied", "denied", "ok"], [])
    assert [seen.method for seen in api.seen] == ["GET"]


@both_ways
def test_a_run_is_ended_by_its_timeout(serve, model, api, stream):
    api.on("GET /order", never)
    model.script(calls(order()))
    with pytest.raises(openai.APIError, match=r"loop\.timeout of 1s"):
        answer(serve(shop(api), loop={"timeout": "1s"}), stream)
    eventually(lambda: len(api.abandoned) == len(api.seen))
