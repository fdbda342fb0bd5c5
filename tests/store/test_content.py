"""`store.max_content`, and a store that is full."""

import secrets
import sys
from asyncio import gather, sleep
from contextlib import ExitStack, closing

import openai
import psutil
import pytest

from gateway.store.base import Claim, StoreFull
from tests.harness.gateway import second_turn
from tests.harness.model import calling
from tests.harness.redis import RedisServer, cluster_settings, form_cluster
from tests.harness.shop import answer, order, refund, shop
from tests.store.helpers import outlive

ITEM = bytes(100_000)
KEY = "sk-test-0123456789abcdef"


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("redis")
    with ExitStack() as stack:
        sharded = [stack.enter_context(closing(RedisServer(folder, *cluster_settings()))) for _ in range(3)]
        form_cluster(sharded[:1])
        form_cluster(sharded[1:])
        yield {
            "sqlite": f"sqlite:///{folder / 'state.db'}",
            "redis": stack.enter_context(closing(RedisServer(folder))).url,
            "one-node cluster": sharded[0].url,
            "cluster": f"redis+cluster://127.0.0.1:{sharded[1].port}",
        }


@pytest.fixture(params=["sqlite", "redis", "one-node cluster", "cluster"])
def store(request, connect, servers, tmp_path):
    """It has room for three of ITEM."""
    return connect(servers[request.param], prefix=tmp_path.name, max_content="350KB")


async def present(store, *keys):
    """Those of the one-letter keys that have a record, as a string."""
    for _ in range(2):  # on a sharded Redis, accounting and evicting each take a batch
        await store.get("other")
    return "".join(key for key, record in zip(keys, await gather(*map(store.get, keys)), strict=True) if record)


async def test_only_the_least_recently_written_content_is_evicted(store):
    await gather(store.put("j", ITEM * 5, 60), store.enter("i", "audit", ITEM * 5, 60))
    await store.put("a", ITEM, 60, content=True)
    await store.enter("i", "memory", ITEM, 60, content=True)
    await store.append("b", b"", [ITEM], 0, 60, "", content=True)
    await store.put("a", ITEM, 60, content=True)
    await store.put("c", ITEM, 60, content=True)
    assert await present(store, *"jabc") == "jabc"
    assert [entry.member for entry in await store.entries("i")] == ["audit"]
    await store.put("d", ITEM, 60, content=True)
    assert await present(store, *"jabcd") == "jacd"


async def test_content_that_is_gone_or_no_longer_content_takes_no_room(store):
    await store.put("a", ITEM, 60, content=True)
    for write, undo in [
        (lambda: store.put("x", ITEM, 60, content=True), lambda: store.put("x", None, 0)),
        (lambda: store.put("y", ITEM, 60, content=True), lambda: store.put("y", ITEM, 60)),
        (lambda: store.put("z", ITEM, 0.02, content=True), lambda: outlive(store, 0.02)),
        (lambda: store.put("y", ITEM, 60, "stale", content=True), lambda: sleep(0)),
        (lambda: store.enter("i", "m", ITEM, 60, content=True), lambda: store.take("i")),
        (lambda: store.enter("i", "m", ITEM, 60, content=True), lambda: store.enter("i", "n", b"", 60, keep=1)),
    ]:
        await write()
        await undo()
    await gather(store.put("b", ITEM, 60, content=True), store.put("c", ITEM, 60, content=True))
    assert await present(store, *"yabc") == "yabc"


async def test_a_whole_log_counts_and_content_that_could_never_fit_evicts_nothing(store):
    await store.put("a", ITEM, 60, content=True)
    version = await store.append("b", b"", [ITEM] * 2, 0, 60, "")
    version = await store.append("b", b"", [ITEM], 1, 60, version, content=True)
    await store.put("h", ITEM * 4, 60, content=True)
    assert await present(store, *"abh") == "ab"
    await store.append("b", b"", [ITEM], 2, 60, version, content=True)
    assert await present(store, *"ab") == "b"


@pytest.mark.parametrize("size", [50, 3000, 70_000])
async def test_by_default_content_stays_near_half_of_redis(connect, start_redis, size):
    server = start_redis("maxmemory 8mb")
    store, empty = connect(server.url), server.client.info()["used_memory"]
    for batch in range(100):
        names = [f"memory:{batch:032}{n:032}" for n in range(100_000 // (size + 1000))]
        await gather(*(store.enter(name, name[-16:], bytes(size), 60, content=True) for name in names))
    assert 2.5 < (server.client.info()["used_memory"] - empty) / 2**20 < 5.5
    assert all(server.client.ttl(key) > 0 for key in server.client.keys("*{content}*"))


@pytest.mark.parametrize("sharded", [False, True])
async def test_a_full_redis_evicts_content_first_and_is_then_logged_once(connect, start_redis, caplog, sharded):
    server = start_redis("maxmemory 8mb", *(cluster_settings() if sharded else []))
    if sharded:
        form_cluster([server])
    store, journals = connect(server.url), 0
    for n in range(30):
        await store.put(f"content{n}", ITEM, 60, content=True)
    with pytest.raises(StoreFull):
        for journals in range(200):
            await store.put(f"journal{journals}", ITEM, 60)
    assert journals > 35
    assert not any(await gather(*(store.get(f"content{n}") for n in range(15))))
    server.client.config_set("maxmemory", "2mb")
    for _ in range(5):
        assert await store.get("journal0")
        with pytest.raises(StoreFull):
            await store.charge([Claim("w", 9, 60_000, 1)])
    assert caplog.messages == ["The store is full: Redis has reached its maxmemory"]
    assert await connect(server.url).get("journal0")


def test_conversations_that_would_fill_redis_fail_no_request(serve, model, api, start_redis):
    server = start_redis("maxmemory 5mb")
    api.on("GET /order", lambda _: {"notes": secrets.token_hex(50_000)})
    model.script(calling(order()))
    gateway = serve(shop(api, order={"max_result": "200KB"}), store=server.url, limits={"requests": "1000/min"})
    for user in range(80):
        assert answer(gateway, user=str(user))["statuses"] == ["ok"]
    assert server.client.info()["used_memory"] > 3 << 20
    assert "errorstat_OOM" not in server.client.info("errorstats")

    follow_up = second_turn("Done.", "Refund it.")
    model.script(calling(refund()))
    for user, remembered in [("79", True), ("0", False)]:
        assert answer(gateway, user=user, messages=follow_up)["statuses"] == ["ok"]
        assert (b"notes" in model.seen[-1].body) == remembered


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_disk_that_reads_but_cannot_write_is_not_logged_for_each_request(serve, model, api, tmp_path):
    model.script(calling(refund()))
    gateway = serve(
        shop(api), process=True, limits={"requests": "1000/min"}, keys={"a": {"secret": KEY, "tools": ["*"]}}
    )
    assert answer(gateway, key=KEY, user="first")["statuses"] == ["ok"]
    size = (tmp_path / "state.db-wal").stat().st_size
    psutil.Process(gateway.process.pid).rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))
    for _ in range(10):
        with pytest.raises(openai.InternalServerError, match="store is unavailable"):
            gateway.ask(KEY)
        gateway.http.get("/v1/usage", headers={"authorization": f"Bearer {KEY}"})  # reading still works
    gateway.stop()
    warnings = [line["message"].split(":")[0] for line in gateway.log() if "store is" in line.get("message", "")]
    assert warnings == ["The store is unreachable", "The store is back.", "The store is unreachable"]
