"""Trails, which hold the audit log, on both stores."""

import random
from asyncio import gather

import pytest

from gateway.audit.entries import AuditedRequest, WriteEntry, first_id, new_id
from gateway.audit.search import search
from gateway.audit.trail import AuditTrail
from gateway.config.gateway import GatewayConfig
from gateway.config.settings import Settings
from gateway.store.base import StoreFull
from tests.store.helpers import outlive

SETTINGS = Settings(GatewayConfig.model_validate({"upstreams": {"up": {"base_url": "http://127.0.0.1/v1"}}}))


async def test_an_entry_is_replaced_only_when_asked_and_expires_by_the_stores_clock(store):
    old, new = new_id(5), new_id(4e9)  # from workers whose clocks are decades out
    assert await store.record("t", old, b"final", ["a"], 60, True)
    assert not await store.record("t", old, b"late", ["a"], 60, False)
    await gather(store.record("t", new, b"first", ["a"], 60, False), store.record("t", new, b"\xff", ["a"], 60, True))
    await gather(*(store.record("t", new_id(6), b"brief", ["a"], 0.02, False) for _ in range(5)))
    await outlive(store, 0.02)
    for tag in (None, "a"):
        assert await store.scan("t", tag, "0", "g", 2) == [b"\xff", b"final"]
        assert await store.scan("t", tag, old, new, 2) == [b"final"]
    assert await store.scan("t", "b", "0", "g", 2) == await store.scan("other", "a", "0", "g", 2) == []


async def test_content_never_evicts_a_trail(connect, store_url):
    store = connect(store_url, max_content="10KB")
    await store.record("t", new_id(5), b"x" * 20_000, [], 60, False)
    await gather(*(store.put(str(n), b"y" * 5000, 60, content=True) for n in range(10)))
    assert await store.get("0") is None
    assert len(await store.scan("t", None, "0", "g", 2)) == 1


async def test_a_search_finds_exactly_what_matches(store):
    rng, trail, entries = random.Random(1), AuditTrail(store, SETTINGS), []
    for n in range(2000):
        user, tool, key = (rng.choices("abc", [20, 10, 1])[0] for _ in range(3))
        fields = (f"r{n // 2}", key, None, user, False, tool, None, "c", "gateway", None, AuditedRequest("POST", None))
        entries.append(WriteEntry(new_id(rng.uniform(0, 86_400)), "ok", *fields))
    await gather(*(trail.put(entry, False) for entry in entries))
    entries.sort(key=lambda entry: entry.id, reverse=True)
    for _ in range(30):
        sample, names = rng.choice(entries), ["user", "tool", "key", "kind"] * 3 + ["request_id"]
        filters = {name: sample.field(name) for name in rng.sample(names, rng.randrange(4))}
        low, high = first_id(rng.uniform(-40_000, 40_000)), first_id(rng.uniform(50_000, 120_000))
        expected = [each for each in entries if low <= each.id < high and filters.items() <= each.view().items()]
        assert [entry async for entry in search(store, filters, low, high)] == expected


async def test_a_full_redis_takes_no_new_entry_and_is_still_read(connect, redis_server):
    store, first = connect(redis_server.url), new_id(5)
    await store.record("t", first, b"begun", [], 60, False)
    redis_server.client.config_set("maxmemory", 1)
    with pytest.raises(StoreFull):
        await store.record("t", new_id(6), b"refused", [], 60, False)
    await store.record("t", first, b"ended", [], 60, True)
    assert await store.scan("t", None, "0", "g", 9) == [b"ended"]
