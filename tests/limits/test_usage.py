"""Usage: how it is added up, saved and reported."""

import asyncio
import csv
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from gateway.limits.calendar import calendar_of
from gateway.limits.usage import Usage
from gateway.limits.usage_query import UsageQuery
from gateway.limits.usage_tables import person_of
from gateway.store.base import StoreError
from gateway.telemetry.report import Report, Step
from tests.harness.backend import eventually, until
from tests.limits.helpers import ADMIN, APP, ZONE
from tests.store.helpers import sqlite_only

TODAY = calendar_of("UTC").day()  # read once, so that midnight cannot fall inside a test
ANN = ("https://issuer.example", "1")


def report(key="app", model="smart", days_ago=0, **fields):
    steps = [
        Step("round", "up/m", 1, 0, 1, "tool_calls", input_tokens=10, output_tokens=5, cached_tokens=4, cost=0.1),
        Step("call", "get", 1, 0, 1, "ok"),
        Step("call", "get", 1, 0, 1, "invalid"),
    ]
    fields = {"team": "t", "arrived": TODAY.start - days_ago * 86_400} | fields
    made = Report("id", key=key, model=model, steps=steps, **fields)
    made.end()
    return made


async def record(store, reports, timezone="UTC"):
    usage = Usage(store, lambda: calendar_of(timezone))
    for made in reports:
        usage.record(made)
    await usage.close()
    return usage


async def read(store, days=1, **query):
    return [row async for row in UsageQuery(TODAY.date - timedelta(days - 1), TODAY.date, **query).rows(store)]


async def test_replicas_that_save_at_once_add_up(connect, store_url, store):
    first = [report(), report("peer"), report(days_ago=399), Report("id", key="app", status=429)]
    await asyncio.gather(*(record(connect(store_url), made) for made in (first, [report()], [report()])))
    assert await read(store, key="app") == [
        {
            "day": str(TODAY.date),
            "key": "app",
            "team": "t",
            "model": "smart",
            "requests": 3,
            "input_tokens": 30,
            "output_tokens": 15,
            "cached_tokens": 12,
            "tokens": 45,
            "cost": 0.3,
            "tool_calls": 3,
        }
    ]
    assert [(row["key"], row["requests"]) for row in await read(store, 400)] == [("app", 1), ("app", 3), ("peer", 1)]
    assert [(row["team"], row["cost"]) for row in await read(store, 400, group_by=["team"])] == [("t", 0.5)]


@sqlite_only
async def test_a_person_is_apart_from_an_asserted_user_of_the_same_name(store):
    verified = [report(key, user="ann", user_id=ANN) for key in ("app", "team:t")]
    await record(store, [*verified, report(user="ann", user_id="ann"), report()])
    rows = await read(store, group_by=["user"])
    found = [(row["user"], row["user_verified"], row["requests"]) for row in rows]
    assert found == [(None, False, 1), ("ann", False, 1), ("ann", True, 2)]
    assert [row["key"] for row in await read(store, person=person_of(ANN))] == ["app", "team:t"]


@sqlite_only
async def test_days_begin_in_the_configured_time_zone(store):
    await record(store, [report(arrived=TODAY.start + 3600)], "America/New_York")
    assert [row["day"] for row in await read(store, 2)] == [str(TODAY.date - timedelta(1))]


async def test_the_consoles_month_ends_at_its_last_day(serve, connect, tmp_path):
    first = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    moments = (first - timedelta(seconds=1), first, first)
    await record(connect(f"sqlite:///{tmp_path}/state.db"), [report(arrived=at.timestamp()) for at in moments])
    http = serve().http
    rows = csv.DictReader(http.get("/console/api/month?month=all&by=month&format=csv").text.splitlines())
    expected = [(f"{moments[0]:%Y-%m}", "1"), (f"{first:%Y-%m}", "2")]
    assert [(row["month"], row["requests"]) for row in rows] == expected
    assert http.get(f"/console/api/month?month={first:%Y-%m}").json()["total"]["requests"] == 2


@sqlite_only
async def test_made_up_model_names_are_bounded_and_crowd_out_no_real_one(store):
    steps = [Step("round", "", 1, 0, 1, "error")]
    made_up = [
        Report("id", key="app", model=f"{number}-" * 1000, status=404, steps=steps, arrived=TODAY.start)
        for number in range(1000)
    ]
    await record(store, [*made_up, report()])
    requests = {row["model"]: row["requests"] for row in await read(store)}
    assert (len(requests), requests["(other)"], requests["smart"]) == (22, 980, 1)
    assert max(map(len, requests)) == 200


@sqlite_only
async def test_made_up_users_are_bounded_and_crowd_out_no_person(store, monkeypatch):
    monkeypatch.setattr("gateway.limits.usage_tables.ROOM_FOR_ASSERTED", 2)
    await record(store, [report(user=f"u{number}", user_id=f"u{number}") for number in range(1000)])
    await record(store, [report(user="ann", user_id=ANN)])
    requests = {row["user"]: row["requests"] for row in await read(store, group_by=["user"])}
    assert (len(requests), sum(requests.values()), requests["ann"]) == (64 * 2 + 2, 1001, 1)


@pytest.mark.parametrize("lost", ["request", "reply"])
async def test_a_save_whose_connection_breaks_counts_once(store, monkeypatch, lost):
    async def broken_put(*arguments):
        if lost == "reply":
            await put(*arguments)
        raise StoreError("the connection broke")

    put = store.put
    monkeypatch.setattr(store, "put", broken_put)
    usage = await record(store, [report()])
    monkeypatch.setattr(store, "put", put)
    await record(store, [report()])  # another worker
    usage.record(report())
    await usage.close()
    assert [row["requests"] for group in ("key", "user") for row in await read(store, group_by=[group])] == [3, 3]


@sqlite_only
async def test_shards_that_cannot_be_saved_hold_up_no_others(store, monkeypatch):
    """As when one node of a Redis Cluster is down. Here it has all of yesterday's shards."""

    async def put_unless_yesterdays(name, *arguments):
        if yesterday in name:
            raise StoreError("its node is down")
        return await put(name, *arguments)

    put, usage = store.put, Usage(store, lambda: calendar_of("UTC"))
    stuck = [report(days_ago=1, user=f"user-{number}") for number in range(40)]
    yesterday = str(TODAY.date - timedelta(1))
    monkeypatch.setattr(store, "put", put_unless_yesterdays)
    monkeypatch.setattr("gateway.limits.usage.FLUSH_EVERY", 0.01)
    for _ in range(2):  # once as a batch that has failed, and once waiting behind it
        for made in stuck:
            usage.record(made)
        await usage.save()
    usage.record(report("peer"))
    saved = await until(lambda: read(store, 2))
    assert [row["key"] for row in saved] == ["peer"]
    await usage.close()


async def test_usage_waits_out_an_outage(connect, redis_server):
    store = connect(redis_server.url)
    redis_server.stop()
    usage = await record(store, [report()])
    redis_server.start()
    await usage.close()
    assert [row["requests"] for row in await read(store)] == [1]


def test_the_report_is_filtered_grouped_and_exported_and_names_a_bad_parameter(serve):
    keys = {"app": {"secret": APP, "team": "t"}, "ops": {"secret": ADMIN, "admin": True}}
    gateway = serve(keys=keys, teams={"t": {}}, timezone=ZONE)
    today = datetime.now(ZoneInfo(ZONE)).date()
    for key, user in ((APP, "=1+1"), (APP, "bob"), (ADMIN, "bob")):
        gateway.ask(key, user=user)

    def get(query, key=ADMIN):
        return gateway.http.get(f"/v1/usage?{query}", headers={"api-key": key})

    def requests(query, key=ADMIN):
        return [row["requests"] for row in get(query, key).json()["data"]]

    eventually(lambda: requests("group_by=day") == [3])
    assert requests(f"from={today - timedelta(399)}&to={today}&group_by=team") == [1, 2]
    assert requests(f"to={today - timedelta(1)}") == []
    assert requests("team=t&group_by=user&group_by=model") == requests("group_by=user", APP) == [1, 1]
    rows = csv.DictReader(get("group_by=day,user&format=csv").text.splitlines())
    found = [(row["day"], row["user"], row["requests"]) for row in rows]
    assert found == [(str(today), "'=1+1", "1"), (str(today), "bob", "2")]
    assert [get(query, APP).status_code for query in ("key=ops", "team=other")] == [403, 403]
    for query, param in [
        ("month=2026-12", "month"),
        ("group_by=week", "group_by"),
        ("from=December", "from"),
        (f"from={today - timedelta(400)}", "from"),
        (f"from={today}&to={today - timedelta(1)}", "from"),
        (f"from={today}&to={date.max}", "to"),
        (f"from={today}&days=3", "days"),
        ("team=a&team=b", "team"),
        ("format=xml", "format"),
    ]:
        assert (get(query).status_code, get(query).json()["error"]["param"]) == (400, param)
