"""Budget alerts: each is stored and queued once for its period, whichever replicas raise it."""

import asyncio
import time

import msgspec
from msgspec import Struct

from gateway.core.digest import digest
from gateway.core.messages import Json
from gateway.store.base import Store
from gateway.webhooks.delivery import OUTBOX, Event, Webhook

ALERT_PREFIX = "alert:"


class _Alert(Struct):
    event: Event | None  # None once it has been delivered
    until: float


def add_alert(store: Store, name: str, event_type: str, data: Json, period: float) -> asyncio.Future[object]:
    """Of the alerts with one name, whichever replicas raise them, only the first in `period` seconds is posted."""
    member, now = ALERT_PREFIX + digest(name), time.time()
    alert = _Alert(Event(f"msg_{digest(name, now)}", event_type, now, data), now + period)

    async def add() -> object:
        await store.put(member, msgspec.json.encode(alert), period, expect="")
        return await store.schedule(OUTBOX, member, 0, expect=0)  # also for an earlier one, whose worker may have died

    return asyncio.create_task(add())


async def post_alert(store: Store, webhook: Webhook | None, member: str) -> float | None:
    """Returns the seconds until the next try, or None if there is to be none."""
    record = await store.get(member)
    if not (record and (alert := msgspec.json.decode(record.value, type=_Alert)).event):
        return None
    if webhook and (pause := await webhook.deliver(alert.event)):
        return pause
    delivered = msgspec.json.encode(_Alert(None, alert.until))
    await store.put(member, delivered, max(1, alert.until - time.time()), record.version)
    return None
