"""The config, model and requests with which a release fills a store, and today's gateway then opens it."""

import json

from tests.harness.gateway import tool
from tests.harness.model import call, calls
from tests.harness.shop import PICK, never

FORMATS = {"dd56685": 1, "ccbfabc": 2}  # each release, and the store format that it wrote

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
FORMAT_2_TOOLS = {
    "get_report": tool("GET /report", {"why": "string"}),
    "pay": tool("POST /pay", {"why": "string"}, approval={"by": "ops", "timeout": "48h", "wait": "0s"}),
    "sign": tool("POST /sign", {"why": "string"}, approval=["ops"]),
    "invoice": tool("POST /invoice", {"id": "string"}, dedupe={"by": "id"}),
}
FORMAT_2_KEYS = {
    "clerk": {"secret": "clerk-secret", "tools": ["*"], "direct": True, "limits": {"cost": "5/month"}},
    "jobs": {"secret": "jobs-secret", "tools": ["*"]},
    "manager": {"secret": "manager-secret", "manage_keys": True},
}
AIDE = {"model": "m", "description": "Use it to refund.", "tools": "refund"}
REPORT = {"lines": "x" * 2500, "end": "the last line"}  # too large for a run's log, so it is stored apart


def setup(store_format, model, jobs):
    """The tool file and the config. `jobs` gets what needs no client: background runs' prompts, and webhooks."""
    config = CONFIG | {"upstreams": {"up": {"base_url": model.base_url}}}
    if store_format == 1:
        return SERVICE, config
    config["upstreams"] |= {"jobs": {"base_url": jobs.base_url}}
    return SERVICE | {"tools": SERVICE["tools"] | FORMAT_2_TOOLS}, config | {
        "models": {"m": "up/m", "job": "jobs/m"},
        "keys": CONFIG["keys"] | FORMAT_2_KEYS,
        "agents": {"lead": {"model": "m", "agents": "aide"}, "aide": AIDE},
        "approvals": {"webhook": {"url": f"{jobs.url}/hook", "secret": "whsec_" + "A" * 44}},
    }


def key(name):
    return {"authorization": f"Bearer {name}-secret"}


def proxy_variables(api):
    return {"http_proxy": api.url, "no_proxy": "127.0.0.1"}


def request(words, name="app", headers=None, **fields):
    """The words are the names of the tools that the model is to call, and then a label."""
    body = {"model": "m", "messages": [{"role": "user", "content": words}], **fields}
    return {"json": body, "headers": key(name) | (headers or {})}


def response_request(words, **fields):
    return {"json": {"model": "m", "input": words, **fields}, "headers": key("jobs")}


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

# What only format 2 stores.
FORMAT_2_ANSWERED = {"queued": request("pay queued", "clerk", user="ann"), "once": request("invoice once", "clerk")}
FORMAT_2_LEFT = {
    "large": request("get_report refund left", "clerk", user="ann"),
    "in a sub-agent": request("aide delegated", "clerk", model="lead", user="ann"),
}
DIRECT = {"json": {"arguments": {"why": "direct"}}, "headers": key("clerk") | {"idempotency-key": "k6"}}
RESPONSES = {
    "stored": response_request("get_order stored"),
    "finished": response_request("refund finished", model="job", background=True),
    "waiting": response_request("refund sign waiting", model="job", background=True),
    "killed": response_request("refund left", model="job", background=True),
}
LISTS = {"/v1/audit": "ops", "/v1/keys": "manager", "/v1/usage?group_by=day,key,user": "ops"}  # and who may read each


def events(reply):
    return [json.loads(line[5:]) for line in reply.text.splitlines() if line.startswith("data: {")]


def scripted_model(release):
    """Each release's model words its writes differently, so only the store can keep one from being repeated."""

    def reply(seen):
        first, *rest = seen.json["messages"]
        *names, label = first["content"].split()
        if rest or not names:
            stalls = (release, label) == ("old", "left")
            return never(seen) if stalls else f"Done with {label}, says the {release} model."
        fixed = {"invoice": {"id": "A-1"}, "aide": {"task": "refund left"}, "get_order": {"id": f"{label}, {release}"}}
        made = [call(name, fixed.get(name, {"why": f"{label}, {release}"})) for name in names]
        return calls(*(each | {"id": f"call_{at}"} if label == "counted" else each for at, each in enumerate(made)))

    return reply
