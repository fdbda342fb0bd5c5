"""A key that manages keys, and a client of the keys API."""

from tests.harness.gateway import service, tool

OPS, AUDITOR = "sk-ops-0123456789abcdef", "sk-auditor-0123456789abcdef"
KEYS = {"ops": {"secret": OPS, "manage_keys": True}, "auditor": {"secret": AUDITOR, "admin": True}}


def send(gateway, method, path="", body=None, key=OPS):
    return gateway.http.request(method, f"/v1/keys{path}", json=body, headers={"api-key": key})


def make(gateway, name="app", **fields):
    reply = send(gateway, "POST", "", {"name": name, "tools": ["*"], **fields})
    assert reply.is_success, reply.text
    return reply.json()["secret"]


def works(gateway, secret):
    return gateway.http.get("/v1/models", headers={"api-key": secret}).is_success


def shop(api, **refund):
    api.on("*", {})
    return service(api, {"refund": tool("POST /refunds", **refund)})
