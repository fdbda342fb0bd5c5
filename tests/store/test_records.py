"""Records and their logs, on both stores."""

from asyncio import gather

from gateway.store.base import Tail
from tests.store.helpers import outlive


async def test_a_record_is_written_only_over_the_expected_version(store):
    assert await store.get("k") is None
    first = await store.put("k", b"\xff\x00one", 60, expect="")
    assert await store.put("k", b"late", 60, expect="") is None
    record = await store.get("k")
    assert (record.value, record.version) == (b"\xff\x00one", first)
    second = await store.put("k", b"", 60, expect=first)
    assert await store.put("k", None, 60, expect=first) is None
    assert (await store.get("k")).value == b""
    third = await store.put("k", None, 60, expect=second)
    assert await store.get("k") is None
    assert await store.put("k", b"x", 60, expect=third) is None
    assert len({first, second, third, await store.put("k", b"again", 60, expect=""), None}) == 5


async def test_one_of_many_replicas_wins_a_race(connect, store_url):
    replicas = [connect(store_url) for _ in range(4)]
    versions = await gather(*(replica.put("k", b"mine", 60, expect="") for replica in replicas * 25))
    assert [version for version in versions if version] == [(await replicas[0].get("k")).version]


async def test_a_log_is_written_with_its_head_or_not_at_all(store):
    assert await store.tail("k", 0) is None
    first = await store.put("k", b"head", 60)
    assert await store.tail("k", 0) == Tail(b"head", first, [])
    second = await store.append("k", b"two", [b"a", b""], 0, 60, first)
    late, third = await gather(
        store.append("k", b"late", [b"x", b"y", b"z"], 1, 60, first),
        store.append("k", b"three", [b"b", b"\xff"], 1, 60, second),
    )
    assert late is None
    assert await store.tail("k", 1) == Tail(b"three", third, [b"b", b"\xff"])
    assert (await store.tail("k", 3)).entries == []
    assert (await store.get("k")).value == b"three"
    await store.put("k", b"four", 60)
    assert (await store.tail("k", 0)).entries == [b"a", b"b", b"\xff"]


async def test_a_log_is_deleted_or_expires_with_its_record(store):
    await gather(store.append("deleted", b"", [b"old"], 0, 60, ""), store.append("expired", b"", [b"old"], 0, 0.02, ""))
    await store.put("deleted", None, 0)
    await outlive(store, 0.02)
    for key in ("deleted", "expired"):
        version = await store.put(key, b"new", 60, "")
        assert await store.tail(key, 0) == Tail(b"new", version, [])
