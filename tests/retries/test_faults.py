"""Real gateways under seeded schedules of equal requests, retries and faults, judged by an oracle."""

import asyncio
from collections import Counter
from functools import partial

import pytest

from tests.harness.intents import Intent, Try, crowd
from tests.harness.oracle import DECIDABLE, NOT_SENT, UNSEEN, bugs, judge
from tests.harness.simulation import configure, simulate
from tests.harness.virtual_time import now

SEEDS = range(60)
SEEN_FAULTS = ["client leaves", "replica killed", "replica stalls"]
FAULTS = [*SEEN_FAULTS, UNSEEN, "answer swallowed", NOT_SENT]


class Schedule:
    """Clients of two replicas. `rate` is the share of tries that meet one of `faults`."""

    def __init__(self, world, faults=(), rate=0.5):
        self.world, self.faults, self.rate = world, faults, rate
        self.chance = chance = world.chance
        self.replicas = [world.replica(), world.replica()]
        self.connections = []
        world.store_time = lambda: 0.05 * chance.random() ** 3
        world.model_time = lambda: 3 * chance.random() ** 2
        world.api_time = lambda: 2 * chance.random() ** 2

    async def run(self, intents, spread=8):
        if intents[0].model == "desk":  # it has three times the rounds, and faults must strike as often in each part
            self.world.model_time = lambda: self.chance.random() ** 2
        if self.faults:
            self._add_outages(intents)
        await asyncio.gather(*(self._ask(intent, self.chance.uniform(0, spread)) for intent in intents))
        for connection in self.connections:  # what was dropped unseen may yet write
            await connection
        await asyncio.sleep(15)  # and so may a replica that has stalled
        return intents

    def _add_outages(self, intents):
        world, chance = self.world, self.chance
        start, errors = chance.uniform(0, 12), chance.choice([0, 0, 0.02, 0.1])
        end = start + chance.choice([0, 0, 1, 8])  # of an outage
        world.store_fails = lambda: start < now() < end or chance.random() < errors
        world.api_hangs_up = lambda: chance.random() < 0.03
        world.model_fails = lambda _: chance.random() < 0.03 and 400
        if chance.random() < 0.3:
            asyncio.get_running_loop().call_later(chance.uniform(0, 12), world.set_clock, chance.uniform(-60, 20))
            for intent in intents:
                intent.clock_steps = True

    async def _ask(self, intent, delay):
        """Retries as the SDKs do: twice, unless told not to. A client that marks nothing also retries a 424."""
        await asyncio.sleep(delay)
        for number in range(3):
            fault = self.chance.choice(self.faults) if self.faults and self.chance.random() < self.rate else None
            made, headers = await self._try(intent, number if intent.marks else 0, fault)
            if not made.lost and (made.answered or made.refused or (intent.marks and made.status in (200, 400, 424))):
                return
            wait = 0 if made.lost else float(headers.get("retry-after-ms", 0)) / 1000
            await asyncio.sleep(wait or self.chance.uniform(0.375, 0.5) * 2**number)

    async def _try(self, intent, retry, fault):
        if fault == NOT_SENT:
            return Try(intent, retry > 0, now(), now(), fault, lost=True), {}
        at = self.chance.randrange(len(self.replicas))
        if self.replicas[at].dead:
            self.replicas[at] = self.world.replica()
        replica = self.replicas[at]
        self.connections.append(connection := replica.send(intent, retry=retry))
        made = connection.record
        try:
            async with asyncio.timeout(self.chance.uniform(0, 4) if fault not in (None, "answer swallowed") else None):
                await connection
        except TimeoutError:
            made.fault = fault
            if fault == "replica killed":
                replica.kill()
            elif fault == "replica stalls":
                replica.stall(self.chance.uniform(0, 12))
                await asyncio.sleep(self.chance.uniform(0, 3))
            if fault != UNSEEN:
                connection.close()
        made.lost = not made.whole or fault == "answer swallowed"
        return made, connection.headers


def check(config, scenario, seeds=SEEDS):
    """Returns how the intents ended, and what the oracle found."""
    endings, findings = Counter(), []
    for seed in seeds:
        intents = simulate(config, scenario, seed)
        findings += (found := judge(intents))
        assert not bugs(found), f"seed {seed}: {bugs(found)[0]}"
        assert 500 not in [made.status for intent in intents for made in intent.tries], f"seed {seed}"
        endings.update(intent.ending for intent in intents)
    return endings, findings


async def one_intent(world, *, faults, **fields):
    return await Schedule(world, faults, rate=0.7).run([Intent("a", streams=world.chance.random() < 0.5, **fields)])


CLIENTS = {
    "keyed": partial(one_intent, faults=FAULTS, key="k", marks=False),
    "marked, named": partial(one_intent, faults=FAULTS, user="ann"),
    "marked, unnamed": partial(one_intent, faults=FAULTS),
    "unmarked, named": partial(one_intent, faults=SEEN_FAULTS, user="ann", marks=False),
    "unmarked, unnamed": partial(one_intent, faults=SEEN_FAULTS, marks=False),
}


@pytest.mark.parametrize(("model", "seeds"), [("m", SEEDS), ("desk", range(30))], ids=["model", "sub-agents"])
@pytest.mark.parametrize("client", CLIENTS)
def test_one_intent_writes_at_most_once_whatever_fails(tmp_path, client, model, seeds):
    endings, findings = check(configure(tmp_path), partial(CLIENTS[client], model=model), seeds)
    assert {finding.case for finding in findings} <= {DECIDABLE}
    assert endings["ok"] > len(seeds) / (3 if model == "m" else 6)


async def crowd_without_faults(world):
    return await Schedule(world).run(crowd("a", 8, world.chance), spread=3)


def test_without_faults_everyone_who_is_let_in_gets_a_write_of_their_own(tmp_path):
    endings, findings = check(configure(tmp_path, key={"limits": {"requests": "2/s"}}), crowd_without_faults, range(30))
    assert not findings, str(findings[0])
    assert set(endings) == {"ok", "429"} and endings["ok"] > endings["429"]


async def crowd_with_faults(world, model="m"):
    return await Schedule(world, FAULTS, rate=0.35).run(crowd("a", 5, world.chance, model))


@pytest.mark.parametrize(("model", "seeds"), [("m", 100), ("desk", 25)])
def test_people_with_equal_words_keep_to_their_own_writes_whatever_fails(tmp_path, model, seeds):
    config = configure(tmp_path, key={"limits": {"requests": "2/s"}})
    endings, _ = check(config, partial(crowd_with_faults, model=model), range(seeds))
    assert endings["ok"] > endings["refused"] > 0
