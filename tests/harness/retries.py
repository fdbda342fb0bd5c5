"""Headers and scripts for tests of retries."""

import itertools

from aiohttp import web

from tests.harness.backend import eventually
from tests.harness.model import calling, calls
from tests.harness.shop import order, refund

RETRY = {"x-stainless-retry-count": "1"}
KEYED = {"idempotency-key": "k1"}
REFUSAL = web.json_response({"error": {"message": "No."}}, status=400)
wordings = (f"wording {n}" for n in itertools.count())


reading = calling(order())


def rewording(seen):
    """A model that never words the refund the same way twice."""
    last = seen.json["messages"][-1]
    return f"Told: {last['content']}" if last["role"] == "tool" else calls(refund(next(wordings)))


def idle(*gateways):
    """Waits until none of them has a run open."""
    eventually(lambda: not any(gateway.open_runs() for gateway in gateways))
