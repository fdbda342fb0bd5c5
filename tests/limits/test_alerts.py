"""Alerts on budgets."""

from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from gateway.limits import Estimate, OverLimit, Tokens
from tests.harness.backend import eventually
from tests.limits.helpers import APP, ZONE, config, meter_of, post

SIGNING = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"


async def test_an_alert_goes_by_what_was_used_and_not_by_what_is_reserved(store):
    alerts = {"webhook": {"url": "http://127.0.0.1", "secret": SIGNING}}
    settings, raised = config(limits={"tokens": ["1000/month", "1000/min"]}, alerts=alerts), []

    def announce(name, event_type, data, period):
        raised.append((event_type, data["text"], data["used"]))
        return store.get(name)

    async def ask(most, used):
        await (meter := meter_of(settings, store, announce)).admit(Estimate(1, most), ["up/m"])
        meter.spent("up/m", Tokens(used))
        return meter

    large = await ask(900, 10)
    (await ask(50, 10)).close()
    with pytest.raises(OverLimit):
        await ask(500, 0)
    large.close()
    (await ask(1, 780)).close()
    with pytest.raises(OverLimit):
        await ask(500, 0)
    await store.get("all that was started before is done")
    warning, exhausted = (("budget." + name, "1000/month", 800) for name in ("warning", "exhausted"))
    assert list(dict.fromkeys(raised)) == [warning, exhausted]


def test_replicas_post_each_alert_once_and_try_again(serve, store_url, api):
    api.on("POST /hook", lambda seen: web.Response(status=500 if len(api.seen) == 1 else 200))
    keys = {"app": {"secret": APP, "user_limits": {"requests": "5/month"}}}
    alerts = {"webhook": {"url": f"{api.url}/hook", "secret": SIGNING}}
    start = partial(serve, store=store_url, keys=keys, alerts=alerts, timezone=ZONE)

    replicas = [start(), start()]
    assert [post(replica, user="ann").status_code for replica in replicas * 2] == [200] * 4
    eventually(lambda: api.seen)
    assert [post(replica, user="ann").status_code for replica in replicas * 2] == [200, 429, 429, 429]
    eventually(lambda: len(api.seen) == 3)

    late = start()
    assert post(late, user="ann").headers["x-should-retry"] == "false"
    for _ in range(4):  # Bob's warning is queued behind any repeat of Ann's alerts
        post(late, user="bob")
    eventually(lambda: any(seen.json["data"]["user"] == "bob" for seen in api.seen))

    events = [Webhook(SIGNING).verify(seen.body, dict(seen.headers)) for seen in api.seen[1:]]
    assert sorted((event["data"]["user"], event["type"], event["data"]["used"]) for event in events) == [
        ("ann", "budget.exhausted", 5),
        ("ann", "budget.warning", 4),
        ("bob", "budget.warning", 4),
    ]
    assert events[0]["data"]["month"] == f"{datetime.now(ZoneInfo(ZONE)):%Y-%m}"
    assert len({seen.headers["webhook-id"] for seen in api.seen}) == 3
