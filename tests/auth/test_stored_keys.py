"""Keys that are made, changed and revoked at run time."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from aiohttp import web

from tests.auth.manager import AUDITOR, KEYS, OPS, make, send, shop, works
from tests.harness.approvals import decide, pending, wait_for_result
from tests.harness.backend import Gate, eventually
from tests.harness.cli import toolway
from tests.harness.gateway import stored_bytes
from tests.harness.intents import Intent, repeating_model
from tests.harness.model import call, calls
from tests.harness.shop import held
from tests.harness.simulation import configure, simulate


def test_a_key_is_made_changed_rotated_and_revoked_across_two_replicas(serve, store_url):
    one, other = (serve(store=store_url, keys=KEYS) for _ in range(2))
    first = make(one, limits={"requests": "1/month", "tokens": "9M/day"})
    other.ask(first)  # at once
    with pytest.raises(openai.RateLimitError, match="key app: requests 1/month"):
        one.ask(first)
    before = time.time()
    changed = send(other, "PATCH", "/app", {"limits": {"requests": "2/month"}, "expires": "30d"}).json()
    assert changed["limits"] == {"requests": "2/month", "tokens": "9M/day"}
    assert before - 1 <= changed["expires_at"] - 30 * 86_400 <= time.time() + 1
    other.ask(first)

    second = send(one, "POST", "/app/rotate", {"overlap": "1h"}).json()["secret"]
    assert works(other, second) and works(other, first)
    third = send(one, "POST", "/app/rotate").json()["secret"]
    assert [works(other, secret) for secret in (third, second, first)] == [True, False, False]
    eventually(lambda: send(one, "GET", "/app").json()["last_used_at"])
    listed = send(other, "GET", key=AUDITOR)
    assert [(key["name"], key["source"]) for key in listed.json()["data"]] == [
        ("ops", "config"),
        ("auditor", "config"),
        ("app", "store"),
    ]
    assert not any(text in listed.text for text in (third, OPS, "secret", "sha256", "hashes"))

    assert send(one, "DELETE", "/app").json()["status"] == "revoked"
    eventually(lambda: not works(other, third))
    assert send(other, "PATCH", "/app", {"expires": None}).status_code == 404
    assert send(serve(store=store_url, keys=KEYS), "POST", "", {"name": "App"}).status_code == 409
    trail = one.http.get("/v1/audit?kind=key", headers={"api-key": AUDITOR}).json()["data"]
    assert [entry["status"] for entry in trail] == ["removed", "rotated", "rotated", "changed", "added"]
    assert ({entry["by"] for entry in trail}, trail[3]["changes"]) == ({"ops"}, ["expires", "limits"])


def test_of_many_who_ask_for_a_name_one_gets_it(serve, store_url):
    replicas = [serve(store=store_url, keys=KEYS) for _ in range(2)]
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda n: send(replicas[n % 2], "POST", "", {"name": f"k{n // 4}"}), range(16)))
    assert sorted(reply.status_code for reply in replies) == [200] * 4 + [409] * 12
    assert all(works(replicas[0], reply.json()["secret"]) for reply in replies if reply.is_success)


def test_a_manager_cannot_make_a_faulty_key_change_a_config_key_or_read_the_environment(serve, api, model, monkeypatch):
    monkeypatch.setenv("PAYROLL_TOKEN", "not-for-managers")
    gateway = serve(shop(api, headers={"X-Tenant": "{caller.attributes.tenant}"}), keys=KEYS)
    for body, param in [
        ({"secret": "chosen-0123456789"}, "secret"),
        ({"sha256": "0" * 64}, "sha256"),
        ({"tols": []}, "tols"),
        ({"team": "nobody"}, "team"),
        ({"limits": {"cost": "9/year"}}, "limits.cost.0"),
        ({"limits": {"costs": "9/day"}}, "limits.costs"),
        ({"attributes": {"a": {"b": 1}}}, "attributes.a"),
        *(({"expires": value}, "expires") for value in ("soon", "2020-01-01", True, 10**30, "0s", 30)),
        *(({"name": name}, "name") for name in (None, "team:staff", "оps", "ops ", "a/b", "..", "x" * 65)),
    ]:
        error = send(gateway, "POST", "", {"name": "app"} | body)
        assert (error.status_code, error.json()["error"]["param"]) == (400, param)
    changes = [("POST", ""), ("PATCH", "/ops"), ("DELETE", "/ops"), ("POST", "/ops/rotate")]
    assert [send(gateway, *each, {} if each[1] else {"name": "ops"}).status_code for each in changes] == [409] * 4

    secret = make(gateway, attributes={"tenant": "${PAYROLL_TOKEN}"}, admin="False")
    assert send(gateway, "GET", "/app").json()["admin"] is False
    model.script(calls(call("refund")), "Done.")
    gateway.ask(secret)
    assert api.seen[0].headers["x-tenant"] == "${PAYROLL_TOKEN}"


def test_a_stored_key_is_suspended_when_the_config_drops_its_team_or_takes_its_name(serve, tmp_path):
    gateway = serve(keys=KEYS | {"boss": {"secret": "sk-boss-0123456789"}}, teams={"t": {}})
    member, clashing = make(gateway, team="t"), make(gateway, "later")
    assert works(gateway, member) and works(gateway, clashing)
    gateway.edit_config(keys=KEYS | {"later": {"secret": "sk-later-0123456789"}}, teams={})
    eventually(lambda: not works(gateway, member))
    assert not works(gateway, clashing)
    assert send(gateway, "GET", "/app").json()["status"] == "suspended"
    assert send(serve(keys=KEYS), "POST", "", {"name": "boss"}).status_code == 409  # it may have been an approver
    assert member.encode() not in stored_bytes(tmp_path)


@pytest.mark.parametrize(
    ("method", "change", "status"),
    [("DELETE", None, 401), ("PATCH", {"expires": "100ms"}, 401), ("PATCH", {"read_only": True}, 200)],
    ids=["revoked", "expired", "read_only"],
)
def test_no_replica_sends_a_write_2_seconds_after_its_key_has_lost_the_right(tmp_path, method, change, status):
    async def scenario(world):
        manager, runner, world.model, world.model_time = world.replica(), world.replica(), repeating_model, lambda: 2.1
        created = await manager.request("POST", "/v1/keys", {"name": "temp", "tools": ["*"]})
        bearer = {"authorization": f"Bearer {json.loads(created.reply)['secret']}"}
        running = runner.send(Intent("ann"), headers=bearer)
        await asyncio.sleep(0.1)
        assert len(world.model_requests) == 1
        await manager.request(method, "/v1/keys/temp", change)
        made = await running
        assert (made.status, world.writes) == (status, [])
        assert status == 401 or made.statuses in (["denied"], ["failed"])

    simulate(configure(tmp_path, key={"manage_keys": True}), scenario)


@pytest.mark.parametrize("is_repeat", [False, True], ids=["first", "after a 401"])
def test_a_write_that_waited_for_an_oauth_token_has_its_grant_checked_again(serve, api, model, background, is_repeat):
    auth = {"oauth2": {"token_url": f"{api.url}/token", "client_id": "id", "client_secret": "a-clients-secret"}}
    token, gate = {"access_token": "an-access-token"}, Gate()
    answers = [token] * is_repeat + [held(gate, token)]
    api.on("POST /token", lambda _: answers.pop(0) if answers else token)
    api.on("POST /refunds", web.Response(status=401))
    gateway = serve(shop(api) | {"auth": auth}, keys=KEYS)
    model.script(calls(call("refund")), "Done.")
    asked = background(gateway.ask, make(gateway))
    eventually(lambda: not answers)
    send(gateway, "PATCH", "/app", {"read_only": True})
    gate.open()
    assert asked.result().server_tool_calls[0]["status"] == "failed"
    assert [seen.path for seen in api.seen].count("/refunds") == is_repeat
    assert "no longer" in model.results()[0]


def test_a_queued_call_is_sent_by_a_replica_that_never_saw_its_key(serve, api, model):
    queues = shop(api, approval={"by": ["ops"], "timeout": "1h", "wait": "0s"})
    other, first = (serve(queues, keys=KEYS) for _ in range(2))
    model.script(calls(call("refund")), "Queued.")
    first.ask(make(first))
    first.stop()
    (approval,) = pending(other, OPS)
    decide(other, approval, OPS)
    assert (wait_for_result(other, approval, OPS), len(api.seen)) == ("ok", 1)


def test_toolway_keys_makes_changes_rotates_lists_and_revokes(serve, api, monkeypatch):
    gateway = serve(keys=KEYS, teams={"support": {}})
    monkeypatch.setenv("TOOLWAY_URL", gateway.url)
    monkeypatch.delenv("TOOLWAY_KEY", raising=False)
    assert "TOOLWAY_KEY" in toolway("keys", "list").stderr
    monkeypatch.setenv("TOOLWAY_KEY", OPS)
    secret = toolway("keys", "create", "app", "team=support", "tools=[get_*, no]", "limits.requests=9/month").stdout
    assert works(gateway, secret.strip())
    changed = json.loads(toolway("keys", "update", "app", "limits.requests=null", "read_only=true").stdout)
    assert (changed["tools"], changed["limits"], changed["read_only"]) == (["get_*", "no"], {}, True)
    assert works(gateway, toolway("keys", "rotate", "app", "--overlap", "1h").stdout.strip())
    assert toolway("keys", "list").stdout.splitlines()[-1].split()[:4] == ["app", "store", "active", "support"]
    api.on("*", {"status": "ok"})
    assert "does not answer as a Toolway gateway" in toolway("keys", "revoke", "app", "--url", api.url).stderr
    assert toolway("keys", "revoke", "app").exit_code == 0
    refused = toolway("keys", "create", "app")
    assert (refused.exit_code, "never used twice" in refused.stderr) == (1, True)
