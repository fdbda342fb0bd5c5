"""What is particular to the Redis store: round trips, outages, its URL and its settings."""

import asyncio
import time
from asyncio import gather

import pytest

from gateway.config.store import StoreConfig
from gateway.store.base import Claim, NotApplied, StoreError
from gateway.store.open import open_store


async def test_operations_started_together_take_one_round_trip_and_every_key_expires(connect, redis_server):
    store = connect(redis_server.url)
    await store.get("connect")
    before = redis_server.round_trips()
    await gather(
        store.put("k", b"v", 60),
        store.enter("i", "m", b"v", 60),
        store.count("c", {"n": 1}, 60),
        store.schedule("q", "m", 0),
        store.record("t", "0" * 20, b"v", ["tag"], 60, False),
        *(store.charge([Claim("w", 99, 60_000, 1), Claim("s", 99, 0, 1)], str(n), 60) for n in range(50)),
    )
    assert redis_server.round_trips() == before + 1
    lives = [redis_server.client.pttl(key) for key in redis_server.client.scan_iter()]
    assert len(lives) == 11
    assert min(lives) > 0


async def test_an_outage_fails_each_operation_and_is_logged_once(connect, redis_server, caplog):
    store = connect(redis_server.url)
    await store.put("k", b"kept", 60)
    redis_server.stop()
    for _ in range(3):
        with pytest.raises(StoreError):
            await store.get("k")
    assert store.errors == 3
    redis_server.start()
    assert (await store.get("k")).value == b"kept"
    assert [message.split(":")[0] for message in caplog.messages] == ["The store is unreachable", "The store is back."]


async def test_a_restart_or_lost_script_while_idle_fails_nothing(connect, redis_server):
    store = connect(redis_server.url)
    await store.count("c", {"n": 1}, 60)
    await asyncio.to_thread(redis_server.restart)
    await store.count("c", {"n": 1}, 60)
    redis_server.client.script_flush()
    assert await store.counts("c") == {"n": 2}
    assert store.errors == 0


async def test_a_hung_redis_fails_all_who_wait_and_nothing_is_applied_twice(connect, redis_server):
    store = connect(redis_server.url)
    await store.get("connect")
    with redis_server.frozen():
        sent = store.count("c", {"sent": 1}, 60)
        await asyncio.sleep(0)  # in which that batch leaves
        queued = store.count("c", {"queued": 1}, 60)
        assert [type(error) for error in await gather(sent, queued, return_exceptions=True)] == [StoreError, NotApplied]
        assert store.errors == 1
    assert await store.counts("c") in ({"sent": 1}, {})


async def test_time_in_which_the_event_loop_was_blocked_is_not_held_against_redis(connect, redis_server):
    store = connect(redis_server.url)
    await store.put("k", b"v", 60)
    with redis_server.frozen():
        reading = store.get("k")
        for _ in range(5):
            await asyncio.sleep(0)
            time.sleep(0.25)
        assert not reading.done()
    assert (await reading).value == b"v"


async def test_a_newer_format_is_refused(connect, redis_server):
    running = connect(redis_server.url)
    await running.get("k")
    redis_server.client.set("toolway:format", 3)
    with pytest.raises(StoreError, match="newer Toolway"):
        await running.put("k", b"v", 60)
    with pytest.raises(NotApplied, match=r"format 3.*upgrade"):
        await connect(redis_server.url).put("k", b"v", 60)
    assert redis_server.client.keys() == [b"toolway:format"]


async def test_check_warns_of_what_may_lose_data(connect, redis_server, start_redis, caplog):
    await connect(redis_server.url).check()
    assert "appendfsync" in caplog.messages[0]
    caplog.clear()
    redis_server.client.config_set("appendfsync", "always")
    await connect(redis_server.url).check()
    assert not caplog.messages
    await connect(start_redis("maxmemory 100mb", "maxmemory-policy volatile-lru").url).check()
    assert ["evict" in caplog.messages[0], "AOF" in caplog.messages[1]] == [True, True]


async def test_the_url_gives_user_password_and_database_and_a_wrong_password_is_not_logged(
    connect, redis_server, caplog
):
    redis_server.client.execute_command("ACL SETUSER gateway on >p@ss/word ~toolway:* +@all")
    address = f"127.0.0.1:{redis_server.port}"
    await connect(f"redis://gateway:p%40ss%2Fword@{address}/3").put("k", b"v", 60)
    assert list(redis_server.client.info("keyspace")) == ["db3"]
    await connect(f"redis://gateway:mistaken@{address}").check()
    assert "invalid username-password" in caplog.text
    assert "mistaken" not in caplog.text


async def test_check_warns_of_what_it_cannot_check(connect, redis_server, caplog):
    for refused, unknown in [
        ("-config", "has appendfsync always,"),
        ("-info", "noeviction, appendonly yes, appendfsync"),
    ]:
        redis_server.client.execute_command("ACL SETUSER managed on >secret ~* +@all -config", refused)
        store = connect(f"redis://managed:secret@127.0.0.1:{redis_server.port}")
        await store.check()
        assert await store.put("k", b"v", 60, content=True)
        [warning] = caplog.messages
        assert "cannot be checked" in warning
        assert unknown in warning
        caplog.clear()


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("postgres://:hunter2@host", "must start with"),
        ("redis://:hunter2@host:port", "NAME:PORT"),
        ("redis://:hunter2/x@host", "percent-encoded"),
        ("redis://:hunter2@a,b", "sentinel"),
        ("redis://:hunter2@host/main", "number"),
        ("redis://host?password=hunter2", "options"),
        ("redis+sentinel://:hunter2@host", "master's name"),
        ("redis+cluster://:hunter2@host/1", "only database 0"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, complaint):
    with pytest.raises(ValueError, match=complaint) as raised:
        open_store(StoreConfig.model_construct(url=url))
    assert "hunter2" not in str(raised.value)


async def test_an_index_lives_no_longer_than_the_members_that_are_left(connect, redis_server):
    store = connect(redis_server.url)
    await store.enter("i", "long", b"1", 1800)
    await store.enter("i", "short", b"1", 60)
    await store.enter("i", "long", None, 0)
    lives = [redis_server.client.ttl(key) for key in redis_server.client.keys("*index*")]
    assert len(lives) == 3
    assert all(0 < life <= 60 for life in lives)
