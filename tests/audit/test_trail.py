"""What the audit trail records, and when."""

import asyncio
import itertools
import json
from functools import partial

import openai
import pytest
from aiohttp import web

from gateway.store.sqlite_operations import Transaction
from gateway.telemetry import log
from tests.audit.helpers import ADMIN, CONFIG, KEYS, run_calls, trail
from tests.harness.approvals import decide, pending
from tests.harness.backend import Gate, eventually
from tests.harness.cli import toolway
from tests.harness.gateway import service, tool, write_config
from tests.harness.intents import Intent
from tests.harness.model import call
from tests.harness.shop import held, order, refund, shop
from tests.harness.simulation import configure, simulate


def test_a_write_is_in_the_trail_before_it_arrives(serve, model, api, store_url, background):
    gate = Gate()
    api.on("POST /refund", held(gate, web.json_response({}, status=201)))
    gateway, other = (serve(shop(api), store=store_url, **CONFIG) for _ in range(2))
    asking = background(run_calls, gateway, model, refund(), order(), user="ann")
    eventually(lambda: api.sent("POST"))
    (early,) = trail(other)
    assert (early["status"], early["http_status"]) == ("unknown", None)
    gate.open()
    answer = asking.result()
    assert trail(other) == [
        {
            "id": early["id"],
            "time": early["time"],
            "kind": "write",
            "status": "ok",
            "http_status": 201,
            "request_id": answer._request_id,
            "call_id": answer.server_tool_calls[0]["id"],
            "source": "gateway",
            "key": "app",
            "team": "desk",
            "user": "ann",
            "user_verified": False,
            "tool": "refund",
            "arguments": {"why": "broken"},
            "request": {"method": "POST", "url": f"{api.url}/refund"},
            "approval": None,
        }
    ]


def test_each_attempt_of_an_idempotent_write_has_an_entry(serve, model, api):
    api.on("POST /refund", lambda seen: web.json_response({}, status=200 if len(api.sent("POST")) == 3 else 503))
    gateway = serve(shop(api, refund={"idempotent": True}), **CONFIG)
    run_calls(gateway, model, refund())
    entries = trail(gateway)
    assert [entry["http_status"] for entry in entries] == [200, 503, 503]
    assert len({entry["call_id"] for entry in entries}) == 1


def test_a_decision_is_recorded_and_named_by_its_write(serve, model, api, background):
    gateway = serve(shop(api, refund={"approval": ["admin"]}), **CONFIG)
    for approve in (False, True):
        asking = background(run_calls, gateway, model, refund(str(approve)), user="ann")
        (approval,) = eventually(lambda: pending(gateway, ADMIN))
        decide(gateway, approval, ADMIN, approve=approve, reason="checked")
        asking.result()
    entries = trail(gateway, user="ann", tool="refund")
    assert [(entry["kind"], entry["status"]) for entry in entries] == [
        ("write", "ok"),
        ("approval", "approved"),
        ("approval", "denied"),
    ]
    decided = {"id": approval["id"], "decided_by": "admin", "reason": "checked"}
    assert entries[0]["approval"] == entries[1]["approval"] == decided


def test_arguments_can_be_left_out_and_entries_expire(serve, model, api):
    api.on("POST /orders/private", {})
    closing_order = service(api, {"close": tool("POST /orders/{id}", {"id": "string"})})
    gateway = serve(closing_order, audit={"arguments": False}, **CONFIG)
    run_calls(gateway, model, call("close", id="private"))
    (entry,) = trail(gateway)
    assert (entry["arguments"], entry["request"]["url"]) == (None, api.url)
    run_calls(serve(closing_order, audit={"keep": "1s"}, **CONFIG), model, call("close", id="private"))
    eventually(lambda: trail(gateway) == [entry])


def test_a_write_that_was_recorded_but_not_sent_says_so(tmp_path):
    """The store loses its reply to each round trip in turn. One of them is the one that records the write."""

    async def scenario(world, lost):
        replica, round_trips = world.replica(), itertools.count()
        world.store_fails = lambda: next(round_trips) == lost and "reply lost"
        await replica.send(Intent("ann"))
        await asyncio.sleep(5)
        world.store_fails = lambda: False
        return [entry["status"] for entry in (await replica.get("/v1/audit"))["data"]], len(world.writes)

    path = configure(tmp_path, key={"admin": True})
    results = [simulate(path, partial(scenario, lost=lost)) for lost in range(12)]
    assert (["not_sent"], 0) in results
    assert all(result in [([], 0), (["not_sent"], 0), (["ok"], 1)] for result in results), results


@pytest.mark.parametrize("cached", [{}, {"cache": "1m"}])
def test_an_entry_takes_no_round_trip_of_its_own(serve, model, api, cached, monkeypatch):
    batches, apply = [], Transaction.apply
    monkeypatch.setattr(Transaction, "apply", lambda self, batch: batches.append(batch) or apply(self, batch))
    run_calls(serve(shop(api, order=cached), **CONFIG), model, refund())
    kinds = [{operation.kind for operation in batch} for batch in batches]
    assert ["put" in each for each in kinds if "record" in each] == [True, True]


def test_an_edit_is_recorded_once_for_all_replicas_and_all_is_logged(serve, model, api):
    gateway, other = replicas = [serve(shop(api), process=True, **CONFIG) for _ in range(2)]

    def logged(event=None):
        return gateway.log(event) + other.log(event)

    run_calls(gateway, model, refund("private"), user="ann")
    config = json.loads(gateway.config_path.read_text())
    config["keys"] |= {"new": {"secret": "sk-new-0123456789abcdef"}, "admin": KEYS["admin"] | {"tools": ["get_*"]}}
    del config["keys"]["app"]
    edits = {"gateway.yaml": config, "tools/shop.yaml": shop(api, refund={"timeout": "3s"})}
    for done, (file, content) in enumerate(edits.items(), 1):
        for replica in replicas:
            (replica.config_path.parent / file).write_text(json.dumps(content))
        eventually(lambda done=done: len(logged("reloaded")) == 2 * done and len(logged("config")) >= done)
    assert [entry["changes"] for entry in trail(gateway, kind="config")] == [["tools.refund"], ["keys"]]
    assert sorted((entry["key"], entry["status"], entry["changes"]) for entry in trail(gateway, kind="key")) == [
        ("admin", "changed", ["tools"]),
        ("app", "removed", []),
        ("new", "added", []),
    ]
    assert sorted(line["id"] for line in logged() if "kind" in line) == sorted(e["id"] for e in trail(gateway))
    assert gateway.log("write")[0]["user"] == gateway.log("run")[0]["user"] == "ann"
    assert "private" not in gateway.log_path.read_text() and api.url not in str(gateway.log("write"))


def test_toolway_call_records_its_write_or_does_not_send_it(serve, api, tmp_path, monkeypatch):
    monkeypatch.setattr(log, "install", lambda: None)  # it would take over pytest's logging
    gateway = serve(shop(api), **CONFIG)
    assert toolway("call", "refund", '{"why": "x"}', "--user", "ann", "-c", gateway.config_path).exit_code == 0
    assert [(entry["source"], entry["user"], entry["status"]) for entry in trail(gateway)] == [("cli", "ann", "ok")]

    for store, says in [
        (f"sqlite:///{gateway.config_path}/state.db", "audit trail"),
        ("${UNSET_STORE}", "UNSET_STORE"),
    ]:
        path = write_config(
            tmp_path / "bad", json.loads(gateway.config_path.read_text()) | {"store": store}, [shop(api)]
        )
        refused = toolway("call", "refund", '{"why": "x"}', "-c", path)
        assert refused.exit_code and says in refused.stderr
        assert toolway("call", "get_order", '{"id": "A"}', "-c", path).exit_code == 0
    assert len(api.sent("POST")) == 1


def test_writes_wait_for_a_log_that_is_far_behind(serve, model, api, monkeypatch):
    gateway = serve(shop(api), **CONFIG)
    with monkeypatch.context() as patch:
        patch.setattr(log, "MAX_BACKLOG", -1)
        with pytest.raises(openai.InternalServerError, match="log"):
            run_calls(gateway, model, refund())
        assert run_calls(gateway, model, order()).server_tool_calls[0]["status"] == "ok"
    run_calls(gateway, model, refund())
    assert (len(api.sent("POST")), len(trail(gateway))) == (1, 1)
