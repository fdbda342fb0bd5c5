"""How a request with no Idempotency-Key is matched with an equal earlier one, on a virtual clock.

A request is marked if it has the SDKs' retry header, and named if it has a `user`. A retry is due after a try that
failed before any write, in a way that makes an SDK try again.
"""

import asyncio
import itertools
import json
from contextlib import contextmanager

import pytest

from tests.harness.intents import SIGN_UP, Intent
from tests.harness.simulation import configure, simulate

MINUTE = 60
LIMIT = 5  # requests in 2 s
# The model takes 1 s and so does the API: a try writes at 1 s, has its result at 2 s, and is answered at 3 s.
AFTER_THE_WRITE = 2.5
CLIENTS = {  # marked, user
    "marked, named": (True, "ann"),
    "marked, unnamed": (True, None),
    "unmarked, named": (False, "ann"),
    "unmarked, unnamed": (False, None),
}
WRITES, REPLAYED, REFUSED = "makes a write of its own", "gets the earlier result", "is refused"


class EqualRequests:
    """Sends equal requests. Each goes to a replica of its own, so that only the store connects them."""

    def __init__(self, world, user=None, streams=False):
        self.world, self.user, self.streams = world, user, streams
        self._names = itertools.count()

    def send(self, marked=False, key=None, **headers):
        intent = Intent(f"try{next(self._names)}", user=self.user, key=key, streams=self.streams)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.world.replica().send(intent, retry=int(marked), headers=headers)

    async def outcome(self, marked=False, **options):
        self.last = connection = self.send(marked, **options)
        made = await connection
        if made.refused:
            assert not made.wrote and not made.shown, made
            assert made.error["code"] == "possible_duplicate"
            if not (self.streams and made.status == 200):
                assert (made.status, connection.headers["x-should-retry"]) == (424, "false")
            return REFUSED
        assert made.answered and len(made.shown) == 1, made
        assert set(made.wrote) <= made.shown, made
        return WRITES if made.wrote else REPLAYED

    async def running(self, **options):
        connection = self.send(**options)
        await asyncio.sleep(AFTER_THE_WRITE)
        assert connection.record.wrote
        return connection

    async def answered(self, **options):
        assert await self.outcome(**options) == WRITES

    async def client_left(self, **options):
        (await self.running(**options)).close()

    async def replica_died(self):
        await self.running()
        self.world.replicas[-1].kill()

    async def ended_in_424(self, marked=False):
        with self._model_failing(lambda request: request["messages"][-1]["role"] == "tool" and 400):
            made = await self.send(marked)
        assert made.error["code"] == 424, made

    async def failed_before_writing(self, status=503):
        with self._model_failing(lambda _: status):
            made = await self.send()
        assert made.status // 100 == status // 100 and not made.wrote, made

    async def limited(self, marked=False):
        """Has a try refused with a 429, and waits for its `retry-after`."""
        replica = self.world.replica()
        fillers = [Intent(f"filler{next(self._names)}", words=f"Other words {n}") for n in range(LIMIT)]
        for filler in fillers:
            replica.request("POST", "/v1/chat/completions", filler.body | {"server_tools": []})
        await asyncio.sleep(0.1)
        made = await (connection := self.send(marked))
        assert made.status == 429, made
        await asyncio.sleep(int(connection.headers["retry-after"]))

    @contextmanager
    def _model_failing(self, how):
        before, self.world.model_fails = self.world.model_fails, how
        yield
        self.world.model_fails = before


@pytest.fixture
def run_scenario(tmp_path):
    """`run_scenario(scenario, user=None)` gives what `await scenario(requests)` returns."""

    def run(scenario, user=None, streams=False, sign_up=SIGN_UP, **config):
        path = configure(tmp_path, sign_up, key={"limits": {"requests": f"{LIMIT}/2s"}}, **config)
        return simulate(path, lambda world: scenario(EqualRequests(world, user, streams)))

    return run


async def answered_and_one_due(requests):
    """The answered request is there so that a retry has an earlier result that it could wrongly be given."""
    await requests.answered()
    await requests.limited()


async def answered_and_one_failed(requests):
    await requests.answered()
    await requests.failed_before_writing()


async def answered_and_one_left_early(requests):
    await requests.answered()
    connection = requests.send()
    await asyncio.sleep(0.5)
    connection.close()


# In the order of CLIENTS.
TABLE = {
    EqualRequests.client_left: (REPLAYED, REPLAYED, REPLAYED, REFUSED),
    EqualRequests.replica_died: (REPLAYED, REPLAYED, REPLAYED, REFUSED),
    EqualRequests.ended_in_424: (REPLAYED, REFUSED, REPLAYED, REFUSED),
    answered_and_one_due: (WRITES, WRITES, WRITES, WRITES),
    answered_and_one_failed: (WRITES, WRITES, WRITES, WRITES),
    answered_and_one_left_early: (WRITES, WRITES, WRITES, WRITES),
    EqualRequests.running: (REPLAYED, REFUSED, WRITES, WRITES),
    EqualRequests.answered: (REPLAYED, REFUSED, WRITES, WRITES),
}


@pytest.mark.parametrize("streams", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("earlier", TABLE, ids=lambda earlier: earlier.__name__)
def test_the_result_depends_on_how_the_earlier_try_ended_and_on_the_client(run_scenario, earlier, streams):
    def outcome(marked, user):
        async def scenario(requests):
            await earlier(requests)
            await asyncio.sleep(0.1)
            return await requests.outcome(marked)

        return run_scenario(scenario, user, streams)

    expected = dict(zip(CLIENTS, TABLE[earlier], strict=True))
    assert {name: outcome(*client) for name, client in CLIENTS.items()} == expected


def test_a_marked_unnamed_try_waits_and_resumes_a_run_whose_client_then_leaves(run_scenario):
    async def scenario(requests):
        requests.world.model_time = lambda: 1 if not requests.world.writes else 30
        running = await requests.running()
        asyncio.get_running_loop().call_later(20, running.close)
        return await requests.outcome(marked=True)

    assert run_scenario(scenario) == REPLAYED


@pytest.mark.parametrize("gap", [0.05, 0.4])
@pytest.mark.parametrize("rounds", [(1, 2), (2, 1)], ids=["behind its first try", "overtaking it"])
def test_a_retry_that_comes_before_any_write_shares_one_with_its_first_try(run_scenario, rounds, gap):
    async def scenario(requests):
        seconds = iter(rounds)
        requests.world.model_time = lambda: next(seconds, 1)
        first = requests.send()
        await asyncio.sleep(gap)
        retry = await requests.send(marked=True)
        return (await first).shown, retry.shown, len(requests.world.writes)

    assert run_scenario(scenario, "ann") == ({"ticket-1"}, {"ticket-1"}, 1)


def test_a_refusal_says_what_may_have_happened_and_how_to_avoid_it(run_scenario):
    async def scenario(requests):
        await requests.client_left()
        return (await requests.send()).error["message"]

    message = run_scenario(scenario)
    assert "may already have" in message and "user" in message and "Idempotency-Key" in message


@pytest.mark.parametrize(
    ("earlier", "client", "window", "within"),
    [
        (EqualRequests.client_left, "marked, named", 15, REPLAYED),
        (EqualRequests.client_left, "marked, unnamed", 15, REFUSED),
        (EqualRequests.client_left, "unmarked, named", 10, REPLAYED),
        (EqualRequests.client_left, "unmarked, unnamed", 10, REFUSED),
        (EqualRequests.replica_died, "marked, named", 15, REPLAYED),
        (EqualRequests.replica_died, "unmarked, unnamed", 10, REFUSED),
        (EqualRequests.ended_in_424, "unmarked, named", 10, REPLAYED),
        (EqualRequests.answered, "marked, named", 15, REPLAYED),
        (EqualRequests.answered, "marked, unnamed", 15, REFUSED),
    ],
)
def test_marked_tries_look_back_15_minutes_and_unmarked_ones_10(run_scenario, earlier, client, window, within):
    marked, user = CLIENTS[client]

    def outcome(wait):
        async def scenario(requests):
            await earlier(requests)
            await asyncio.sleep(wait)
            return await requests.outcome(marked)

        return run_scenario(scenario, user)

    assert (outcome(window * MINUTE - 10), outcome(window * MINUTE + 20)) == (within, WRITES)


@pytest.mark.parametrize(("marked", "window"), [(False, 10), (True, 15)])
@pytest.mark.parametrize("user", ["ann", None], ids=["failed resumes", "refusals"])
def test_asking_again_does_not_extend_the_window(run_scenario, user, marked, window):
    async def scenario(requests):
        await requests.ended_in_424()
        for _ in range(window - 1):
            asking = requests.ended_in_424(marked) if user else requests.outcome(marked)
            await asyncio.gather(asking, asyncio.sleep(MINUTE))
        assert len(requests.world.writes) == 1
        await asyncio.sleep(MINUTE + 20)
        return await requests.outcome(marked)

    assert run_scenario(scenario, user) == WRITES


@pytest.mark.parametrize("broke_off", [EqualRequests.client_left, EqualRequests.replica_died])
@pytest.mark.parametrize(("wait", "expected"), [(50, REPLAYED), (75, REFUSED)])
def test_an_unnamed_retry_resumes_a_broken_run_only_within_a_minute(run_scenario, broke_off, wait, expected):
    async def scenario(requests):
        await broke_off(requests)
        await asyncio.sleep(wait)
        return await requests.outcome(marked=True)

    assert run_scenario(scenario) == expected


def test_an_unnamed_retry_is_refused_if_two_runs_are_broken_or_another_retry_is_due(run_scenario):
    async def two_broken(requests):
        connections = [requests.send(), requests.send()]
        await asyncio.sleep(2.9)
        for connection in connections:
            connection.close()
        await asyncio.sleep(3)
        assert len(requests.world.writes) == 2
        return await requests.outcome(marked=True)

    async def one_due(requests):
        await requests.client_left()
        await requests.limited()
        return await requests.outcome(marked=True)

    assert (run_scenario(two_broken), run_scenario(one_due)) == (REFUSED, REFUSED)


@pytest.mark.parametrize(("wait", "expected"), [(0, REFUSED), (65, REPLAYED)])
def test_an_unnamed_retry_is_refused_for_a_minute_after_an_equal_request_got_a_400(run_scenario, wait, expected):
    async def scenario(requests):
        await requests.failed_before_writing(400)
        await asyncio.sleep(wait)
        await requests.client_left()
        return await requests.outcome(marked=True)

    assert run_scenario(scenario) == expected


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("answered 400", REFUSED),  # if the 400 got lost, a replay would claim a write that was never made
        ("400 answered 400", REFUSED),
        ("400 answered", REPLAYED),
        ("answered 400 minute", REPLAYED),
    ],
)
def test_a_named_retry_is_not_given_an_answer_from_before_an_equal_requests_400(run_scenario, before, expected):
    async def scenario(requests):
        steps = {
            "answered": requests.answered,
            "400": lambda: requests.failed_before_writing(400),
            "minute": lambda: asyncio.sleep(MINUTE + 5),
        }
        for step in before.split():
            await steps[step]()
        return await requests.outcome(marked=True)

    assert run_scenario(scenario, "ann") == expected


@pytest.mark.parametrize(("user", "otherwise"), [("ann", REPLAYED), (None, REFUSED)])
class TestDueRetries:
    @pytest.mark.parametrize("late", [False, True])
    def test_one_is_due_for_a_minute_past_its_retry_after(self, run_scenario, user, otherwise, late):
        async def scenario(requests):
            await answered_and_one_due(requests)
            await asyncio.sleep(62 if late else 58)
            return await requests.outcome(marked=True)

        assert run_scenario(scenario, user) == (otherwise if late else WRITES)

    def test_each_serves_one_retry(self, run_scenario, user, otherwise):
        async def scenario(requests):
            await answered_and_one_due(requests)
            await requests.limited()
            return sorted(await asyncio.gather(*(requests.outcome(marked=True) for _ in range(3))))

        assert run_scenario(scenario, user) == sorted([WRITES, WRITES, otherwise])

    def test_a_marked_trys_429_makes_none_due(self, run_scenario, user, otherwise):
        async def scenario(requests):
            await requests.answered()
            await requests.limited(marked=True)
            return await requests.outcome(marked=True)

        assert run_scenario(scenario, user) == otherwise

    def test_a_marked_trys_429_leaves_the_one_that_was_due(self, run_scenario, user, otherwise):
        async def scenario(requests):
            await answered_and_one_due(requests)
            await requests.limited(marked=True)
            return [await requests.outcome(marked=True) for _ in range(2)]

        assert run_scenario(scenario, user) == [WRITES, otherwise]


@pytest.mark.parametrize("step", [-3600, -30])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_clock_set_back_repeats_no_write(run_scenario, client, step):
    marked, user = CLIENTS[client]

    def outcome(earlier):
        async def scenario(requests):
            await earlier(requests)
            await asyncio.sleep(2)
            requests.world.set_clock(step)
            return await requests.outcome(marked)

        return run_scenario(scenario, user)

    safe = (REPLAYED, REFUSED) if user else (REFUSED,)
    assert outcome(EqualRequests.client_left) in ((REPLAYED, REFUSED) if marked else safe)
    assert outcome(EqualRequests.answered) in (safe if marked else (WRITES,))


def test_a_clock_set_back_does_not_let_an_unnamed_retry_resume_an_old_run(run_scenario):
    async def scenario(requests):
        await requests.client_left()
        await asyncio.sleep(5 * MINUTE)
        requests.world.set_clock(-10 * MINUTE)
        return await requests.outcome(marked=True)

    assert run_scenario(scenario) == REFUSED


FORWARDED = ("x-request-id", "traceparent", "x-correlation-id", "x-session-token", "x-tenant")
FORWARDING = SIGN_UP | {"headers": {name: f"{{caller.headers.{name}}}" for name in FORWARDED}}


@pytest.mark.parametrize("key", [None, "k"], ids=["unkeyed", "keyed"])
@pytest.mark.parametrize(
    ("user", "changed", "expected"),
    [
        ("ann", "traceparent", REPLAYED),
        (None, "x-correlation-id", REPLAYED),
        ("ann", "x-session-token", REPLAYED),
        (None, "x-session-token", REFUSED),
        ("ann", "x-tenant", REFUSED),
        (None, "x-tenant", REFUSED),
    ],
)
def test_a_forwarded_header_that_may_be_another_persons_is_refused_by_name(run_scenario, user, changed, expected, key):
    first = dict.fromkeys(FORWARDED[1:], "first-value")

    async def scenario(requests):
        await requests.client_left(key=key, **first)
        outcome = await requests.outcome(marked=True, key=key, **first | {changed: "second-value"})
        if outcome == REFUSED:
            message = requests.last.record.error["message"]
            assert [name for name in FORWARDED if name in message.lower()] == [changed]
            assert "first-value" not in message
            assert await requests.outcome(marked=True, key=key, **first) == REPLAYED
        return outcome

    assert run_scenario(scenario, user, sign_up=FORWARDING, transient_headers=["x-session-token"]) == expected


def test_a_new_request_with_another_forwarded_header_runs(run_scenario):
    async def scenario(requests):
        headers = dict.fromkeys(FORWARDED[1:], "first-value")
        await requests.answered(**headers)
        return await requests.outcome(**headers | {"x-tenant": "another"})

    assert run_scenario(scenario, "ann", sign_up=FORWARDING) == WRITES


@pytest.mark.parametrize(("earlier", "rounds_left"), [(EqualRequests.answered, 0), (EqualRequests.client_left, 1)])
def test_a_replayed_call_is_shown_and_counted_as_not_sent_again(run_scenario, earlier, rounds_left):
    async def scenario(requests):
        await earlier(requests)
        requests.world.model_requests.clear()
        assert await requests.outcome(marked=True) == REPLAYED
        assert len(requests.world.model_requests) == rounds_left
        await asyncio.sleep(2)
        usage = await requests.world.replica().get("/v1/usage")
        return json.loads(requests.last.record.reply), requests.last.headers, usage

    answer, headers, usage = run_scenario(scenario, "ann")
    assert [(call["status"], call["replayed"]) for call in answer["server_tool_calls"]] == [("ok", True)]
    assert headers["idempotent-replayed"] == "true"
    assert sum(row["tool_calls"] for row in usage["data"]) == 1


@pytest.mark.parametrize("user", ["ann", None])
def test_a_due_retry_that_meets_a_store_error_is_not_repeated_by_the_next_retry(tmp_path, user):
    async def scenario(world):
        replica, intent = world.replica(), Intent("a", user=user)
        world.model_time = lambda: 3
        first = replica.send(intent)
        await asyncio.sleep(1)
        first.close()  # before any write, so its retry is due
        await asyncio.sleep(0.5)
        world.store_fails = lambda: True
        second = replica.send(intent, retry=1)
        await asyncio.sleep(0.1)
        world.store_fails = lambda: False
        await asyncio.sleep(1)
        third = replica.send(intent, retry=2)  # a proxy has dropped the second, and the gateway cannot see that
        await second, await third
        return len(world.writes)

    assert simulate(configure(tmp_path), scenario) == 1
