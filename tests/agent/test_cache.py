"""`cache`: reads that are answered from the store."""

import asyncio

from tests.harness.backend import Gate, eventually
from tests.harness.intents import SIGN_UP, Intent, repeating_model
from tests.harness.model import call, calls
from tests.harness.retries import REFUSAL, reading, rewording
from tests.harness.shop import answer, held, order, shop
from tests.harness.simulation import configure, simulate

CACHED = {"cache": "1h"}


def test_a_cached_read_is_fetched_once_across_replicas(serve, store_url, model, api, background):
    gate, pair = Gate(), [serve(shop(api, order=CACHED), store=store_url) for _ in range(2)]
    api.on("GET /order", held(gate, {}))
    model.script(reading)
    asked = [background(answer, gateway, user="ann") for gateway in pair * 5]
    eventually(lambda: len(model.seen) == 10 and api.seen)
    gate.open()
    assert sorted(status for got in asked for status in got.result()["statuses"]) == ["cached"] * 9 + ["ok"]
    assert len(api.seen) == 1
    assert answer(pair[0], user="bob")["statuses"] == ["ok"]


def test_a_shared_cache_holds_for_equal_requests_only(serve, model, api):
    model.script(reading)
    cache = {"cache": {"ttl": "1h", "shared": True}}
    anyone, bound = serve(shop(api, order=cache)), serve(shop(api, order=cache, headers={"X-User": "{caller.user}"}))
    assert [answer(anyone, user=user)["statuses"] for user in ("ann", "bob")] == [["ok"], ["cached"]]
    assert [answer(bound, user=user)["statuses"] for user in ("ann", "bob", "ann")] == [["ok"], ["ok"], ["cached"]]


def test_a_list_whose_later_page_failed_is_not_cached(serve, model, api):
    pages = [["a"], REFUSAL, ["a"], ["b"], []]
    api.on("GET /order", lambda _: pages.pop(0))
    gateway = serve(shop(api, order=CACHED | {"paginate": {"next": {"page": "page"}}}))
    model.script(reading)
    assert [answer(gateway)["statuses"] for _ in range(3)] == [["ok"], ["ok"], ["cached"]]
    assert model.results() == ['["a","b"]']


def test_a_model_can_read_on_in_a_cut_result_that_a_direct_call_cached(serve, model, api):
    api.on("GET /order", list(range(100)))
    gateway = serve(shop(api, order=CACHED | {"max_result": "100B"}))
    gateway.http.post("/v1/tools/get_order", json={"arguments": {"id": "A"}}).raise_for_status()
    model.script(calls(cached := order()), calls(call("read_result", id=cached["id"], select="length(@)")), "Done.")
    assert (answer(gateway)["statuses"], model.results()[1]) == (["cached", "ok"], "100")


def test_a_write_outdates_entries_and_reads_in_flight(serve, store_url, model, api, background):
    first, second = (serve(shop(api, order=CACHED), store=store_url) for _ in range(2))
    model.script(lambda seen: rewording(seen) if seen.json["model"] == "writer" else reading(seen))
    api.on("GET /order", REFUSAL)
    assert [answer(first)["statuses"] for _ in range(2)] == [["failed"], ["failed"]]

    api.on("GET /order", held(gate := Gate(), {}))
    in_flight = background(answer, first)
    eventually(lambda: len(api.seen) == 3)
    answer(second, model="writer")
    gate.open()
    in_flight.result()
    assert [answer(first)["statuses"] for _ in range(2)] == [["ok"], ["cached"]]
    answer(second, model="writer")
    assert answer(first)["statuses"] == ["ok"]


def test_a_cached_read_is_still_shared_when_its_fetcher_leaves(tmp_path):
    async def scenario(world):
        world.model, world.api_time, replica = repeating_model, lambda: 10, world.replica()
        fetcher = replica.send(Intent("first"))
        await asyncio.sleep(2)
        waiting = [replica.send(Intent(name)) for name in "abcde"]
        await asyncio.sleep(2)
        fetcher.close()
        assert sorted([(await each).statuses[0] for each in waiting]) == ["cached"] * 4 + ["ok"]
        assert len(world.writes) == 2

    simulate(configure(tmp_path, SIGN_UP | CACHED | {"effect": "read"}), scenario)
