"""Queues of scheduled work, on both stores."""

from asyncio import gather

from tests.store.helpers import members, outlive


async def test_a_due_member_is_leased_to_one_worker_and_comes_back_if_it_dies(connect, store_url):
    one, other = connect(store_url), connect(store_url)
    assert await one.lease("q", 10, 60) == []
    for member, delay in [("b", 0), ("a", -5), ("moved", 0), ("removed", 0), ("moved", 60), ("removed", None)]:
        assert await one.schedule("q", member, delay)
    assert members(await one.lease("q", 1, 60)) == ["b"]
    races = await gather(*(worker.lease("q", 10, 60) for worker in (one, other) * 3))
    assert [member for leased in races for member in members(leased)] == ["a"]
    await one.schedule("q", "c", 0)
    assert members(await one.lease("q", 10, 0.01)) == ["c"]
    await outlive(one, 0.01)
    assert members(await other.lease("q", 10, 60)) == ["c"]


async def test_a_worker_cannot_remove_what_was_scheduled_while_it_worked(store):
    assert await gather(store.schedule("q", "a", 0, expect=0), store.schedule("q", "a", 60, expect=0)) == [True, False]
    [first] = await store.lease("q", 1, 60)
    await store.schedule("q", "a", 0)
    assert not await store.schedule("q", "a", None, first.due)
    [second] = await store.lease("q", 1, 60)
    assert await store.schedule("q", "a", None, second.due)
    assert await store.schedule("q", "a", 0, expect=0)
