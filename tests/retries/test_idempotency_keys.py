"""Requests with an Idempotency-Key."""

import asyncio

import openai
import pytest

from tests.harness.backend import Gate, eventually
from tests.harness.intents import Intent
from tests.harness.model import Say, calls
from tests.harness.retries import KEYED, REFUSAL, idle, rewording
from tests.harness.shop import answer, leaving, never, order, refund, shop
from tests.harness.simulation import configure, simulate


def test_an_idempotency_key_replays_the_answer(pair, model, api):
    first, second = pair
    model.script(rewording)
    original = first.ask(extra_headers=KEYED, user="ann").to_dict()
    original["server_tool_calls"][0]["replayed"] = True
    body = {"messages": model.requests[0]["messages"], "model": "m", "user": "ann"}
    replay = second.http.post("/v1/chat/completions", json=body, headers=KEYED)
    assert (replay.json(), replay.headers["idempotent-replayed"]) == (original, "true")
    streamed = answer(second, True, extra_headers=KEYED, user="ann")
    assert streamed["text"] == original["choices"][0]["message"]["content"]
    assert streamed["ran"] == original["server_tool_calls"]
    assert (len(model.seen), len(api.seen)) == (2, 1)

    with pytest.raises(openai.UnprocessableEntityError):
        answer(second, extra_headers=KEYED, user="ann", temperature=0)
    second.ask(extra_headers=KEYED, user="someone else")
    assert len(api.seen) == 2


def test_requests_with_one_key_wait_for_one_run(pair, model, api, background):
    gate = Gate()
    model.script(Say(calls=[refund()], pause=gate), "Done.")
    asked = [background(answer, gateway, stream, extra_headers=KEYED) for gateway in pair for stream in (True, False)]
    eventually(lambda: sum(gateway.open_runs() for gateway in pair) == 4)
    gate.open()
    assert [got.result()["text"] for got in asked] == ["Done."] * 4
    assert (len(model.seen), len(api.seen)) == (2, 1)


@pytest.mark.parametrize("ending", ["error", "disconnect"])
def test_a_run_that_ends_before_any_write_frees_its_key(serve, model, api, ending):
    gateway = serve(shop(api))
    model.script(calls(order()), REFUSAL if ending == "error" else never, "Fine.")
    if ending == "error":
        with pytest.raises(openai.BadRequestError):
            gateway.ask(extra_headers=KEYED)
    else:
        with leaving(gateway, headers=KEYED):
            eventually(lambda: len(model.seen) == 2)
        idle(gateway)
    assert answer(gateway, extra_headers=KEYED, temperature=0)["text"] == "Fine."


def test_a_request_that_waits_for_its_keys_run_makes_few_round_trips_to_the_store(tmp_path):
    async def scenario(world):
        world.api_time, round_trips = lambda: 20, []
        tries = [world.replica().send(Intent("ann", key="k")) for _ in range(2)]
        await asyncio.sleep(5)
        world.store_fails = lambda: round_trips.append(1)
        await asyncio.sleep(10)
        assert 0 < len(round_trips) < 15 * 10
        assert [(await each).shown for each in tries] == [{"ticket-1"}] * 2

    simulate(configure(tmp_path), scenario)
