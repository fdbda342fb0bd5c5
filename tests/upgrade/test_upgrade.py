"""Today's gateway opens whole what release dd56685 stored. record.py says how the fixtures were made."""

import json
import time
from pathlib import Path

import pytest

from tests.upgrade import scenario
from tests.upgrade.dumps import load_redis, load_sqlite, shifted
from tests.upgrade.scenario import ANSWERED, HELD, KILLED, LEFT

MARKED = {"x-stainless-retry-count": "1"}


class Upgraded:
    def __init__(self, gateway, old):
        self.old = old  # what the release answered
        self._http = gateway.http

    def send(self, request, headers=(), **fields):
        headers = request["headers"] | dict(headers)
        return self._http.post("/v1/chat/completions", json=request["json"] | fields, headers=headers)

    def ask(self, request, headers=(), **fields):
        reply = self.send(request, headers, **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def as_ops(self, path, body=None):
        reply = self._http.request("POST" if body else "GET", path, json=body, headers=scenario.OPS)
        assert reply.status_code == 200, reply.text
        return reply.json()


@pytest.fixture(params=["sqlite", "redis"])
def upgraded(request, serve, api, model, tmp_path, monkeypatch):
    fixture = json.loads((Path(__file__).parent / "dd56685" / f"{request.param}.json").read_text())
    old = shifted(fixture, fixture["time"], int(time.time()))
    if request.param == "sqlite":
        store = f"sqlite:///{tmp_path}/old.db"
        load_sqlite(old["rows"], tmp_path / "old.db")
    else:
        redis = request.getfixturevalue("redis_server")
        store = redis.url
        load_redis(old["rows"], redis.client)
    for name, value in scenario.proxy_variables(api).items():
        monkeypatch.setenv(name, value)
    api.on("*", {"receipt": "new"})
    model.script(scenario.scripted_model("new"))
    return Upgraded(serve(scenario.SERVICE, store=store, **scenario.CONFIG), old)


def message(answer):
    return answer["choices"][0]["message"]


def test_answers_are_replayed(upgraded, api, model):
    retries = {name: {} for name in ANSWERED if name.startswith("keyed")} | {"unkeyed": MARKED}
    for name, headers in retries.items():
        answer, old = upgraded.ask(ANSWERED[name], headers), upgraded.old["answers"][name]
        assert (answer["id"], message(answer), answer["usage"]) == (old["id"], message(old), old["usage"]), name
    assert upgraded.send(ANSWERED["keyed"], temperature=0).status_code == 422
    assert (api.seen, model.seen) == ([], [])

    assert "new model" in message(upgraded.ask(ANSWERED["unkeyed"]))["content"]
    assert len(api.seen) == 1


def test_another_tenant_is_not_given_a_keyed_answer(upgraded):
    reply = upgraded.send(ANSWERED["keyed, forwarding a header"], {"x-tenant": "other"})
    assert reply.status_code in (200, 424) and "old model" not in reply.text


def test_broken_runs_are_resumed(upgraded, api, model):
    for name in ("named", "keyed", "forwarding a header"):
        assert "new model" in message(upgraded.ask(LEFT[name]))["content"], name
        assert "old-" in model.results()[0], name
    assert [call["status"] for call in upgraded.ask(KILLED)["server_tool_calls"]] == ["unknown"]
    assert upgraded.send(LEFT["unnamed"], MARKED).status_code in (200, 424)  # the release kept no time of leaving
    assert api.seen == []


def test_a_pending_approval_can_be_decided_and_its_call_is_sent_once(upgraded, api):
    (pending,), old = upgraded.as_ops("/v1/approvals")["data"], upgraded.old["approval"]
    for field in ("id", "status", "name", "arguments", "request", "created_at", "expires_at"):
        assert pending[field] == old[field]
    upgraded.as_ops(f"/v1/approvals/{pending['id']}", {"approve": True})
    assert [call["status"] for call in upgraded.ask(HELD)["server_tool_calls"]] == ["ok"]
    assert [seen.json for seen in api.seen] == [{"why": "held, old"}]


def test_conversations_go_on_with_their_hidden_rounds(upgraded, api, model):
    for name in (name for name in ANSWERED if name.startswith(("remembered", "mixed"))):
        said = message(upgraded.old["answers"][name])
        results = [
            {"role": "tool", "tool_call_id": call["id"], "content": "red"} for call in said.get("tool_calls", ())
        ]
        history = [*ANSWERED[name]["json"]["messages"], said, *(results or [{"role": "user", "content": "And now?"}])]
        upgraded.ask(ANSWERED[name], messages=history)
        assert sum("old-" in result for result in model.results()) == 1, name
        assert model.results().count("red") == len(results), name
    assert api.seen == []


def test_usage_limits_and_the_consoles_history_stand(upgraded):
    usage, old = upgraded.as_ops("/v1/usage"), upgraded.old["usage"]
    for part, varying in (("data", "day"), ("limits", "reset")):
        assert len(usage[part]) == len(old[part]) > 0
        for row, old_row in zip(usage[part], old[part], strict=True):
            assert {name: row[name] for name in old_row} == old_row | {varying: row[varying]}

    runs = upgraded.as_ops("/console/api/runs")["runs"]
    assert [run["id"] for run in runs] == upgraded.old["runs"]
    keyed = upgraded.as_ops(f"/console/api/run?id={runs[-1]['id']}")["run"]
    assert "refund" in [step["name"] for step in keyed["steps"]]
    for span in ("1h", "24h"):
        assert upgraded.as_ops(f"/console/api/overview?range={span}")["series"]["total"]["ok"] == len(ANSWERED)

    assert upgraded.send(ANSWERED["limited"]).status_code == 429
    assert upgraded.send(ANSWERED["limited"], user="bob").status_code == 200
