"""Today's gateway opens whole what each release stored. record.py says how the fixtures were made."""

import json
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.harness.backend import Gate, eventually
from tests.harness.model import Model, Say
from tests.upgrade import scenario
from tests.upgrade.dumps import load_redis, load_sqlite, shifted
from tests.upgrade.scenario import ANSWERED, FORMAT_2_ANSWERED, FORMAT_2_LEFT, HELD, KILLED, LEFT

MARKED = {"x-stainless-retry-count": "1"}
since_format_2 = pytest.mark.parametrize("release", [name for name, number in scenario.FORMATS.items() if number >= 2])


class Upgraded:
    def __init__(self, gateway, old):
        self.old = old  # what the release answered
        self.http = gateway.http

    def send(self, request, headers=(), **fields):
        headers = request["headers"] | dict(headers)
        return self.http.post("/v1/chat/completions", json=request["json"] | fields, headers=headers)

    def ask(self, request, headers=(), **fields):
        reply = self.send(request, headers, **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def use(self, path, body=None, key="ops"):
        reply = self.http.request("POST" if body else "GET", path, json=body, headers=scenario.key(key))
        assert reply.status_code == 200, reply.text
        return reply.json()

    def approve(self, tool):
        (pending,) = (each for each in self.use("/v1/approvals")["data"] if each["name"] == tool)
        self.use(f"/v1/approvals/{pending['id']}", {"approve": True})
        return pending


@pytest.fixture(params=scenario.FORMATS)
def release(request):
    return request.param


@pytest.fixture
def jobs():
    """The background runs' model, which answers once its `gate` is open, and the webhook."""
    with closing(Model()) as server:
        server.gate = Gate()
        server.script(Say("Done, says the new model.", pause=server.gate))
        server.on("POST /hook", {})
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def upgraded(request, release, jobs, serve, api, model, tmp_path, monkeypatch):
    fixture = json.loads((Path(__file__).parent / release / f"{request.param}.json").read_text())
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
    service, config = scenario.setup(scenario.FORMATS[release], model, jobs)
    return Upgraded(serve(service, store=store, **config), old)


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
    assert upgraded.send(LEFT["unnamed"], MARKED).status_code in (200, 424)  # format 1 kept no time of leaving
    assert api.seen == []


def test_a_pending_approval_can_be_decided_and_its_call_is_sent_once(upgraded, api):
    pending, old = upgraded.approve("close_account"), upgraded.old["approval"]
    for field in ("id", "status", "name", "arguments", "request", "created_at", "expires_at"):
        assert pending[field] == old[field]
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
    usage, old = upgraded.use("/v1/usage"), upgraded.old["usage"]
    for part, varying in (("data", "day"), ("limits", "reset")):
        assert len(usage[part]) == len(old[part]) > 0
        for row, old_row in zip(usage[part], old[part], strict=True):
            assert {name: row[name] for name in old_row} == old_row | {varying: row[varying]}

    runs = upgraded.use("/console/api/runs")["runs"]
    assert [run["id"] for run in runs] == upgraded.old["runs"]
    keyed = upgraded.use(f"/console/api/run?id={runs[-1]['id']}")["run"]
    assert "refund" in [step["name"] for step in keyed["steps"]]
    for span in ("1h", "24h"):
        total = upgraded.use(f"/console/api/overview?range={span}")["series"]["total"]
        assert total["ok"] == upgraded.old.get("answered", len(ANSWERED))

    assert upgraded.send(ANSWERED["limited"]).status_code == 429
    assert upgraded.send(ANSWERED["limited"], user="bob").status_code == 200


@since_format_2
def test_a_runs_log_and_the_guards_on_writes_stand(upgraded, api, model):
    upgraded.ask(FORMAT_2_LEFT["large"], MARKED)
    report, receipt = model.results()
    assert json.loads(report) == scenario.REPORT and "old-" in receipt

    tree = upgraded.ask(FORMAT_2_LEFT["in a sub-agent"], MARKED)["server_tool_calls"]
    assert [(call["name"], call["status"]) for call in tree] == [("aide", "ok"), ("refund", "ok")]
    assert "old-" in model.results(-2)[0]

    again = upgraded.ask(FORMAT_2_ANSWERED["once"], user="bob")
    assert [call["status"] for call in again["server_tool_calls"]] == ["duplicate"]
    assert upgraded.http.post("/v1/tools/refund", **scenario.DIRECT).json() == upgraded.old["direct"]
    assert api.seen == []


@since_format_2
def test_audit_entries_keys_usage_and_stored_responses_stand(upgraded, model):
    old = upgraded.old
    for path, key in scenario.LISTS.items():
        rows, old_rows = upgraded.use(path, key=key)["data"], old["lists"][path]
        assert len(rows) >= len(old_rows) > 0
        for row, old_row in zip(rows[-len(old_rows) :], old_rows, strict=True):
            assert {name: row[name] for name in old_row} == old_row, path
    assert [entry["arguments"] for entry in upgraded.use("/v1/audit?tool=invoice")["data"]] == [{"id": "A-1"}]

    for name, secret in old["secrets"].items():
        reply = upgraded.send(scenario.request("hello"), {"authorization": f"Bearer {secret}"})
        assert reply.status_code == (401 if name == "revoked" else 200), name
    assert upgraded.http.post("/v1/keys", json={"name": "revoked"}, headers=scenario.key("manager")).status_code == 409

    stored = old["stored"]
    assert upgraded.use(f"/v1/responses/{stored['id']}", key="jobs") == stored
    assert upgraded.http.get(f"/v1/responses/{stored['id']}", headers=scenario.key("app")).status_code == 404
    upgraded.use("/v1/responses", {"model": "m", "input": "And now?", "previous_response_id": stored["id"]}, "jobs")
    assert "old-" in model.results()[0]
    stream = f"/v1/responses/{old['responses']['finished']}?stream=true"
    assert scenario.events(upgraded.http.get(stream, headers=scenario.key("jobs"))) == old["events"]


@since_format_2
def test_queued_work_is_taken_up(upgraded, api, model, jobs):
    def finished(name):
        response = upgraded.use(f"/v1/responses/{upgraded.old['responses'][name]}", key="jobs")
        return response["status"] == "completed" and [item.get("call_status") for item in response["output"]]

    jobs.gate.open()
    queued = upgraded.approve("pay")
    upgraded.approve("sign")
    assert eventually(lambda: finished("killed")) == ["ok", None]
    assert eventually(lambda: finished("waiting")) == ["ok", "ok", None]
    eventually(lambda: upgraded.use(f"/v1/approvals/{queued['id']}")["outcome"] == "ok")
    eventually(lambda: {seen.headers.get("webhook-id") for seen in jobs.seen} >= set(upgraded.old["webhooks"]))

    request, said = FORMAT_2_ANSWERED["queued"], message(upgraded.old["answers"]["queued"])
    upgraded.ask(request, messages=[*request["json"]["messages"], said, {"role": "user", "content": "And now?"}])
    assert '"new"' in model.results()[0]
    assert sorted(seen.json["why"] for seen in api.seen) == ["queued, old", "waiting, old"]
