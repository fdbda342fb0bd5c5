"""Limits and usage as clients meet them."""

import openai
import pytest
from aiohttp import web

from tests.harness.backend import Gate, eventually
from tests.harness.gateway import service, tool
from tests.harness.model import Say, call, calls
from tests.harness.telemetry import Page
from tests.limits.helpers import ADMIN, APP, BODY, bearer, burst, limited, post


def used(gateway):
    return [limit["used"] for limit in gateway.http.get("/v1/usage", headers=bearer()).json()["limits"]]


@pytest.fixture
def shop(api):
    api.on("*", {"status": "sent"})
    tools = {"get_order": tool("GET /orders/{id}", {"id": "string"}), "refund": tool("POST /refunds")}
    return service(api, tools, limits={"calls": "100/min"})


async def test_two_replicas_admit_exactly_100_of_600(serve, store_url, model):
    replicas = [serve(store=store_url, **limited(requests="100/hour")) for _ in range(2)]
    assert await burst(replicas, 600) == {200: 100, 429: 500}
    assert len(model.seen) == 100


def test_a_killed_replicas_slot_comes_back_and_a_live_ones_is_kept(serve, store_url, model):
    doomed = serve(process=True, store=store_url, **limited(concurrent=2))
    survivor = serve(store=store_url, **limited(concurrent=2))
    model.script(Say("Wait.", pause=Gate()), Say("Wait.", pause=Gate()), "Hello.")
    with survivor.client(APP).chat.completions.create(**BODY, stream=True):
        with doomed.client(APP).chat.completions.create(**BODY, stream=True):
            assert post(survivor).status_code == 429
            doomed.kill()
        eventually(lambda: post(survivor).status_code == 200)
        assert used(survivor) == [1]  # the older lease has been renewed


def test_one_slot_is_enough_for_a_client_that_goes_from_replica_to_replica(serve, store_url):
    replicas = [serve(store=store_url, **limited(concurrent=1)) for _ in range(2)]
    assert {post(replica).status_code for replica in replicas * 15} == {200}


def test_the_sdk_waits_as_told_and_gets_through(serve):
    client = serve(**limited(requests="1/500ms")).client(APP, max_retries=1)
    replies = [client.chat.completions.with_raw_response.create(**BODY) for _ in range(2)]
    assert [reply.headers["x-ratelimit-remaining-requests"] for reply in replies] == ["0", "0"]


def test_a_key_with_limits_gets_503_while_redis_is_down_or_hung(serve, redis_server):
    gateway = serve(store=redis_server.url, **limited(requests="100/hour"))
    assert post(gateway).status_code == 200
    redis_server.stop()
    assert post(gateway).json()["error"]["code"] == "store_unavailable"
    assert post(gateway, ADMIN).status_code == gateway.http.get("/readyz").status_code == 200
    redis_server.start()
    assert post(gateway).headers["x-ratelimit-remaining-requests"] == "98"
    with redis_server.frozen():
        assert post(gateway).status_code == 503
    eventually(lambda: post(gateway).status_code == 200)


def test_on_error_allow_lets_requests_and_reads_through_but_no_write(serve, redis_server, model, api, shop):
    gateway = serve(shop, store={"url": redis_server.url, "on_error": "allow"}, **limited(requests="100/min"))
    redis_server.stop()
    model.script(calls(call("get_order", id="A")), calls(call("refund")), "Done.")
    post(gateway)
    assert [seen.method for seen in api.seen] == ["GET"]
    metrics = Page(gateway.http.get("/metrics", headers=bearer(ADMIN)).text)
    assert metrics.sum("store_errors_total") > 0
    assert metrics.sum("waived_checks_total") > 0
    assert gateway.http.get("/readyz").is_success


def test_limits_take_one_round_trip_for_each_step_and_none_for_a_key_without_them(serve, redis_server, model, shop):
    gateway = serve(shop, store=redis_server.url, **limited(requests="100/min", tokens="1M/min"))
    redis_server.client.config_set("slowlog-log-slower-than", 0, "slowlog-max-len", 100_000)

    def trips(key):
        redis_server.client.slowlog_reset()
        assert post(gateway, key).status_code == 200
        gateway.http.get("/v1/keys", headers=bearer(ADMIN))  # which follows all that the request has started
        commands = [entry["command"] for entry in redis_server.client.slowlog_get(100_000)]
        return sum(command.startswith(b"EVALSHA") and b"{limits}" in command for command in commands)

    trips(APP)  # the script is loaded
    assert (trips(ADMIN), trips(APP)) == (0, 2)
    model.script(calls(*(call("get_order", id=name) for name in "ABC")), "Done.")
    assert trips(APP) == 4  # the request, its three calls, the second round, and settling


@pytest.mark.parametrize("stream", [False, True])
def test_a_run_that_spends_its_allowance_midway_says_so(serve, model, shop, stream):
    gateway = serve(shop, **limited(tokens="1000/min"))
    heavy = {"prompt_tokens": 400, "completion_tokens": 100, "total_tokens": 500}
    model.script(lambda seen: Say(calls=[call("get_order", id="A")], usage=heavy))
    with pytest.raises(openai.APIError, match="key app: tokens 1000/min"):
        gateway.ask(APP, stream=stream)
    assert len(model.seen) == 2
    assert used(gateway) == [1000]


def test_usage_adds_up_across_replicas_and_a_key_sees_only_its_own(serve, store_url, model, shop):
    config = {"store": store_url, "prices": {"up/m": {"input": 100, "output": 200}}, **limited(cost="5/day")}
    one, other = serve(shop, **config), serve(shop, **config)
    model.script(calls(call("get_order", id="A")), "Done.")
    for gateway, key in [(one, APP), (other, APP), (other, ADMIN)]:
        gateway.ask(key)

    def read(key, /, **query):
        return other.http.get("/v1/usage", headers=bearer(key), params=query)

    eventually(lambda: sum(row["requests"] for row in read(ADMIN).json()["data"]) == 3)
    own = read(APP).json()
    [row], [limit] = own["data"], own["limits"]
    assert [row[name] for name in ("key", "model", "requests", "tokens", "tool_calls")] == ["app", "m", 2, 45, 1]
    assert (row["cost"], limit["used"], limit["remaining"]) == (0.006, 0.006, 4.994)
    assert read(ADMIN, key="app").json()["data"] == [row]
    assert [read(APP, key="ops").status_code, read(APP, days=0).status_code, read("x").status_code] == [403, 400, 401]


def test_clients_are_told_not_to_retry_after_a_long_wait(serve, model):
    gateway = serve(**limited(requests="2/day"))
    model.script(
        web.Response(status=429, headers={"retry-after": "30"}),
        web.Response(status=429, headers={"retry-after": "3600", "x-should-retry": "true"}),
    )
    replies = [post(gateway) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [429] * 3
    assert [reply.headers.get("x-should-retry") for reply in replies] == [None, "false", "false"]
    assert "requests 2/day" in replies[-1].text
