"""Approvals over time: expiry, withdrawal, limits and order, on a virtual clock."""

import asyncio
import json
from datetime import datetime
from itertools import count, pairwise
from unittest.mock import patch

import pytest

from gateway.telemetry import log
from tests.approvals.simulated import WorkingReplica
from tests.harness.intents import SIGN_UP, Intent, repeating_model
from tests.harness.model import Say, call, calls
from tests.harness.simulation import configure, simulate

HELD = SIGN_UP | {"approval": ["app"]}
QUEUED = {"by": ["app"], "timeout": "48h", "wait": "0s"}


def test_a_client_that_times_out_and_retries_finds_the_same_approval(tmp_path):
    async def scenario(world):
        replica, intent, seen = WorkingReplica(world), Intent("ann"), set()
        for retry in range(3):
            connection = replica.send(intent, retry=retry)
            await asyncio.sleep(10)
            (approval,) = await replica.pending()
            seen.add(approval["id"])
            connection.close()
            await asyncio.sleep(1)
        connection = replica.send(intent, retry=3)
        await replica.decide(approval)
        assert ((await connection).statuses, len(seen), len(world.writes)) == (["ok"], 1, 1)

    simulate(configure(tmp_path, HELD), scenario)


def test_an_approval_outlasts_its_runs_timeout_and_serves_the_retry(tmp_path):
    async def scenario(world):
        replica, intent = WorkingReplica(world), Intent("ann", user="ann")
        assert (await replica.send(intent)).status == 504
        await replica.decide(*await replica.pending())
        assert ((await replica.send(intent, retry=1)).statuses, len(world.writes)) == (["ok"], 1)

    simulate(configure(tmp_path, HELD, loop={"timeout": "20s"}), scenario)


@pytest.mark.parametrize("approved", [False, True])
def test_an_approval_that_nobody_waits_on_is_withdrawn_and_says_so(tmp_path, approved):
    async def scenario(world):
        replica, intent = WorkingReplica(world), Intent("ann", user="ann")
        connection = replica.send(intent)
        await asyncio.sleep(5)
        (approval,) = await replica.pending()
        assert (approval["detached"], approval["caller_waiting"]) == (False, True)
        assert approval["expires_at"] - approval["created_at"] <= 590  # the run's own timeout
        connection.close()
        await asyncio.sleep(55)
        shown = await (replica.decide(approval) if approved else replica.read(approval))
        assert (shown["caller_waiting"], shown["outcome"], shown["summary"][:8]) == (False, None, "Not sent")
        await asyncio.sleep(10)
        shown = await replica.read(approval)
        assert (shown["status"], shown["outcome"], await replica.pending()) == ("withdrawn", "denied", [])
        assert await replica.decide(approval) is None

        connection = replica.send(intent, retry=1)
        await asyncio.sleep(5)
        (again,) = await replica.pending()
        assert again["id"] != approval["id"] and not world.writes
        await replica.decide(again)
        assert (await connection).statuses == ["ok"]

    simulate(configure(tmp_path, HELD, approvals={"timeout": "4h"}), scenario)


def test_a_detached_call_waits_out_a_limit_that_soon_has_room(tmp_path):
    async def scenario(world):
        replica = WorkingReplica(world)
        await replica.send(Intent("ann", user="ann"))  # the model tries three wordings
        for approval in await replica.pending():
            await replica.decide(approval)
        round_trips = []
        world.store_fails = lambda: round_trips.append(1)
        await asyncio.sleep(30)
        assert len(world.writes) == 1 and len(round_trips) < 2000  # it pauses between tries
        await asyncio.sleep(150)
        assert len(world.writes) == 3

    simulate(configure(tmp_path, SIGN_UP | {"approval": QUEUED, "limits": {"calls": "1/min"}}), scenario)


def test_an_approval_is_listed_as_expired_before_a_worker_has_seen_it(tmp_path):
    async def listed(replica, query):
        return [each["id"] for each in (await replica.get(f"/v1/approvals?{query}"))["data"]]

    async def scenario(world):
        replica = world.replica()  # which does no background work
        await replica.send(Intent("ann", user="ann"))
        asked = await listed(replica, "status=pending")
        assert len(asked) == 3 and await listed(replica, "status=expired") == []
        world.set_clock(49 * 3600)
        for _ in ("before", "after"):
            assert await listed(replica, "status=expired") == asked
            assert len(await listed(replica, "status=expired&limit=2")) == 2
            WorkingReplica(world)
            await asyncio.sleep(10)

    simulate(configure(tmp_path, SIGN_UP | {"approval": QUEUED}), scenario)


def test_a_detached_call_uses_up_no_limit_while_the_log_is_far_behind(tmp_path):
    async def scenario(world):
        world.model, replica = repeating_model, WorkingReplica(world)
        await replica.send(Intent("ann", user="ann"))
        (approval,) = await replica.pending()
        await replica.decide(approval)
        with patch.object(log, "MAX_BACKLOG", -1):
            await asyncio.sleep(30)
            assert world.writes == []
        await asyncio.sleep(30)
        assert ((await replica.read(approval))["outcome"], len(world.writes)) == ("ok", 1)

    simulate(configure(tmp_path, SIGN_UP | {"approval": QUEUED, "limits": {"calls": "1/hour"}}), scenario)


def written_after_approving(folder, turns, *, method="POST", sequential=False, order=list, pause=30):
    """The notes that reach the API, once the model has queued each turn's and they have been approved in `order`.

    No two may be on their way at once.
    """

    def model(request):
        last = request["messages"][-1]
        if last["role"] == "tool":
            return Say("Queued.")
        return calls(*(call("sign_up", note=note) for note in last["content"].split()))

    async def scenario(world):
        world.model, replica, messages = model, WorkingReplica(world), []
        for words in turns:
            messages.append({"role": "user", "content": words})
            body = {"model": "m", "messages": messages, "user": "ann"}
            await replica.post(Intent("ann"), "/v1/chat/completions", body)
            messages.append({"role": "assistant", "content": "Queued."})
        for approval in order(await replica.pending()):
            await replica.decide(approval)
            await asyncio.sleep(pause)
        await asyncio.sleep(5)  # the API takes a second for each
        trail = (await replica.get("/v1/audit?kind=write"))["data"]
        times = [datetime.fromisoformat(entry["time"]).timestamp() for entry in trail]
        assert all(later - earlier >= 1 for later, earlier in pairwise(times))
        return [entry["arguments"]["note"] for entry in reversed(trail)]

    path = configure(folder, SIGN_UP | {"request": f"{method} /sign-up", "approval": QUEUED}, key={"admin": True})
    described = json.loads((club := folder / "tools" / "club.yaml").read_text())
    club.write_text(json.dumps(described | {"sequential": sequential}))
    return simulate(path, scenario)


@pytest.mark.parametrize("turns", [["join leave join"], ["join", "leave join"], ["join", "leave", "join", "join"]])
def test_queued_calls_to_a_sequential_service_keep_the_models_order(tmp_path, turns):
    assert written_after_approving(tmp_path, turns, sequential=True, order=reversed) == ["join", "leave", "join"]


@pytest.mark.parametrize("turns", [["join leave join"], ["join", "leave", "join", "join"]])
@pytest.mark.parametrize(("method", "written"), [("PUT", ["join", "leave", "join"]), ("POST", ["join", "leave"])])
def test_only_a_call_that_sets_a_state_is_queued_again_after_another(tmp_path, turns, method, written):
    assert written_after_approving(tmp_path, turns, method=method) == written


@pytest.mark.parametrize("sequential", [False, True])
def test_calls_that_set_one_state_and_are_approved_together_are_sent_in_turn(tmp_path, sequential):
    turns = ["join", "leave", "join"]
    assert written_after_approving(tmp_path, turns, method="PUT", sequential=sequential, pause=0) == turns


def test_a_call_that_sets_a_state_does_not_wait_for_one_that_is_undecided(tmp_path):
    assert written_after_approving(tmp_path, ["join", "leave"], method="PUT", order=lambda each: each[1:]) == ["leave"]


@pytest.mark.parametrize("outage_from", range(6, 18))  # each round trip of queueing the calls
def test_calls_that_a_retry_queues_do_not_wait_for_each_other(tmp_path, outage_from):
    def model(request):
        is_done = request["messages"][-1]["role"] == "tool"
        return Say("Queued.") if is_done else calls(call("sign_up", note="join"), call("sign_up", note="leave"))

    async def scenario(world):
        world.model, replica, intent, round_trips = model, WorkingReplica(world), Intent("ann", user="ann"), count()
        world.store_fails = lambda: bool(world.model_requests) and next(round_trips) >= outage_from and "refused"
        await replica.send(intent)
        world.store_fails = lambda: False
        await asyncio.sleep(10)
        await replica.send(intent, retry=1)
        for approval in await replica.pending():
            await replica.decide(approval)
        await asyncio.sleep(30)
        assert len(world.writes) == 2

    simulate(configure(tmp_path, SIGN_UP | {"request": "PUT /sign-up", "approval": QUEUED}), scenario)
