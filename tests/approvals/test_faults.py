"""Approvals while replicas die or stall and the store fails, in many schedules on a virtual clock."""

import asyncio
from collections import Counter

import pytest

from tests.approvals.simulated import WorkingReplica
from tests.harness.intents import SIGN_UP, Intent
from tests.harness.simulation import configure, simulate

WEBHOOK = {"webhook": {"url": "http://hook.invalid/", "secret": "hook-secret"}}


def record_writes_and_webhooks(world):
    """Counts the writes that arrive by their idempotency key, and gathers the ids of webhooks."""
    arrived, hooks, answer_as_api = Counter(), set(), world.answer_as_api

    async def answer(headers):
        if "webhook-id" in headers:
            hooks.add(headers["webhook-id"])
            return await world.answer_as_model({"messages": []})
        arrived[headers["idempotency-key"]] += 1
        return await answer_as_api(headers)

    world.answer_as_api = answer
    return arrived, hooks


def config_with(folder, **rule):
    return configure(folder, SIGN_UP | {"approval": {"by": ["app"], **rule}}, approvals=WEBHOOK)


def test_a_call_waits_two_days_and_outlives_every_replica(tmp_path):
    async def scenario(world):
        (arrived, _), first = record_writes_and_webhooks(world), WorkingReplica(world)
        asked = await first.send(Intent("ann", user="ann"))
        assert b'"queued"' in asked.reply and asked.end < 120  # the model tries three wordings, for 30 s each
        first.kill()
        world.set_clock(47 * 3600)
        second = WorkingReplica(world)
        approval, *others = await second.pending()
        await second.decide(approval)
        await asyncio.sleep(0.5)
        assert arrived == {approval["request"]["headers"]["Idempotency-Key"]: 1}
        world.set_clock(3600)
        assert await second.decide(others[0]) is None
        await asyncio.sleep(5)
        assert (await second.read(others[0]))["status"] == "expired" and arrived.total() == 1

    simulate(config_with(tmp_path, timeout="48h"), scenario)


def test_a_call_whose_replica_dies_while_sending_it_ends_as_unknown(tmp_path):
    async def scenario(world):
        (arrived, hooks), doomed = record_writes_and_webhooks(world), WorkingReplica(world)
        await doomed.send(Intent("ann", user="ann"))
        approval, *_ = await doomed.pending()
        await doomed.decide(approval)
        await asyncio.sleep(0.5)
        doomed.kill()
        other = WorkingReplica(world)
        await asyncio.sleep(40)
        assert f"{approval['id']}_2" in hooks  # requested, decided, completed
        assert ((await other.read(approval))["outcome"], arrived.total()) == ("unknown", 1)

    simulate(config_with(tmp_path, timeout="48h", wait="0s"), scenario)


@pytest.mark.parametrize("wait", ["3s", "2m"], ids=["detached", "not detached"])
def test_no_schedule_of_faults_repeats_a_call_or_misreports_one(tmp_path, wait):
    path, outcomes = config_with(tmp_path, timeout="2m", wait=wait), Counter()
    for seed in range(12):
        outcomes += simulate(path, random_faults, seed)
    assert outcomes["ok"] > 20 and outcomes["denied"] and outcomes["unknown"], outcomes


async def random_faults(world):
    chance, (arrived, hooks), seen = world.chance, record_writes_and_webhooks(world), set()
    replicas, is_faulty, replicas_fail = [WorkingReplica(world) for _ in range(2)], True, chance.random() < 0.7
    world.store_fails = lambda: is_faulty and chance.random() < 0.05
    world.store_time, world.model_time = lambda: chance.uniform(0, 0.02), lambda: 0.1

    async def ask(intent):
        for retry in range(3):
            connection = chance.choice(replicas).send(intent, retry=retry)
            await asyncio.wait([asyncio.ensure_future(connection)], timeout=chance.uniform(0.2, 15))
            connection.close()
            if connection.record.answered:
                return

    async def decide():
        while is_faulty:
            await asyncio.sleep(chance.uniform(0, 2))
            for approval in (await chance.choice(replicas).pending() or [])[:2]:
                seen.add(approval["id"])
                await chance.choice(replicas).decide(approval, approve=chance.random() < 0.8)

    asking = asyncio.gather(*(ask(Intent(name, user=name)) for name in "abcd"), decide(), decide())
    for _ in range(6):
        await asyncio.sleep(chance.uniform(0, 5))
        at = chance.randrange(2)
        if replicas_fail and chance.random() < 0.6:
            replicas[at].kill()
            replicas[at] = WorkingReplica(world)
        elif replicas_fail:
            replicas[at].stall(chance.uniform(1, 12))
    is_faulty = False
    await asking
    await asyncio.sleep(90)

    outcomes = Counter()
    for approval_id in sorted(seen):
        approval = await replicas[0].read({"id": approval_id})
        status, outcome = approval["status"], approval["outcome"]
        sent = arrived.pop(approval["request"]["headers"]["Idempotency-Key"], 0)
        outcomes[outcome] += 1
        assert sent in {"ok": [1], "unknown": [0, 1]}.get(outcome, [0]), approval
        assert outcome != "unknown" or replicas_fail, approval
        assert not (approval["detached"] and status == "approved") or outcome in ("ok", "unknown"), approval
        events = {"pending": 1, "approved": 3}.get(status, 2)
        assert sum(hook.startswith(approval_id) for hook in hooks) >= events, approval
    assert not arrived  # nothing was sent without an approval
    return outcomes
