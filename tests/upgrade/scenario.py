"""The config, model and requests with which a release fills a store, and today's gateway then opens it."""

from tests.harness.gateway import tool
from tests.harness.model import call, calls
from tests.harness.shop import PICK, never

# An approval is named after the request that it holds, so the API's address cannot change from run to run.
# It is a name that never resolves, and the test's API plays its proxy.
SERVICE = {
    "service": "shop",
    "base_url": "http://shop.invalid",
    "tools": {
        "get_order": tool("GET /order", {"id": "string"}),
        "refund": tool("POST /refund", {"why": "string"}),
        "close_account": tool("POST /close", {"why": "string"}, approval=["ops"]),
        "book": tool("POST /book", {"why": "string"}, headers={"x-tenant": "{caller.headers.x-tenant}"}),
        "ship": tool("POST /ship", {"why": "string"}, headers={"x-request-id": "{caller.headers.x-request-id}"}),
    },
}
CONFIG = {
    "prices": {"up/m": {"input": 2, "output": 10}},
    "teams": {"support": {"tools": ["get_order", "refund", "close_account"], "limits": {"cost": "5/day"}}},
    "keys": {
        "app": {"secret": "app-secret", "team": "support", "limits": {"tokens": "1M/day"}},
        "tenants": {"secret": "tenants-secret", "tools": ["book"]},
        "traced": {"secret": "traced-secret", "tools": ["ship"]},
        "thrifty": {"secret": "thrifty-secret", "user_limits": {"requests": "1/day"}},
        "ops": {"secret": "ops-secret", "admin": True},
    },
}


OPS = {"authorization": "Bearer ops-secret"}


def proxy_variables(api):
    return {"http_proxy": api.url, "no_proxy": "127.0.0.1"}


def request(words, key="app", headers=None, **fields):
    """The words are the names of the tools that the model is to call, and then a label."""
    body = {"model": "m", "messages": [{"role": "user", "content": words}], **fields}
    return {"json": body, "headers": {"authorization": f"Bearer {key}-secret", **(headers or {})}}


ANSWERED = {
    "keyed": request("refund keyed", headers={"idempotency-key": "k1"}),
    "keyed, named": request("refund keyed", headers={"idempotency-key": "k2"}, user="ann"),
    "keyed, forwarding a header": request("book keyed", "tenants", {"idempotency-key": "k3", "x-tenant": "acme"}),
    "keyed, forwarding a request id": request("ship keyed", "traced", {"idempotency-key": "k4", "x-request-id": "r1"}),
    "unkeyed": request("refund unkeyed", user="ann"),
    "remembered": request("get_order remembered", user="ann"),
    "remembered, forwarding a header": request("book remembered", "tenants", {"x-tenant": "acme"}, user="ann"),
    "mixed": request("refund pick_colour mixed", tools=[PICK]),
    "mixed, with counted ids": request("refund pick_colour counted", tools=[PICK], user="ann"),
    "limited": request("hello", "thrifty", user="ann"),
}
LEFT = {  # their clients leave after the write
    "named": request("refund left", user="ann"),
    "unnamed": request("refund left"),
    "keyed": request("refund left", headers={"idempotency-key": "k5"}, user="bob"),
    "forwarding a header": request("book left", "tenants", {"x-tenant": "acme"}, user="ann"),
}
KILLED = request("refund killed", user="ann")  # its replica dies while the write is in flight
HELD = request("close_account held", user="ann")  # its replica dies while it awaits approval


def scripted_model(release):
    """Each release's model words its writes differently, so only the store can keep one from being repeated."""

    def reply(seen):
        first, *rest = seen.json["messages"]
        *names, label = first["content"].split()
        if rest or not names:
            stalls = (release, label) == ("old", "left")
            return never(seen) if stalls else f"Done with {label}, says the {release} model."
        made = [call(name, {"id" if name == "get_order" else "why": f"{label}, {release}"}) for name in names]
        return calls(*(each | {"id": f"call_{at}"} if label == "counted" else each for at, each in enumerate(made)))

    return reply
