"""Background responses move between replicas that share a store. Some replicas are processes, and really killed.

A process has the real lease. So its successor starts only once it is dead or frozen, or a stall could move a job early.
"""

from tests.harness.approvals import pending
from tests.harness.backend import Gate, eventually
from tests.harness.gateway import stored_bytes
from tests.harness.model import Say, call, calls
from tests.harness.responses import PICK, fold, kinds, output_for, post, read_events, respond, said
from tests.harness.shop import held, order, refund, shop
from tests.responses.background import ending, events_of, set_lease, submit

SECRET = "k" * 20


def test_a_stream_is_left_and_resumed_on_another_replica(start, api, model, long_lease):
    one, other, pause = start(shop(api)), start(shop(api)), Gate()
    model.script(calls(refund()), Say("Pick one.", [call("pick_colour")], pause=pause), "Red it is.")
    body = {"model": "m", "input": "Refund.", "tools": [PICK], "background": True, "stream": True}
    with one.http.stream("POST", "/v1/responses", json=body) as reply:
        lines = read_events(reply.iter_lines())
        events = [next(lines) for _ in range(12)]
    id = events[0]["response"]["id"]
    assert other.client().responses.retrieve(id).status == "in_progress"
    eventually(lambda: one.open_runs() + other.open_runs() == 1)
    assert post(other, previous_response_id=id).json()["error"]["code"] == "previous_response_not_answered"
    pause.open()
    response = fold(events + events_of(other, id, after=11))
    assert kinds(response) == ["mcp_call", "message", "function_call"]
    assert response == ending(one, id)
    with other.client().responses.stream(response_id=id) as stream:
        assert stream.get_final_response().output_text == "Pick one."
    respond(other, [output_for(response["output"][-1], "red")], previous_response_id=id, tools=[PICK])
    assert model.results() == ['{"refund": 1}', "red"]


def test_a_replica_that_renews_a_lease_late_keeps_its_run(start, api, model, monkeypatch):
    """The run holds a secret header, so taking it over would end it."""
    set_lease(monkeypatch, 0)
    forwards, pause = {"headers": {"authorization": "{caller.headers.x-shop-token}"}}, Gate()
    gateway = start(shop(api, order=forwards, refund={"approval": "caller"}))
    model.script(Say("Done.", pause=pause), calls(refund()))
    overdue = submit(gateway, headers={"x-shop-token": "s3cr3t"})
    eventually(lambda: model.seen)
    waiting = submit(gateway, input="Refund.")
    eventually(lambda: pending(gateway) and gateway.open_runs() < 2)
    gateway.client().responses.cancel(waiting)  # which returns once the replica has looked at the jobs that are due
    pause.open()
    response = ending(gateway, overdue)
    assert (response["error"], said(response)) == (None, ["Done."])


def test_runs_are_taken_over_from_a_killed_replica(start, api, model):
    """One is killed with its write on the way, and one halfway through its answer."""
    sending, cut_answers = Gate(), [Say("Lost words.", pause=Gate())]
    api.on("POST /refund", lambda seen: held(sending, {})(seen) if seen.json["why"] == "slow" else {})
    dying = start(shop(api), process=True)

    def answer(seen):
        why, rounds = seen.json["messages"][0]["content"], len(seen.json["messages"]) // 2
        if rounds < 2:
            return calls(refund(why) if rounds else order(), text=f"Round {rounds}.")
        return cut_answers.pop() if why == "quick" and cut_answers else "Done."

    model.script(answer)
    slow, quick = (submit(dying, input=why) for why in ("slow", "quick"))
    before = events_of(dying, quick, until=lambda event: event.get("delta") == "Lost")
    eventually(lambda: len(api.sent("POST")) == 2)
    dying.kill()
    other = start(shop(api))
    resumed = fold(before + events_of(other, quick, after=len(before) - 1))
    for response, status in ((resumed, "ok"), (ending(other, slow), "unknown")):
        assert said(response) == ["Round 0.", "Round 1.", "Done."]
        assert [item["call_status"] for item in response["output"] if "name" in item] == ["ok", status]
    assert (len(api.sent("GET")), len(api.sent("POST"))) == (2, 2)


def test_a_replica_that_stops_hands_over_and_one_that_stalled_adds_nothing(start, api, model, long_lease):
    stalled = start(shop(api), process=True)
    first, second, reading = Gate(), Gate(), Gate()
    api.on("GET /order", held(reading, {}))
    model.script(Say(None, [refund()], pause=first), calls(refund()), calls(order()), Say("Done.", pause=second))
    id = submit(stalled)
    eventually(lambda: model.seen)
    stalled.freeze()
    stopping = start(shop(api))
    eventually(lambda: api.sent("GET"))
    first.open()
    stalled.thaw()
    stopping.stop()
    reading.open()
    second.open()
    response = ending(stalled, id)
    assert [item.get("call_status") for item in response["output"]] == ["ok", "ok", None]
    assert (said(response), len(api.sent("POST"))) == (["Done."], 1)


def test_a_resumed_run_has_the_keys_current_grants_and_no_credential_is_stored(start, api, model, tmp_path):
    token = "Bearer " + "s3cr3t" * 6
    tools = shop(api, order={"headers": {"authorization": "{caller.headers.x-shop-token}"}})
    one = start(tools, keys={"app": {"secret": SECRET, "tools": "*"}})
    model.script(Say(None, [refund()], pause=Gate()), Say(None, [refund()], pause=Gate()), calls(refund()), "No.")
    plain = submit(one, key=SECRET)
    with_token = submit(one, input="Another.", key=SECRET, headers={"x-shop-token": token})
    eventually(lambda: len(model.seen) == 2)
    one.stop()
    stored = stored_bytes(tmp_path)
    assert (b"Another." in stored, b"s3cr3t" in stored, SECRET.encode() in stored) == (True, False, False)
    other = start(tools, keys={"app": {"secret": SECRET, "tools": "get_order"}})
    assert said(ending(other, plain, SECRET)) == ["No."]
    assert "x-shop-token" in ending(other, with_token, SECRET)["error"]["message"]
    assert api.sent("POST") == []


def test_a_run_cancelled_after_its_replica_died_shows_the_write_that_it_made(start, api, model):
    """The replica dies before it has stored the call's events."""
    dying = start(shop(api), process=True)
    api.on("POST /refund", lambda seen: dying.kill() or {})
    model.script(Say(calls=[refund()], pause=(submitted := Gate())))
    id = submit(dying)
    submitted.open()
    eventually(lambda: dying.process.poll() is not None)
    other = start(shop(api))
    assert other.client().responses.cancel(id).status == "cancelled"
    (item,) = ending(other, id)["output"]
    assert (item["server_label"], item["name"], item["call_status"]) == ("shop", "refund", "unknown")
