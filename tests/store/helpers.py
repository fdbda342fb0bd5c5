"""What the tests of the stores share."""

import pytest

from gateway.store.base import Claim
from tests.harness.backend import until

MINUTE = 60_000
# For logic above the store, whose operations are tested on both stores here.
sqlite_only = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


async def outlive(store, ttl):
    """Waits until all that was stored with this ttl has expired by the store's own clock."""

    async def has_expired():
        return await store.get("timer") is None

    await store.put("timer", b"", ttl)
    await until(has_expired)


def members(entries):
    return [entry.member for entry in entries]


async def used(store, name, window_ms=MINUTE):
    return (await store.charge([Claim(name, 0, window_ms, 0)])).levels[0].used
