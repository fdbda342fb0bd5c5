"""Sentinel, Cluster, and one address with shards behind it."""

import asyncio
from asyncio import gather
from contextlib import suppress
from functools import partial

import pytest

from gateway.store.base import Claim, NotApplied, StoreError
from tests.harness.backend import until
from tests.harness.redis import cluster_settings, form_cluster, is_formed, wait_until


async def retried(operation):
    """The operation's result, once the store is reachable again."""

    async def attempt():
        with suppress(StoreError):
            return await operation()

    return await until(attempt)


async def test_a_sentinel_that_is_down_is_reported_without_its_password(connect, start_redis, caplog):
    (gone := start_redis()).stop()
    await connect(f"redis+sentinel://:hunter2@127.0.0.1:{gone.port}/main?sentinel_password=hunter2").check()
    assert "No master found" in caplog.text
    assert "hunter2" not in caplog.text


async def test_one_address_that_enforces_slots_serves_concurrent_operations(connect, start_redis):
    form_cluster([server := start_redis(*cluster_settings())])
    store, names = connect(server.url), [str(n) for n in range(300)]
    claims = [Claim("w", 100, 600_000, 1), Claim("s", 500, 0, 1)]
    for name in names:
        store.put(name, name.encode(), 600)
        store.enter("i", name, b"", 600)
    verdicts = await gather(*(store.charge(claims, name, 600) for name in names))
    assert sum(verdict.granted for verdict in verdicts) == 100
    server.client.script_flush()
    assert [record.value.decode() for record in await gather(*map(store.get, names))] == names
    assert [entry.member for entry in await store.entries("i")] == names
    with server.frozen(), pytest.raises(StoreError):
        await gather(*map(store.get, names[:9]))
    assert (await retried(lambda: store.get("20"))).value == b"20"


@pytest.mark.parametrize("planned", [False, True])
async def test_after_a_sentinel_failover_the_new_master_is_used_and_has_the_charges(connect, start_redis, planned):
    # Sentinel cannot demote this master, so after a planned failover it takes writes for as long as they are sent.
    master = start_redis("repl-diskless-sync-delay 0", 'rename-command SLAVEOF ""', 'rename-command REPLICAOF ""')
    replica = start_redis(f"replicaof 127.0.0.1 {master.port}")
    wait_until(lambda: replica.client.info()["master_link_status"] == "up", "replication")
    watch = [f"sentinel monitor main 127.0.0.1 {master.port} 1", "sentinel down-after-milliseconds main 600000"]
    sentinel = start_redis(*watch, sentinel=True)
    sentinel.client.execute_command("SENTINEL", "DEBUG", "tilt-period", 1)  # after a stall it would do nothing for 30 s
    replicas = sentinel.client.sentinel_slaves
    wait_until(lambda: [known["master-link-status"] for known in replicas("main")] == ["ok"], "Sentinel")
    (gone := start_redis()).stop()
    store = connect(f"redis+sentinel://127.0.0.1:{gone.port},127.0.0.1:{sentinel.port}/main")
    claims = [Claim("w", 1, 600_000, 1)]
    assert (await store.charge(claims)).granted
    wait_until(lambda: replica.client.exists("toolway:{limits}:w"), "the charge to reach the replica")

    if not planned:
        master.stop()
    wait_until(lambda: sentinel.client.sentinel_failover("main"), "Sentinel to begin")
    wait_until(lambda: sentinel.client.sentinel_master("main")["port"] == replica.port, "the failover")

    async def writes_reach_the_new_master():
        await retried(lambda: store.put("after", b"v", 600))
        return replica.client.exists("toolway:record:after")

    await until(writes_reach_the_new_master)
    assert not (await store.charge(claims)).granted


async def test_a_cluster_serves_every_operation_through_a_slot_move_and_node_failures(connect, start_redis, caplog):
    nodes = [start_redis(*cluster_settings(), aof=True) for _ in range(3)]
    form_cluster(nodes)
    formed = partial(is_formed, nodes)
    url = "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in nodes[:2])
    one, other = connect(url), connect(url)
    await one.check()
    names = [f"{{{n}" for n in range(300)]
    await gather(*(one.put(name, name.encode(), 600) for name in names))
    assert all(node.client.dbsize() > 50 for node in nodes)
    await gather(*(one.enter(name, member, b"", 600) for name in ["}", *names[:9]] for member in "ba"))
    assert [entry.member for entry in await other.entries("}")] == ["b", "a"]
    await gather(*(one.record("t", f"{n}" * 20, b"%d" % n, ["tag"], 600, False) for n in range(3)))
    assert await other.scan("t", "tag", "0", "g", 9) == [b"2", b"1", b"0"]
    await one.schedule("q", "m", 0)
    assert len(await other.lease("q", 9, 600)) == 1
    claims = [Claim("a", 100, 600_000, 1), Claim("b", 500, 600_000, 1), Claim("slots", 500, 0, 1)]
    verdicts = await gather(*(store.charge(claims, str(n), 600) for n, store in enumerate([one, other] * 200)))
    assert sum(verdict.granted for verdict in verdicts) == 100
    assert ["appendfsync" in message for message in caplog.messages] == [True]

    with pytest.raises(NotApplied, match=r"use redis\+cluster://"):
        await gather(*map(connect(nodes[0].url).get, names))

    # The limits' slot moves to another node, with what it has counted.
    [source] = [node for node in nodes if node.client.keys("*{limits}*")]
    target = nodes[nodes.index(source) - 1]
    slot = source.client.execute_command("CLUSTER KEYSLOT", "limits")
    source_id, target_id = (node.client.execute_command("CLUSTER MYID") for node in (source, target))
    target.client.execute_command("CLUSTER SETSLOT", slot, "IMPORTING", source_id)
    source.client.execute_command("CLUSTER SETSLOT", slot, "MIGRATING", target_id)
    keys = source.client.execute_command("CLUSTER GETKEYSINSLOT", slot, 100)
    source.client.migrate("127.0.0.1", target.port, keys, 0, 5000)
    for node in (target, *nodes):
        node.client.execute_command("CLUSTER SETSLOT", slot, "NODE", target_id)
    assert not (await one.charge(claims, "late", 600)).granted

    await asyncio.to_thread(nodes[0].restart)
    await asyncio.to_thread(wait_until, formed, "the node to rejoin")
    assert all(await gather(*(one.get(name) for name in names)))

    # With one node down, what the others hold is still served.
    for down in nodes:
        down.stop()
        for _ in range(2):
            found = await gather(*(one.get(name) for name in names), return_exceptions=True)
            assert 50 < sum(isinstance(result, StoreError) for result in found) < 150
        down.start()
        wait_until(formed, "the node to rejoin")
    records = await retried(lambda: gather(*(one.get(name) for name in names)))
    assert [record.value.decode() for record in records] == names
