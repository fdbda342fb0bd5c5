"""Keys that were made at run time, when the store loses them, goes back to a backup, or cannot be read."""

import time

from gateway.auth.stored_keys import StoredKey, StoredKeys
from gateway.config.store import StoreConfig
from gateway.store.open import open_store
from tests.auth.manager import KEYS, make, send, shop, works
from tests.harness.backend import Gate, eventually
from tests.harness.model import Say, call


def test_no_write_is_sent_for_a_key_that_the_store_cannot_confirm(serve, redis_server, api, model, background):
    gateway = serve(shop(api), store={"url": redis_server.url, "on_error": "allow"}, keys=KEYS)
    secret = make(gateway, direct=True)
    model.script(Say(calls=[call("refund")], pause=(gate := Gate())), "Done.")
    asked = background(gateway.ask, secret)
    eventually(lambda: model.seen)
    [log] = redis_server.client.keys("*keys:log")
    assert redis_server.client.ttl(log) == -1
    redis_server.client.set(log, "of the wrong type")  # so only the keys cannot be read

    def is_still_trusted():
        return gateway.http.post("/v1/tools/refund", json={}, headers={"api-key": secret}).json().get("status") == "ok"

    eventually(lambda: not is_still_trusted())
    api.seen.clear()
    gate.open()
    assert asked.result().server_tool_calls[0]["status"] in ("denied", "failed")
    assert api.seen == []


async def test_a_workers_copy_follows_a_long_log_of_keys_and_a_store_that_lost_it(redis_server, monkeypatch):
    monkeypatch.setattr("gateway.auth.stored_keys.PAGE", 3)
    store = open_store(StoreConfig(url=redis_server.url))
    copy = StoredKeys(store)
    for prefix in ("old", "new"):
        redis_server.client.flushall()
        writer, names = StoredKeys(store), [f"{prefix}{number}" for number in range(7)]
        for name in names:
            await writer.change(lambda name=name: StoredKey(name, {}, {name: None}, 1, "ops"))
        await copy.refresh()
        assert list(copy.by_name) == list(copy.by_hash) == names
    await store.close()


def test_a_restored_backup_brings_back_no_revoked_or_rotated_secret(serve, redis_server, monkeypatch):
    gateway = serve(store=redis_server.url, keys=KEYS)
    revoked, rotated, kept = (make(gateway, name) for name in ("revoked", "rotated", "kept"))
    [log] = redis_server.client.keys("*keys:log")
    backup = redis_server.client.dump(log)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() - 3600)  # as on a replica whose clock is behind
    send(gateway, "DELETE", "/revoked")
    successor = send(gateway, "POST", "/rotated/rotate").json()["secret"]
    redis_server.client.restore(log, 0, backup, replace=True)
    assert send(gateway, "GET", "/revoked").json()["status"] == "revoked"
    for replica in (gateway, serve(store=redis_server.url, keys=KEYS)):
        assert [works(replica, secret) for secret in (revoked, rotated, successor, kept)] == [False, False, True, True]


async def test_a_revoked_key_that_the_store_lost_does_not_replace_a_new_one_of_its_name(redis_server):
    store = open_store(StoreConfig(url=redis_server.url))
    behind, fresh = StoredKeys(store), StoredKeys(store)
    await behind.change(lambda: StoredKey("app", {}, {}, 1, "ops", revoked_at=2))
    redis_server.client.flushall()
    new = await fresh.change(lambda: StoredKey("app", {}, {"hash": None}, 3, "ops"))
    for copy in (behind, fresh):
        await copy.refresh()
        assert copy.by_hash == {"hash": new}
    await store.close()
