"""What the tests of limits share: a bare meter, and a gateway whose key `app` has limits."""

import asyncio
from collections import Counter
from datetime import UTC, datetime

import aiohttp

from gateway.auth.keys import Keys
from gateway.auth.principal import Principal
from gateway.config.gateway import GatewayConfig
from gateway.limits import Limits
from tests.harness.gateway import QUESTION

APP, ADMIN = "secret-of-app-0123456789", "secret-of-ops-0123456789"
BODY = {"model": "m", "messages": QUESTION}
# Its date differs from UTC's, and its midnight is over an hour off, so no test sees a day or a month end.
ZONE = "Etc/GMT+12" if datetime.now(UTC).hour < 11 else "Pacific/Kiritimati"


def config(upstream=(), **fields):
    return GatewayConfig.model_validate(
        {"upstreams": {"up": {"base_url": "http://127.0.0.1", **dict(upstream)}}} | fields
    )


def meter_of(settings, store, announce=None):
    return Limits(settings, store, announce).meter(Principal(Keys(settings).by_name["local"]))


def limited(**limits):
    """The config for `serve` of two keys: `app`, with these limits, and the admin key `ops`."""
    keys = {"app": {"secret": APP, "tools": ["*"], "limits": limits}, "ops": {"secret": ADMIN, "admin": True}}
    return {"keys": keys, "timezone": ZONE}


def bearer(key=APP):
    return {"authorization": f"Bearer {key}"}


def post(gateway, key=APP, **fields):
    return gateway.http.post("/v1/chat/completions", json=BODY | fields, headers=bearer(key))


async def burst(gateways, count, **fields):
    """Sends that many requests at once, to each gateway in turn, and counts their statuses."""
    async with aiohttp.ClientSession(headers=bearer(), connector=aiohttp.TCPConnector(limit=400)) as http:

        async def status(gateway):
            async with http.post(f"{gateway.url}/v1/chat/completions", json=BODY | fields) as reply:
                await reply.read()
                return reply.status

        return Counter(await asyncio.gather(*(status(gateways[n % len(gateways)]) for n in range(count))))
