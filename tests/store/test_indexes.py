"""Indexes, which keep their members in order, on both stores."""

from asyncio import gather

from tests.store.helpers import members, outlive


async def test_each_live_member_is_taken_once_and_the_oldest_first(connect, store_url):
    one, other = connect(store_url), connect(store_url)
    await gather(one.enter("i", "expired", b"", 0.01), *(one.enter("i", name, b"", 60) for name in "cba"))
    await outlive(one, 0.01)
    assert await one.take("i") is True
    assert members(await one.entries("i")) == ["b", "a"]
    assert sum(await gather(*(store.take("i") for store in [one, other] * 5))) == 2


async def test_members_entered_together_have_no_negative_age(store):
    *_, entries = await gather(*(store.enter("i", str(n), b"", 60) for n in range(50)), store.entries("i"))
    assert {entry.age for entry in entries} == {0}


async def test_an_index_keeps_the_order_of_first_insertion_across_replicas(connect, store_url):
    one, other = connect(store_url), connect(store_url)
    await gather(*(one.enter("i", name, b"old", 60) for name in "zyx"))
    await other.enter("i", "a", b"old", 60)
    await outlive(one, 0.05)
    await gather(one.enter("i", "z", b"new", 60), one.enter("i", "y", None, 60), one.enter("i", "y", b"back", 60))
    entries = await other.entries("i")
    assert [(e.member, e.value) for e in entries] == [("z", b"new"), ("x", b"old"), ("a", b"old"), ("y", b"back")]
    assert entries[0].age >= 0.045
    assert entries[0].age > entries[-1].age >= 0
    assert members(await other.entries("i", limit=2)) == ["a", "y"]
    assert await other.entries("i", limit=0) == []


async def test_an_index_over_its_keep_loses_its_oldest_live_members(store):
    await gather(store.enter("i", "a", b"", 60), store.enter("i", "b", b"", 60), store.enter("i", "gone", b"", 0.01))
    await outlive(store, 0.01)
    await store.enter("i", "c", b"", 60, keep=3)
    assert members(await store.entries("i")) == ["a", "b", "c"]
    await store.enter("i", "d", b"", 60, keep=2)
    assert members(await store.entries("i")) == ["c", "d"]


async def test_an_index_is_read_in_pages_that_skip_what_has_expired(store):
    await gather(*(store.enter("i", str(n), b"", 60 if n % 100 == 0 else 0.3, None) for n in range(1000)))
    await outlive(store, 0.3)
    await store.enter("i", "998", b"", 60, None)
    pages = [await store.entries("i", 4)]
    while pages[-1]:
        pages.append(await store.entries("i", 4, pages[-1][0].place))
    assert list(map(members, pages)) == [
        ["700", "800", "900", "998"],
        ["300", "400", "500", "600"],
        ["0", "100", "200"],
        [],
    ]
