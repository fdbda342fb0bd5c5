"""Posts events to a URL, signed as Standard Webhooks describes, from a stored queue so that a crash loses none.

An approval keeps its events in its own record, and is queued as "APPROVAL EVENT". An alert has a record to itself.
"""

import asyncio
import base64
import hmac
import time
from datetime import UTC, datetime

import httpx
import msgspec
from msgspec import Struct

from gateway.config.approvals import WebhookConfig
from gateway.config.connection import ConnectionConfig
from gateway.config.secrets import Redactor
from gateway.core.messages import Json
from gateway.telemetry import log
from gateway.transport.connection import Connection
from gateway.transport.pool import Pool

OUTBOX = "approvals:outbox"
TIMEOUT = 15
_SHORTEST_PAUSE, _LONGEST_PAUSE, _GIVE_UP_AFTER = 1, 3600, 86_400  # for a webhook that fails


class Event(Struct):
    id: str
    type: str
    at: float
    data: Json


class Webhook:
    def __init__(self, config: WebhookConfig, pool: Pool, redactor: Redactor, console_url: str | None = None) -> None:
        """`console_url` is configured, since a caller who chose the Host header could lead approvers elsewhere."""
        self._console_url = console_url
        self._url = str(httpx.URL(config.url))
        self._signing_key = config.signing_key
        self._connection = Connection(ConnectionConfig(base_url=config.url), pool, redactor)

    async def deliver(self, event: Event, **logged: str) -> float | None:
        """Post the event once. Returns the seconds until the next try, or None if there is to be none."""
        try:
            async with asyncio.timeout(TIMEOUT):
                with await self._connection.send("POST", self._url, *self._signed(event)) as reply:
                    if 200 <= reply.status < 300:
                        return None
                    fault = f"HTTP {reply.status}"
        except (httpx.TransportError, TimeoutError) as error:
            fault = str(error) or "timed out"
        age = time.time() - event.at
        retries = age < _GIVE_UP_AFTER
        log.event("webhook_failed", **logged, type=event.type, error=fault, retries=retries)
        return min(max(age, _SHORTEST_PAUSE), _LONGEST_PAUSE) if retries else None

    def _signed(self, event: Event) -> tuple[dict[str, str], bytes]:
        """The request's headers and body."""
        fields = {"type": event.type, "timestamp": datetime.fromtimestamp(event.at, UTC), "data": event.data}
        if self._console_url:
            fields["link"] = str(httpx.URL(self._console_url, fragment=f"approval?id={event.data['id']}"))
        body, timestamp = msgspec.json.encode(fields), str(int(time.time()))
        signature = hmac.digest(self._signing_key, f"{event.id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": event.id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        return headers, body
