"""`dedupe.by`: one write for each value, whoever asks."""

import asyncio
import json

import pytest
from aiohttp import web

from gateway.api.compiled_config import check
from gateway.config.settings import ConfigError
from tests.harness.approvals import APP, KEYS, QUEUES, decide, pending, wait_for_result
from tests.harness.backend import Gate, eventually
from tests.harness.gateway import service, tool
from tests.harness.intents import SIGN_UP, Intent, repeating_model
from tests.harness.model import call, calls
from tests.harness.shop import answer, held
from tests.harness.simulation import configure, simulate


@pytest.fixture
def replica(serve, model, api):
    def reply(seen):
        last = seen.json["messages"][-1]
        return last["content"] if last["role"] == "tool" else calls(call("refund", last["content"]))

    model.script(reply)
    api.on("POST /refund", {"receipt": "private"})

    def start(dedupe=(), fields=(), **config):
        arguments, rule = {"order": ["integer", "string"], "why": "string"}, {"by": ["order"], **dict(dedupe)}
        refund = tool("POST /refund", arguments, dedupe=rule, **dict(fields))
        return serve(service(api, {"refund": refund}), **{"keys": KEYS} | config)

    return start


def ask(gateway, order=7, why="broken", key=APP, **fields):
    words = json.dumps({"order": order, "why": why})
    return answer(gateway, key=key, messages=[{"role": "user", "content": words}], **fields)


def test_of_racing_callers_one_writes_and_the_rest_are_not_shown_its_result(replica, api, background, store_url):
    pair = replica(store=store_url), replica(store=store_url)
    api.on("POST /refund", held(gate := Gate(), {"receipt": "private"}))
    race = [background(ask, pair[n % 2], why=f"reason {n}", user=f"user{n}") for n in range(6)]
    eventually(lambda: api.seen)
    gate.open()
    answers = sorted((asked.result()["statuses"], "private" in asked.result()["text"]) for asked in race)
    assert answers == [(["duplicate"], False)] * 5 + [(["ok"], True)]
    assert [ask(pair[0], order)["statuses"] for order in (7.0, "7", 8)] == [["duplicate"], ["duplicate"], ["ok"]]
    assert len(api.seen) == 2


@pytest.mark.parametrize(("status", "statuses", "sent"), [(422, ["failed", "ok"], 2), (500, ["unknown"] * 2, 1)])
def test_only_a_certain_failure_frees_the_value(replica, api, status, statuses, sent):
    gateway = replica()
    api.on("POST /refund", lambda seen: web.Response(status=status) if len(api.seen) == 1 else {})
    assert [ask(gateway, user=user)["statuses"][0] for user in ("ann", "bob")] == statuses
    assert len(api.seen) == sent


def test_the_value_is_free_again_after_its_time(tmp_path):
    async def scenario(world):
        world.model, replica = repeating_model, world.replica()
        for user, minutes, status in [("ann", 0, "ok"), ("bob", 59, "duplicate"), ("cy", 2, "ok")]:
            await asyncio.sleep(60 * minutes)
            assert (await replica.send(Intent(user, user=user))).statuses == [status]

    simulate(configure(tmp_path, SIGN_UP | {"dedupe": {"by": "note", "for": "1h"}}), scenario)


def test_the_attributes_that_the_tool_sends_are_part_of_the_value(replica):
    tenants = {"a": ("acme", 1), "b": ("acme", 2), "c": ("globex", 1)}
    keys = {
        name: {"secret": f"secret-{name}", "tools": ["*"], "attributes": {"tenant": tenant, "unsent": unsent}}
        for name, (tenant, unsent) in tenants.items()
    }
    gateway = replica(fields={"query": {"tenant": "{caller.attributes.tenant}"}}, keys=keys)
    assert [ask(gateway, key=f"secret-{name}")["statuses"][0] for name in keys] == ["ok", "duplicate", "ok"]


def test_of_two_approved_calls_one_is_sent_and_nobody_is_asked_about_a_third(replica, api):
    gateway = replica(fields={"approval": QUEUES})
    ask(gateway, user="ann"), ask(gateway, user="bob")
    both = pending(gateway)
    for approval in both:
        decide(gateway, approval)
    assert sorted(wait_for_result(gateway, each) for each in both) == ["duplicate", "ok"]
    assert (ask(gateway, user="cy")["statuses"], pending(gateway), len(api.seen)) == (["duplicate"], [], 1)


def test_a_replica_that_dies_during_the_write_leaves_the_value_in_doubt(tmp_path):
    async def scenario(world):
        world.model, doomed, other = repeating_model, world.replica(), world.replica()
        doomed.send(Intent("ann", user="ann"))
        await asyncio.sleep(1.5)
        doomed.kill()
        assert ((await other.send(Intent("bob", user="bob"))).statuses, len(world.writes)) == (["unknown"], 1)

    simulate(configure(tmp_path, SIGN_UP | {"dedupe": {"by": "note"}}), scenario)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"dedupe": {"by": ["why"]}}, "why is not a required argument"),
        ({"dedupe": {"by": ["order"], "for": 1}}, "dedupe.for: must be a duration"),
        ({"dedupe": {"by": ["order"], "fro": "1h"}}, "Did you mean 'for'"),
        ({"dedupe": {"by": ["order"]}, "effect": "read"}, "is for writes"),
        ({"dedupe": ["order"]}, "dedupe: must be"),
    ],
)
def test_check_refuses_a_faulty_rule(tmp_path, fields, problem):
    parameters = {"type": "object", "properties": {"order": {"type": "string"}, "why": {"type": "string"}}}
    refund = tool("POST /refund", parameters=parameters | {"required": ["order"]}, **fields)
    with pytest.raises(ConfigError, match=problem):
        check(configure(tmp_path, refund))
