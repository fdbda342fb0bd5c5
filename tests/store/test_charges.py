"""Sliding windows and concurrency slots, on both stores."""

import random
from asyncio import gather, sleep

from gateway.store.base import Claim
from tests.store.helpers import MINUTE, outlive, used


async def test_a_charge_is_all_or_none(store):
    claims = [Claim("wide", 100, MINUTE, 10), Claim("slots", 5, 0, 1), Claim("narrow", 2, MINUTE, 1)]
    verdicts = await gather(*(store.charge(claims, f"lease{n}", 60) for n in range(4)))
    assert [verdict.granted for verdict in verdicts] == [True, True, False, False]
    assert [level.used for level in verdicts[-1].levels] == [20, 2, 2]
    assert [bool(level.wait_ms) for level in verdicts[-1].levels] == [False, False, True]


async def test_a_refused_charge_fits_after_the_stated_wait(store):
    claim = Claim("w", 1, 300, 1)
    _, refused = await gather(store.charge([claim]), store.charge([claim]))
    assert refused.levels[0].wait_ms == refused.levels[0].reset_ms == 300
    await outlive(store, 0.3)
    assert (await store.charge([claim])).granted


async def test_settling_corrects_a_reservation(store):
    stamp = (await store.charge([Claim("w", 100, MINUTE, 80)])).stamp
    await store.settle([Claim("w", 100, MINUTE, -50)], stamp)
    assert await used(store, "w") == 30
    await store.settle([Claim("w", 100, MINUTE, 200)], stamp)
    assert await used(store, "w") == 230
    assert not (await store.charge([Claim("w", 100, MINUTE, 1)])).granted


async def test_settling_an_expired_reservation_leaves_newer_charges_alone(store):
    stamp = (await store.charge([Claim("w", 100, 200, 80)])).stamp
    await outlive(store, 0.2)
    *_, verdict = await gather(  # one batch, which is applied at one moment
        store.charge([Claim("w", 100, 200, 60)]),
        store.settle([Claim("w", 100, 200, -80)], stamp),
        store.charge([Claim("w", 100, 200, 0)]),
    )
    assert verdict.levels[0].used == 60


async def test_slots_are_renewed_and_freed(store):
    claim = Claim("s", 1, 0, 1)
    await gather(store.charge([claim], "first", 0.05), store.renew("s", ["first"], 60))
    await outlive(store, 0.05)
    assert not (await store.charge([claim], "second", 60)).granted
    await store.renew("s", ["first"], 0)
    assert (await store.charge([claim], "second", 60)).granted


async def test_under_overload_no_window_holds_more_than_its_size_and_room_comes_back_on_time(connect, store_url):
    """Judged by the store's own stamps, so a slow machine changes nothing."""
    size, span = 50, 400_000
    verdicts = []

    async def keep_charging(store, seed):
        rng, burst = random.Random(seed), size + 1  # the first fills the window, however slow the rest are
        while sum(verdict.granted for verdict in verdicts) <= 3 * size:
            verdicts.extend(await gather(*(store.charge([Claim("w", size, span // 1000, 1)]) for _ in range(burst))))
            burst = rng.randint(1, 4)
            await sleep(rng.random() / 100)

    await gather(*(keep_charging(connect(store_url), seed) for seed in range(3)))
    granted = [verdict.stamp for verdict in verdicts if verdict.granted]
    refused = {verdict.stamp for verdict in verdicts if not verdict.granted}
    assert max(sum(end - span < stamp <= end for stamp in granted) for end in granted) == size
    # A refusal needs a full window, at most 2% longer than the real one: so 98% of the rate gets through.
    assert min(sum(end - span * 1.02 < stamp <= end for stamp in granted) for end in refused) >= size


async def test_a_burst_that_takes_many_batches_is_charged_exactly(store):
    verdicts = await gather(*(store.charge([Claim("w", 100, 3_600_000, 1)]) for _ in range(5000)))
    assert sum(verdict.granted for verdict in verdicts) == 100
