"""The meter: what requests, rounds and tool calls are charged, and when they are refused."""

import asyncio
from asyncio import gather, sleep

import pytest

from gateway.auth.keys import Keys
from gateway.auth.principal import Principal
from gateway.config.gateway import GatewayConfig
from gateway.config.service import ServiceConfig
from gateway.core.errors import ApiError
from gateway.limits import Estimate, Limits, OverLimit, Tokens
from tests.store.helpers import sqlite_only

PRICES = {"up/cheap": {"input": 1, "output": 2}, "up/dear": {"input": 10, "output": 100}}
SMALL = Estimate(10, 10)
CHEAP = ["up/cheap"]


class Replica:
    """The limits of a gateway with two keys in one team. `own` are those of the key `app`."""

    def __init__(self, store, own=(), /, *, user=(), team=(), **settings):
        keys = {
            "app": {"secret": "secret-of-app-123456", "team": "t", "limits": dict(own), "user_limits": dict(user)},
            "peer": {"secret": "secret-of-peer-123456", "team": "t"},
        }
        settings |= {"upstreams": {"up": {"base_url": "http://127.0.0.1"}}, "prices": PRICES, "keys": keys}
        config = GatewayConfig.model_validate({"teams": {"t": {"limits": dict(team)}}, **settings})
        self.keys, self.limits = Keys(config).by_name, Limits(config, store)

    def meter(self, key="app", user=None):
        return self.limits.meter(Principal(self.keys[key], user))

    async def admit(self, estimate=SMALL, targets=CHEAP, **caller):
        meter = self.meter(**caller)
        await meter.admit(estimate, targets)
        return meter

    async def used(self):
        return [row["used"] for row in await self.limits.standing([self.keys["app"]])]


def service(tool=(), **limits):
    tools = {"get": {"description": "Gets.", "request": "GET /", "limits": dict(tool)}}
    return ServiceConfig.model_validate(
        {"service": "s", "base_url": "http://127.0.0.1", "limits": limits, "tools": tools}
    )


async def refusal(awaitable):
    with pytest.raises(OverLimit) as raised:
        await awaitable
    return raised.value


async def test_a_refusal_names_the_limit_that_lasts_longest_and_charges_nothing(store):
    replica = Replica(store, {"requests": ["1/min", "1/hour", "5/60s"], "tokens": "1k/min"})
    first = await replica.admit()
    assert first.headers == {
        "x-ratelimit-limit-requests": "1",
        "x-ratelimit-remaining-requests": "0",
        "x-ratelimit-reset-requests": "1h0m0s",
        "x-ratelimit-limit-tokens": "1000",
        "x-ratelimit-remaining-tokens": "980",
        "x-ratelimit-reset-tokens": "1m0s",
    }
    refused = await refusal(replica.admit())
    assert (refused.status, refused.limit) == (429, "key app: requests 1/hour")
    assert refused.limit in refused.message
    assert 3000 < int(refused.headers["retry-after-ms"]) / 1000 <= int(refused.headers["retry-after"]) <= 3600
    assert refused.headers["x-ratelimit-remaining-tokens"] == "980"
    assert await replica.used() == [1, 1, 20]


async def test_users_teams_and_the_gateway_each_have_their_own_limits(store):
    replica = Replica(store, user={"requests": "1/min"}, team={"requests": "4/min"}, limits={"requests": "9/min"})
    for user in ("ann", "bob", None):
        await replica.admit(user=user)
        assert (await refusal(replica.admit(user=user))).limit == "user of key app: requests 1/min"
    await replica.admit(key="peer", user="ann")
    assert (await refusal(replica.admit(user="cy"))).limit == "team t: requests 4/min"
    standing = await replica.limits.standing(replica.keys.values())
    assert [(row["scope"], row["remaining"]) for row in standing] == [("gateway", 5), ("team t", 0)]


async def test_rounds_are_reserved_then_settled_and_an_unspent_one_is_given_back(store):
    replica = Replica(store, {"tokens": "1000/min", "cost": "1/day"})
    meter = await replica.admit(Estimate(100, 500), ["up/cheap", "up/dear"])
    assert await replica.used() == [600, 0.051]
    assert meter.spent("up/cheap", Tokens(150, 50)) == 0.00025
    await meter.reserve(Estimate(200, 500), CHEAP)
    assert await replica.used() == [900, 0.00145]
    assert meter.close() is None
    meter.close()
    assert await replica.used() == [200, 0.00025]


@sqlite_only
async def test_a_replay_is_admitted_when_the_tokens_are_spent(store):
    replica = Replica(store, {"tokens": "1000/min"})
    meter = await replica.admit()
    meter.spent("up/cheap", Tokens(900, 300))
    meter.close()
    assert (await refusal(replica.admit())).status == 429
    assert (await replica.admit(None, ())).headers["x-ratelimit-remaining-tokens"] == "0"


@sqlite_only
async def test_with_no_maximum_a_round_reserves_what_the_keys_answers_take(store):
    replica = Replica(store, team={"tokens": "1M/min"})
    for tokens in [3000] * 20:
        replica.meter().answer_sizes("up/cheap").add_output(tokens)
    await replica.admit(Estimate(10, choices=2))
    assert await replica.used() == [6010]
    await replica.admit(Estimate(10), key="peer")  # nothing is known of this key's answers
    assert await replica.used() == [6010 + 16_010]


@sqlite_only
async def test_one_long_answer_does_not_lock_a_key_out_of_the_rest_of_its_budget(store):
    replica = Replica(store, {"tokens": "100k/day"})
    meter = await replica.admit(Estimate(10))
    meter.answer_sizes("up/cheap").add_output(60_000)
    meter.spent("up/cheap", Tokens(10, 60_000))
    meter.close()
    await replica.admit(Estimate(10))
    assert (await refusal(replica.admit(Estimate(10)))).status == 429


@sqlite_only
async def test_a_small_limit_can_be_used_up_without_max_tokens(store):
    replica = Replica(store, {"tokens": "500/min"})
    with pytest.raises(OverLimit):
        for _ in range(100):
            meter = await replica.admit(Estimate(5))
            meter.spent("up/cheap", Tokens(5, 5))
            meter.close()
    assert 475 <= (await replica.used())[0] <= 505


@pytest.mark.parametrize("estimate", [Estimate(1001), Estimate(1, 1000), Estimate(1, 10**400)])
@sqlite_only
async def test_what_can_never_fit_is_not_asked_to_retry(store, estimate):
    replica = Replica(store, {"tokens": "1000/min", "cost": "100/day"})
    refused = await refusal(replica.admit(estimate))
    assert (refused.status, refused.retry_after, refused.headers["x-should-retry"]) == (400, None, "false")
    await replica.admit(Estimate(1000))


@sqlite_only
async def test_a_cost_limit_refuses_an_unpriced_fallback(store):
    refused = await refusal(Replica(store, {"cost": "1/day"}).admit(targets=["up/cheap", "up/new"]))
    assert refused.status == 403
    assert "'up/new' has no price" in refused.message


async def test_a_slot_outlasts_a_reload_until_it_is_closed(store):
    meter = await Replica(store, {"concurrent": 1}).admit()
    reloaded = Replica(store, {"concurrent": 1})
    assert (await refusal(reloaded.admit())).limit == "key app: concurrent 1"
    await meter.close()
    assert await reloaded.used() == [0]


@pytest.mark.parametrize("turns", [1, 3, 5, 7, 50])
async def test_cancelling_at_any_moment_leaves_nothing_behind(store, turns):
    replica = Replica(store, {"tokens": "1000/min", "concurrent": 1})
    await replica.used()
    meter, calls = replica.meter(), service(concurrent=1)
    admitting = gather(meter.admit(SMALL, CHEAP), meter.admit_call(calls, "get", False, 0), return_exceptions=True)
    for _ in range(turns):
        await sleep(0)
    admitting.cancel()
    meter.close()
    await asyncio.wait([admitting])
    admitting.exception()
    await replica.used()
    assert await replica.used() == [0, 0]
    (await replica.meter().admit_call(calls, "get", False, 0)).release()


async def test_a_call_is_charged_to_key_service_and_tool_together(store):
    replica = Replica(store, {"tool_calls": "5/min"})
    meter, calls = replica.meter(), service({"calls": "2/min"}, calls="9/min")
    *_, refused = await gather(*(meter.admit_call(calls, "get", False, 5) for _ in range(3)), return_exceptions=True)
    assert refused.limit == "tool get: calls 2/min"
    assert 5 < refused.retry_after <= 60
    assert await replica.used() == [2]


async def test_a_call_waits_for_its_window(store):
    meter, calls = Replica(store).meter(), service(calls="1/100ms")
    await store.put("timer", b"", 0.15)
    await gather(*(meter.admit_call(calls, "get", False, 600) for _ in range(3)))
    assert await store.get("timer") is None  # by the store's clock, more than one window has passed


async def test_a_call_waits_for_a_slot_until_its_timeout(store):
    meter, calls = Replica(store).meter(), service({"concurrent": 1})
    slot = await meter.admit_call(calls, "get", False, 600)
    waiting = asyncio.create_task(meter.admit_call(calls, "get", False, 600))
    assert (await refusal(meter.admit_call(calls, "get", False, 0.05))).limit == "tool get: concurrent 1"
    assert not waiting.done()
    slot.release()
    await waiting
    await meter.close()


async def test_an_unreachable_store_refuses_what_is_limited_and_on_error_allow_waives_all_but_writes(
    connect, redis_server
):
    store, calls = connect(redis_server.url), service(calls="5/s")
    redis_server.stop()
    await Replica(store).admit()
    assert store.errors == 0
    strict = Replica(store, {"concurrent": 1}).meter()
    lenient = await Replica(store, {"concurrent": 1}, store={"url": redis_server.url, "on_error": "allow"}).admit()
    await lenient.admit_call(calls, "get", False, 1)
    assert store.waived == 2
    needs = [
        strict.admit(SMALL, CHEAP),
        strict.admit_call(calls, "get", False, 1),
        lenient.admit_call(calls, "get", True, 1),
    ]
    assert [(type(e), e.status) for e in await gather(*needs, return_exceptions=True)] == [(ApiError, 503)] * 3


async def test_slots_that_could_not_be_freed_in_an_outage_are_free_right_after_it(connect, redis_server):
    replica = Replica(connect(redis_server.url), {"concurrent": 2})
    running = await replica.admit()
    with redis_server.frozen():
        with pytest.raises(ApiError):
            await replica.admit()  # Redis will grant this when it wakes
        await running.close()
    assert await replica.used() == [0]


def test_a_cost_limit_too_large_to_count_is_refused_rather_than_lowered():
    with pytest.raises(ValueError, match="at most 4M"):
        Replica(None, {"cost": "10M/30d"})
