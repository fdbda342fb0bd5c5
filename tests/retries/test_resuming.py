"""A named user's retries, through real replicas and both stores. test_matching.py has the table of who gets what."""

from functools import partial
from itertools import tee

import openai
import pytest

from gateway.core.call_ids import provider_id
from tests.harness import shop as shopping
from tests.harness.backend import Gate, eventually, streamed
from tests.harness.gateway import QUESTION, fold
from tests.harness.model import Say, call, calls, event
from tests.harness.retries import KEYED, REFUSAL, RETRY, idle, rewording, wordings
from tests.harness.shop import PICK, held, never, order, refund, shop

answer, leaving = partial(shopping.answer, user="ann"), partial(shopping.leaving, user="ann")


def wait_for_disconnect(api):
    """The gateway abandons a read as soon as it sees that its client has left."""
    eventually(lambda: api.abandoned)


@pytest.mark.parametrize("headers", [{}, KEYED], ids=["unkeyed", "keyed"])
def test_an_error_after_a_write_is_not_retried_and_can_be_resumed(serve, model, api, headers):
    gateway = serve(shop(api))
    model.script(lambda seen: REFUSAL if seen.json["messages"][-1]["role"] == "tool" else rewording(seen))
    with pytest.raises(openai.APIStatusError) as raised:
        gateway.ask(user="ann", extra_headers=headers)
    assert (raised.value.status_code, raised.value.response.headers["x-should-retry"]) == (424, "false")
    with pytest.raises(openai.APIError) as raised:
        gateway.ask(user="ann", extra_headers=headers, stream=True)
    assert raised.value.body["code"] == 424

    model.script(REFUSAL)
    with pytest.raises(openai.APIStatusError, match="424"):
        gateway.ask(user="ann", extra_headers=headers)

    model.script(rewording)
    assert (answer(gateway, extra_headers=headers)["statuses"], len(api.seen)) == (["ok"], 1)


@pytest.mark.parametrize(
    ("headers", "stream", "store_url"),
    [({}, True, "sqlite"), (RETRY, False, "redis")],
    ids=["unmarked", "marked"],
    indirect=["store_url"],
)
def test_a_retry_resumes_a_run_whose_client_left_during_a_write(pair, model, api, headers, stream):
    first, second = pair
    api.on("POST /refund", held(gate := Gate(), {"refund": "r1"}))
    api.on("GET /order", never)
    model.script(calls(order(), refund()), rewording)
    with leaving(first):
        eventually(lambda: len(api.seen) == 2)
    wait_for_disconnect(api)
    gate.open()
    idle(first)
    assert (len(model.seen), len(api.abandoned)) == (1, 1)

    api.on("GET /order", {})
    got = answer(second, stream, extra_headers=headers)
    assert (got["statuses"][-1], "r1" in got["text"], len(api.sent("POST"))) == ("ok", True, 1)
    idle(second)
    answer(first)
    assert len(api.sent("POST")) == 2, "once it has been answered, the same request is a new intent"


def following(gateway, headers):
    """A streamed retry, read as far as the call that the earlier try is making."""
    chunks = gateway.client().chat.completions.create(
        model="m", messages=QUESTION, user="ann", stream=True, extra_headers=headers
    )
    ahead, whole = tee(chunks)
    next(chunk for chunk in ahead if "server_tool_calls" in chunk.to_dict())
    return whole


@pytest.mark.parametrize("headers", [{}, KEYED], ids=["unkeyed", "keyed"])
@pytest.mark.parametrize("joins_during", ["write", "model"])
def test_a_retry_runs_afresh_if_the_run_that_it_follows_fails_without_a_write(
    serve, model, api, background, headers, joins_during
):
    gateway, gate = serve(shop(api)), Gate()
    api.on(
        "POST /refund", lambda seen: {} if api.seen[1:] else held(gate, REFUSAL) if joins_during == "write" else REFUSAL
    )
    model.script(calls(refund()), held(gate, REFUSAL), calls(refund()), "Done.")
    first = background(answer, gateway, extra_headers=headers)
    eventually(lambda: api.seen if joins_during == "write" else model.seen[1:])
    retry = following(gateway, headers | RETRY)
    gate.open()
    with pytest.raises(openai.BadRequestError):
        first.result()
    got = fold(retry)
    assert (got["text"], [entry["status"] for entry in got["ran"]], len(api.seen)) == ("Done.", ["failed", "ok"], 2)


def test_a_retry_does_not_run_afresh_if_the_store_loses_the_run_that_it_follows(serve, model, api, redis_server):
    gateway = serve(shop(api), store=redis_server.url)
    model.script(calls(refund()), never, rewording)
    with leaving(gateway):
        eventually(lambda: model.seen[1:])
        retry = following(gateway, RETRY)
        redis_server.client.flushall()
        with pytest.raises(openai.APIError, match="A write was made"):
            list(retry)
    assert len(api.seen) == 1


def mixed_round(pause=None):
    return Say(calls=[call("pick_colour"), refund(next(wordings))], pause=pause)


def test_an_unmarked_retry_streams_the_calls_of_a_mixed_round_once(serve, model, api):
    gateway = serve(shop(api))
    api.on("POST /refund", held(gate := Gate(), {}))
    api.on("GET /order", never)
    model.script(first := calls(call("pick_colour"), refund(), order()), mixed_round())
    with leaving(gateway, tools=[PICK]):
        eventually(lambda: len(api.seen) == 2)
    wait_for_disconnect(api)
    gate.open()
    idle(gateway)
    api.on("GET /order", {})
    got = answer(gateway, True, tools=[PICK])
    assert ([provider_id(made["id"]) for made in got["calls"]], got["statuses"]) == ([first.calls[0]["id"]], ["ok"] * 2)


def test_a_stream_that_loses_the_race_after_calling_its_client_fails(serve, model, api, background):
    gateway = serve(shop(api))
    model.script(mixed_round(gate := Gate()), mixed_round())
    overtaken = background(answer, gateway, True, tools=[PICK])
    eventually(lambda: model.seen)
    answer(gateway, True, tools=[PICK], extra_headers=RETRY)
    gate.open()
    with pytest.raises(openai.APIError, match="do not run"):
        overtaken.result()
    assert len(api.seen) == 1


def test_no_new_write_starts_once_the_client_has_left(serve, model, api):
    gateway = serve(shop(api), loop={"max_parallel": 2})
    api.on("POST /refund", held(gate := Gate(), {}))
    api.on("GET /order", never)
    model.script(calls(order(), refund("a"), refund("b")), "Done.")
    with leaving(gateway):
        eventually(lambda: len(api.seen) == 2)
    wait_for_disconnect(api)
    gate.open()
    idle(gateway)
    assert len(api.sent("POST")) == 1
    api.on("GET /order", {})
    assert answer(gateway, extra_headers=RETRY)["statuses"] == ["ok"] * 3
    assert [seen.json["why"] for seen in api.sent("POST")] == ["a", "b"]


@pytest.mark.parametrize("winner", [0, 1], ids=["the original", "the retry"])
def test_of_a_request_and_its_retry_only_the_first_to_write_does_so(pair, model, api, background, winner):
    gates = [Gate(), Gate()]
    model.script(*(Say(calls=[refund(next(wordings))], pause=gate) for gate in gates), "Done.")
    asked = [background(answer, pair[0])]
    eventually(lambda: model.seen)
    asked.append(background(answer, pair[1], extra_headers=RETRY))
    eventually(lambda: len(model.seen) == 2)
    gates[winner].open()
    won = asked[winner].result()
    gates[1 - winner].open()
    assert (asked[1 - winner].result()["statuses"], won["statuses"], len(api.seen)) == (["ok"], ["ok"], 1)


def slow_requests(count, gateway, model, background):
    """Unmarked requests whose model words a refund once the gate is opened."""
    gate, before = Gate(), len(model.seen)
    model.script(*(Say(calls=[refund(next(wordings))], pause=gate) for _ in range(count)), rewording)
    asked = [background(answer, gateway) for _ in range(count)]
    eventually(lambda: len(model.seen) == before + count)
    return gate, asked


@pytest.mark.parametrize(("intents", "store_url"), [(1, "sqlite"), (3, "redis")], indirect=["store_url"])
def test_retries_that_overtake_equal_requests_add_no_write(pair, model, api, background, intents):
    first, second = pair
    gate, asked = slow_requests(intents, first, model, background)
    for _ in range(2):
        answer(second, extra_headers=RETRY)
        idle(second)
    gate.open()
    assert [got.result()["statuses"] for got in asked] == [["ok"]] * intents
    assert len(api.seen) == intents


def test_a_marked_retry_that_overtakes_an_unmarked_one_adds_no_write(pair, model, api, background):
    first, second = pair
    model.script(calls(refund()), never)
    with leaving(first):
        eventually(lambda: len(model.seen) == 2)
    idle(first)
    gate, (unmarked,) = slow_requests(1, first, model, background)
    answer(second, extra_headers=RETRY)
    idle(second)
    gate.open()
    assert (unmarked.result()["statuses"], len(api.seen)) == (["ok"], 1)


def test_equal_requests_that_are_not_retries_each_write(pair, model, api, background):
    api.on("POST /refund", held(gate := Gate(), {}))
    model.script(rewording)
    asked = [background(answer, gateway) for gateway in pair * 3]
    eventually(lambda: len(api.seen) == 6)
    gate.open()
    assert [got.result()["statuses"] for got in asked] == [["ok"]] * 6
    assert len({seen.headers["idempotency-key"] for seen in api.seen}) == 6


def test_a_run_that_has_just_ended_is_not_taken_for_an_abandoned_one(pair, model, api, background):
    model.script(rewording)
    asked = [background(answer, gateway) for gateway in pair * 50]
    assert [got.result()["statuses"] for got in asked] == [["ok"]] * 100
    assert len(api.seen) == 100


@pytest.mark.parametrize(
    ("store_url", "headers", "idempotent", "status", "sent"),
    [("redis", RETRY, False, "unknown", 1), ("sqlite", RETRY, True, "ok", 2), ("sqlite", {}, False, "unknown", 1)],
    ids=["marked", "idempotent", "unmarked"],
    indirect=["store_url"],
)
def test_a_write_whose_replica_died_is_sent_again_only_if_it_is_idempotent(
    serve, model, api, store_url, background, headers, idempotent, status, sent
):
    described = shop(api, refund={"idempotent": idempotent})
    doomed, other = serve(described, store=store_url, process=True), serve(described, store=store_url)
    api.on("POST /refund", lambda seen: never(seen) if len(api.seen) == 1 else {})
    model.script(rewording)
    background(answer, doomed)
    eventually(lambda: api.seen)
    doomed.kill()
    assert (answer(other, extra_headers=headers)["statuses"], len(api.seen)) == ([status], sent)
    assert len({seen.headers["idempotency-key"] for seen in api.seen}) == 1


def test_a_stalled_replica_that_lost_its_run_writes_no_more(serve, model, api, redis_server, background):
    described = shop(api)
    stalled, other = serve(described, store=redis_server.url, process=True), serve(described, store=redis_server.url)
    model.script(calls(refund("a")), Say(calls=[refund("b")], pause=(gate := Gate())), calls(refund("c")), "Done.")
    original = background(answer, stalled)
    eventually(lambda: len(model.seen) == 2)
    stalled.freeze()
    resumed = answer(other, extra_headers=RETRY)
    gate.open()
    stalled.thaw()
    assert original.result()["text"] == resumed["text"] == "Done."
    assert [seen.json["why"] for seen in api.seen] == ["a", "c"]


@pytest.mark.parametrize(("tools", "read"), [(["get_order"], "ok"), ([], "invalid")])
def test_a_resumed_run_checks_its_grants_again(serve, model, api, tools, read):
    secret = "sk-app-0123456789abcdef"
    before = serve(shop(api, sequential=True), keys={"app": {"secret": secret, "tools": ["*"]}})
    after = serve(shop(api, sequential=True), keys={"app": {"secret": secret, "tools": tools}})
    api.on("GET /order", never)
    model.script(calls(refund("a"), order(), refund("b")), "Done.")
    with leaving(before, secret, KEYED):
        eventually(lambda: api.sent("GET"))
    api.on("GET /order", {})
    assert answer(after, key=secret, extra_headers=KEYED)["statuses"] == ["ok", read, "invalid"]
    assert len(api.sent("POST")) == 1


def test_after_an_error_inside_a_stream_a_marked_retry_is_not_taken_for_a_new_request(serve, model, api):
    gateway = serve(shop(api))
    words = event({"choices": [{"index": 0, "delta": {"role": "assistant", "content": "One moment"}}]})
    model.script(lambda seen: streamed(words, None), rewording)
    with pytest.raises(openai.APIError):
        answer(gateway, True)
    answer(gateway, True)
    idle(gateway)
    answer(gateway, True, extra_headers=RETRY)
    assert len(api.seen) == 1
