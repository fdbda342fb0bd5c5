"""What holds for every operation on both stores: expiry, names, order and batching."""

import gc
import random
from asyncio import gather, sleep

import pytest

from gateway.store.base import Claim, NotApplied
from tests.store.helpers import MINUTE, members, outlive, used


async def test_everything_expires(store):
    await gather(
        store.put("k", b"v", 0.05),
        store.enter("i", "brief", b"", 0.05),
        store.enter("i", "lasting", b"", 60),
        store.count("c", {"n": 1}, 0.05),
        store.charge([Claim("window", 1, 50, 1), Claim("slots", 1, 0, 1)], "lease", 0.05),
    )
    await outlive(store, 0.05)
    assert await store.get("k") is None
    assert await store.put("k", b"new", 60, expect="")
    assert members(await store.entries("i")) == ["lasting"]
    await store.enter("i", "brief", b"", 60)
    assert members(await store.entries("i")) == ["lasting", "brief"]
    assert await store.counts("c") == {}
    assert (await used(store, "window", 50), await used(store, "slots", 0)) == (0, 0)


async def test_operations_apply_in_order_without_being_awaited(store):
    for number in range(1200):
        store.put("k", b"%d" % number, 60)
        store.count("c", {"n": 1, "big": 2**40, "down": -1}, 60)
    assert (await store.get("k")).value == b"1199"
    assert await store.counts("c") == {"n": 1200, "big": 1200 * 2**40, "down": -1200}


@pytest.mark.parametrize("name", ["", "}{", "é \n'\"\0;--"])
async def test_any_text_is_a_name_and_kinds_do_not_collide(store, name):
    await gather(store.put(name, b"r", 60), store.enter(name, name, b"e", 60), store.count(name, {name: 1}, 60))
    assert (await store.get(name)).value == b"r"
    assert members(await store.entries(name)) == [name]
    assert await store.counts(name) == {name: 1}


async def test_prefixes_keep_gateways_apart(connect, store_url):
    one, other = connect(store_url, prefix="one"), connect(store_url, prefix="other")
    claims = [Claim("w", 1, MINUTE, 1), Claim("s", 1, 0, 1)]
    await gather(one.put("k", b"", 60), one.enter("i", "m", b"", 60), one.count("c", {"n": 1}, 60))
    assert (await one.charge(claims, "a", 60)).granted
    assert (await other.charge(claims, "b", 60)).granted
    assert await gather(other.get("k"), other.entries("i"), other.counts("c")) == [None, [], {}]


async def test_large_values_that_are_written_together_come_back_whole(store):
    values = [random.Random(seed).randbytes(3 << 20) for seed in range(5)]
    await gather(*(store.put(str(at), value, 60) for at, value in enumerate(values)))
    records = await gather(*(store.get(str(at)) for at in range(5)))
    assert [record.value == value for record, value in zip(records, values, strict=True)] == [True] * 5


async def test_cancelling_one_operation_stops_neither_it_nor_the_rest_of_its_batch(store):
    abandoned, kept = store.put("a", b"1", 60), store.put("b", b"2", 60)
    await sleep(0)
    abandoned.cancel()
    assert await kept
    assert (await store.get("a")).value == b"1"


async def test_close_finishes_what_was_started_and_later_failures_are_silent(connect, store_url, caplog):
    store = connect(store_url)
    store.put("k", b"last words", 60)
    await store.close()
    store.put("k", b"nobody waits for this", 60)
    gc.collect()
    with pytest.raises(NotApplied):
        await store.get("k")
    assert (await connect(store_url).get("k")).value == b"last words"
    assert not caplog.records


async def test_a_counter_that_overflows_fails_nothing_in_its_batch(store):
    await gather(store.count("c", {"n": 10**30}, 60), *(store.count("c", {"n": 2**53}, 60) for _ in range(2100)))
    assert (await store.counts("c"))["n"] > 2**62
    assert store.errors == 0
