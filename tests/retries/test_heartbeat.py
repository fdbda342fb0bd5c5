"""A worker's heartbeat, when the end of a run cannot be stored."""

import asyncio

import pytest

from gateway.runs.heartbeat import Heartbeat
from gateway.runs.peers import LEASE
from gateway.store.base import NotApplied
from tests.harness.simulation import SimulatedStore, configure, simulate


@pytest.mark.parametrize("store_is_down", [False, True])
def test_a_runs_ending_is_retried_through_an_outage_but_given_up_if_the_store_refuses_it(tmp_path, store_is_down):
    async def scenario(world):
        store, recorded = SimulatedStore(world), []
        worker, watcher = Heartbeat(store), Heartbeat(store)

        async def ending():
            if not store_is_down:
                raise NotApplied("it is too large")
            recorded.append(await store.put("ending", b"1", 60))

        world.store_fails, first_name = lambda: store_is_down, worker.worker
        worker.acquire()
        await worker.store_ending(ending)
        await asyncio.sleep(10 * LEASE)
        world.store_fails = lambda: False
        assert await watcher.is_alive(worker.worker)
        assert await watcher.is_alive(first_name) == store_is_down  # a worker that gives up takes a new name
        assert bool(recorded) == store_is_down

    simulate(configure(tmp_path), scenario)
