"""Within a run, a write is sent once."""

import pytest
from aiohttp import web

from tests.harness.gateway import service, tool
from tests.harness.intents import SIGN_UP, Intent
from tests.harness.model import call, calls
from tests.harness.retries import REFUSAL, rewording
from tests.harness.shop import answer, both_ways, order, refund, shop
from tests.harness.simulation import configure, simulate


@both_ways
def test_equal_calls_in_a_round_run_once(serve, model, api, stream):
    model.script(calls(refund(), order(), refund(), order()), "Done.")
    assert answer(serve(shop(api)), stream)["statuses"] == ["ok", "ok", "duplicate", "duplicate"]
    write, read, second_write, second_read = model.results()
    assert (len(api.seen), second_read) == (2, read)
    assert second_write.startswith("Not repeated") and second_write.endswith(write)


@pytest.mark.parametrize(
    ("method", "sequential"), [("PUT", False), ("PATCH", False), ("DELETE", False), ("POST", True)]
)
def test_a_write_that_sets_a_state_is_a_duplicate_only_of_the_latest_write(serve, model, api, method, sequential):
    api.on(f"{method} /door", {})
    gateway = serve(service(api, {"door": tool(f"{method} /door", {"to": "string"})}, sequential=sequential))
    for rounds, statuses in [  # each letter is a call, which locks or unlocks
        (["l", "u", "l"], "ok ok ok"),
        (["lul"], "ok ok ok"),
        (["lu", "l"], "ok ok ok"),
        (["l", "ul"], "ok ok ok"),
        (["l", "l", "ll"], "ok duplicate duplicate duplicate"),
        (["ull"], "ok ok duplicate"),
    ]:
        model.script(*(calls(*(call("door", to=to) for to in round)) for round in rounds), "Done.")
        assert answer(gateway)["statuses"] == statuses.split(), rounds
        if rounds != ["ull"] or sequential:  # those two race
            assert (api.seen[-1].query or api.seen[-1].json)["to"] == "l", rounds


def test_a_sequential_service_reads_again_after_a_write(serve, model, api):
    model.script(calls(order(), order(), refund(), order()), "Done.")
    assert answer(serve(shop(api, sequential=True)))["statuses"] == ["ok", "duplicate", "ok", "ok"]


@pytest.mark.parametrize(("reply", "status"), [(400, "failed"), (500, "unknown")])
def test_equal_writes_in_a_round_share_the_first_ones_failure(serve, model, api, reply, status):
    api.on("POST /refund", lambda seen: web.Response(status=reply))
    model.script(calls(refund(), refund(), refund()), "Done.")
    assert (answer(serve(shop(api)))["statuses"], len(api.seen)) == ([status] * 3, 1)


def test_a_write_is_not_repeated_whatever_came_between(serve, model, api):
    model.script(*(calls(made) for made in (refund(), order(), refund(), order(), refund("other"), refund())), "Done.")
    assert answer(serve(shop(api)))["statuses"] == ["ok", "ok", "duplicate", "ok", "ok", "duplicate"]
    first, _, again, _, _, last = model.results()
    assert again.endswith(first) and "between" not in again
    assert "came between: refund." in last and "tell the user" in last
    assert (len(api.sent("POST")), len(api.sent("GET"))) == (2, 2)


def test_a_refused_write_may_be_tried_again(serve, model, api):
    api.on("POST /refund", lambda seen: REFUSAL if len(api.seen) == 1 else {})
    model.script(calls(refund()), calls(refund()), "Done.")
    assert answer(serve(shop(api)))["statuses"] == ["failed", "ok"]


def test_dedupe_can_be_turned_off(serve, model, api):
    model.script(calls(refund(), refund()), calls(refund()), "Done.")
    assert answer(serve(shop(api, refund={"dedupe": False})))["statuses"] == ["ok"] * 3
    assert len(api.seen) == 3


def dropped(seen):
    seen.drop()
    return {}


@pytest.mark.parametrize("fault", [web.Response(status=500), dropped], ids=["5xx", "dropped"])
def test_a_write_in_doubt_blocks_further_calls_to_its_tool(serve, model, api, fault):
    api.on("POST /refund", fault)
    model.script(calls(refund()), calls(refund("again"), order()), "Not sure.")
    assert answer(serve(shop(api)))["statuses"] == ["unknown", "denied", "ok"]
    assert len(api.sent("POST")) == 1
    assert "may have happened" in model.results()[0]


def test_an_idempotent_write_is_sent_again_under_one_key(serve, model, api):
    gateway = serve(shop(api, refund={"idempotent": True}))
    api.on("POST /refund", lambda seen: dropped(seen) if len(api.seen) < 3 else {})
    model.script(rewording)
    assert answer(gateway)["statuses"] == ["ok"]
    assert (len(api.seen), len({seen.headers["idempotency-key"] for seen in api.seen})) == (3, 1)

    api.on("POST /refund", lambda seen: web.Response(status=500 if len(api.seen) == 4 else 409))
    assert answer(gateway)["statuses"] == ["unknown"]


def test_a_read_is_tried_a_bounded_number_of_times(serve, model, api):
    api.on("GET /order", web.Response(status=503))
    model.script(calls(order()), "Down.")
    assert (answer(serve(shop(api)))["statuses"], len(api.seen)) == (["failed"], 3)


def test_a_write_that_times_out_blocks_further_calls_to_its_tool(tmp_path):
    async def scenario(world):
        world.api_time = lambda: 60
        assert (await world.replica().send(Intent("ann"))).statuses == ["unknown", "denied", "denied"]
        assert len(world.writes) == 1

    simulate(configure(tmp_path, SIGN_UP | {"timeout": "5s"}), scenario)
