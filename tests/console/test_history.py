"""The run history behind the console, read back through a real store."""

import pytest

from gateway.api.console import history as recording
from gateway.api.console.history import LANES, RunHistory
from gateway.api.console.queries import Search, Traffic, find_runs
from gateway.api.console.runs import MAX_TEXT
from gateway.config.store import StoreConfig
from gateway.store.open import open_store
from gateway.telemetry.report import Report, Step
from tests.harness.backend import until


@pytest.fixture
async def store(store_url):
    opened = open_store(StoreConfig(url=store_url))
    yield opened
    await opened.close()


def report(request_id, *steps, **fields):
    made = Report(request_id, steps=list(steps), **{"key": "app", "team": "shop", "duration": 0.1} | fields)
    made.end()
    return made


def called(tool, seconds=0.01, status="ok", **fields):
    return Step("call", tool, 1, 0, seconds, status, **fields)


async def flush(store, *reports):
    history = RunHistory(store)
    for each in reports:
        history.record(each)
    await history.close()


async def total(store, kind):
    return (await Traffic.read(store, kind, "1h")).series()["total"]


async def ids(store, search="", lanes=LANES):
    return [run.id for run in await find_runs(store, lanes, Search(search))]


async def test_the_counts_of_replicas_add_up(store):
    round_ = Step("round", "up/m", 1, 0, 0.1, "stop", input_tokens=10, output_tokens=5, cost=0.000002)
    await flush(store, report("a", round_, called("get_order")))
    await flush(store, report("b", round_), report("c", outcome="limited", limit="key app: requests 1/s"))

    usage = {"ok": 2, "limited": 1, "tokens": 30, "cost": pytest.approx(0.000004)}
    for span in ("15m", "1h", "24h"):
        keys, limits = await Traffic.read(store, "key", span), await Traffic.read(store, "limit", span)
        assert keys.totals() == [{"name": "app", "owner": "shop", **usage}]
        assert limits.totals() == [{"name": "key app: requests 1/s", "owner": "app", "refused": 1}]
        assert sum(point.get("ok", 0) for point in keys.series()["points"]) == 2


async def test_latency_is_within_5_percent_and_counts_only_calls_that_were_sent(store):
    sent = [report(f"r{n}", called("get_order", n / 100)) for n in range(1, 101)]
    cached = [report(f"c{n}", called("get_order", 0.0001, "cached")) for n in range(300)]
    await flush(store, *sent, *cached)

    tool = await total(store, "tool")
    assert (tool["ok"], tool["cached"]) == (100, 300)
    assert (tool["p50"], tool["p95"]) == pytest.approx((0.5, 0.95), rel=0.05)


async def test_waiting_for_approval_does_not_make_a_tool_slow(store):
    await flush(store, report("a", called("refund", 40.2, waited=40)))
    tool = await total(store, "tool")
    assert tool["p95"] == pytest.approx(0.2, rel=0.05)


async def test_a_flood_of_runs_is_counted_in_full_and_crowds_out_no_failed_or_slow_run(store):
    flood = [report(f"ok{n}") for n in range(1000)] + [report(f"no{n}", outcome="limited") for n in range(1000)]
    rare = [report("slow", duration=9), report("broke", outcome="error"), report("lost", called("pay", 1, "unknown"))]
    await flush(store, *flood, *rare)

    assert [await ids(store, each.request_id) for each in rare] == [["slow"], ["broke"], ["lost"]]
    assert (await total(store, "all"))["dropped"] == 2001 - LANES["ok"] - LANES["refused"]
    assert await total(store, "key") == {"ok": 1002, "limited": 1000, "error": 1}


async def test_search_reaches_past_the_newest_page(store):
    await flush(store, report("req_OLD", called("refund_order"), key="billing"))
    for n in range(120):
        await flush(store, report(f"req_{n}"))

    assert await ids(store) == [f"req_{n}" for n in range(119, 19, -1)]
    for search in ("req_OLD", " req_old\n", "billing", "refund"):
        assert await ids(store, search) == ["req_OLD"]
    assert await ids(store, "billing", ["failed"]) == []


async def test_recorded_content_is_cut(store):
    await flush(store, report("a", called("get", result="é" * 50_000), prompt="short"))
    (run,) = await find_runs(store, LANES)
    assert (run.prompt, run.steps[0].result) == ("short", "é" * MAX_TEXT + "…")


async def test_recording_goes_on_after_an_outage(redis_server, monkeypatch):
    monkeypatch.setattr(recording, "FLUSH_SECONDS", 0.01)
    store = open_store(StoreConfig(url=redis_server.url))
    history = RunHistory(store)
    history.start(list)
    redis_server.stop()
    history.record(report("during"))
    await until(lambda: store.errors)
    redis_server.start()

    reader = open_store(StoreConfig(url=redis_server.url))

    async def is_recorded():
        history.record(report("after"))
        return "after" in await ids(reader)

    await until(is_recorded)
    await history.close()
    await store.close()
    await reader.close()
