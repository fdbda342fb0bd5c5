"""A direct write reaches its API once, through cut connections, shutdowns and dead replicas."""

import asyncio
import signal

import pytest
from aiohttp import web

from tests.direct.clients import DIRECT_KEYS, NEW, OLD, WAYS, call, catch_up, cut_off, every_way, post
from tests.harness.approvals import decide, pending, trail
from tests.harness.backend import PATIENCE, Gate, eventually, until
from tests.harness.intents import Intent
from tests.harness.shop import held, shop
from tests.harness.simulation import configure, simulate


@every_way
async def test_a_write_outlives_its_client_and_is_not_repeated(serve, api, way):
    api.on("POST /refund", held(gate := Gate(), {"refund": 1}))
    first, second = serve(shop(api), keys=DIRECT_KEYS), serve(shop(api), keys=DIRECT_KEYS)
    with cut_off(first, way):
        eventually(lambda: api.seen)
    catch_up(first)
    assert (await call(second, way))[0] == "possible_duplicate"
    gate.open()
    eventually(lambda: [entry["status"] for entry in trail(second, kind="write")] == ["ok"])
    for other in WAYS:
        status, text = await call(first, other)
        assert status == "possible_duplicate" and "may already have happened" in text
    assert (len(api.seen), api.abandoned) == (1, [])

    assert (await call(second, way, arguments={"why": "late"}))[0] == "ok"


@pytest.mark.parametrize(("wait", "writes"), [(50, 1), (70, 2)])
def test_an_equal_call_is_refused_for_a_minute_after_a_disconnect(tmp_path, wait, writes):
    async def scenario(world):
        def sign_up():
            return world.replica().post(Intent("ann"), "/v1/tools/sign_up", {"arguments": {"note": "the same"}})

        first = sign_up()
        await asyncio.sleep(0.5)  # the API takes a second
        first.close()
        await asyncio.sleep(wait)
        assert ((await sign_up()).refused, len(world.writes)) == (writes == 1, writes)

    simulate(configure(tmp_path, key={"direct": True}), scenario)


@every_way
async def test_with_an_idempotency_key_the_retry_after_a_disconnect_gets_the_result(serve, api, way):
    api.on("POST /refund", held(gate := Gate(), {"refund": 1}))
    gateway = serve(shop(api), keys=DIRECT_KEYS)
    with cut_off(gateway, way, once="k"):
        eventually(lambda: api.seen)
    retry = asyncio.create_task(call(gateway, way, once="k"))
    await until(lambda: gateway.open_runs() == 2)
    gate.open()
    assert await retry == ("ok", '{"refund": 1}')
    assert len(api.seen) == 1


def test_an_idempotency_key_names_one_call_of_one_caller(serve, api, store_url, background):
    replicas = [serve(shop(api), keys=DIRECT_KEYS, store=store_url) for _ in range(2)]
    replies = [each.result() for each in [background(post, replicas[n % 2], once="k", user="ann") for n in range(8)]]
    assert len({reply.text for reply in replies}) == len(api.seen) == 1
    assert sum("idempotent-replayed" in reply.headers for reply in replies) == 7
    assert post(replicas[0], arguments={"why": "other"}, once="k", user="ann").status_code == 422
    assert post(replicas[0], once="k", user="bob").json()["result"] == '{"refund": 2}'


def test_a_failed_write_frees_its_key_and_a_write_in_doubt_does_not(serve, api):
    gateway = serve(shop(api), keys=DIRECT_KEYS)
    api.on("POST /refund", web.Response(status=400))
    assert post(gateway, once="k").json()["status"] == "failed"
    api.on("POST /refund", lambda seen: seen.drop())
    assert [post(gateway, once="k").json()["status"] for _ in range(2)] == ["unknown"] * 2
    assert post(gateway, user="ann").json()["status"] == "unknown"
    refused = post(gateway, user="ann")
    assert (refused.status_code, refused.headers["x-should-retry"]) == (424, "false")
    assert len(api.seen) == 3


def test_a_write_in_doubt_is_settled_by_a_retry_if_the_api_is_idempotent(serve, api):
    gateway = serve(shop(api, refund={"idempotent": True}), keys=DIRECT_KEYS)
    api.on("POST /refund", lambda seen: seen.drop())
    assert post(gateway, once="k").json()["status"] == "unknown"
    api.on("POST /refund", {"refund": 1})
    assert post(gateway, once="k").json()["status"] == "ok"
    assert len({seen.headers["idempotency-key"] for seen in api.seen}) == 1


def test_a_retry_under_its_key_takes_up_the_same_approval(serve, api, background):
    gateway = serve(shop(api, refund={"approval": ["ops"]}), keys=DIRECT_KEYS)
    with cut_off(gateway, "http", once="k"):
        (approval,) = eventually(lambda: pending(gateway))
    eventually(lambda: not pending(gateway)[0]["caller_waiting"])
    decide(gateway, approval)
    assert post(gateway, once="k").json()["approval_id"] == approval["id"]
    assert len(api.seen) == 1


async def test_a_killed_replicas_writes_are_not_repeated(serve, api):
    api.on("POST /refund", held(gate := Gate(), {}))
    doomed, survivor = serve(shop(api), keys=DIRECT_KEYS, process=True), serve(shop(api), keys=DIRECT_KEYS)
    with cut_off(doomed, NEW), cut_off(doomed, OLD, once="k"):
        eventually(lambda: len(api.seen) == 2)
        doomed.kill()
    gate.open()
    endings = await asyncio.gather(*(call(survivor, way, once=once) for once in (None, "k") for way in WAYS))
    assert [status for status, _ in endings] == ["possible_duplicate"] * 3 + ["unknown"] * 3
    assert len(api.seen) == 2


async def test_a_shutdown_waits_for_writes_and_delivers_their_results(serve, api):
    api.on("POST /refund", held(gate := Gate(), {"refund": 1}))
    api.on("GET /order", held(Gate(), {}))
    gateway = serve(shop(api), keys=DIRECT_KEYS, process=True, shutdown_timeout="0.1s")
    calls = asyncio.gather(*(call(gateway, way, arguments={"why": way}) for way in WAYS))
    read = asyncio.create_task(call(gateway, "http", "get_order", {"id": "A"}))
    await until(lambda: len(api.seen) == 4)
    gateway.process.send_signal(signal.SIGTERM)
    assert (await read)[0] == "shutting_down"  # so the time is up
    gate.open()
    assert await calls == [("ok", '{"refund": 1}')] * 3
    assert gateway.process.wait(PATIENCE) == 0
    assert sorted(line["operation"] for line in gateway.log("run")) == ["mcp", "mcp", "tool", "tool"]
