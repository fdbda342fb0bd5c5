"""Keys that ask for and decide approvals, and a client of the approvals and audit APIs."""

from tests.harness.backend import eventually

APP, OPS, OTHER = (f"sk-{name}-0123456789abcdef" for name in ("app", "ops", "other"))
KEYS = {"app": {"secret": APP, "tools": ["*"]}, "ops": {"secret": OPS}, "other": {"secret": OTHER, "admin": True}}
QUEUES = {"by": ["ops"], "timeout": "48h", "wait": "0s"}  # a rule under which the call is queued at once


def pending(gateway, key=OPS, **params):
    return gateway.http.get("/v1/approvals", params=params, headers={"api-key": key}).json()["data"]


def read(gateway, approval, key=OPS, **params):
    return gateway.http.get(f"/v1/approvals/{approval['id']}", params=params, headers={"api-key": key})


def decide(gateway, approval, key=OPS, user=None, **verdict):
    params = {"user": user} if user else {}
    body = verdict or {"approve": True}
    return gateway.http.post(f"/v1/approvals/{approval['id']}", json=body, params=params, headers={"api-key": key})


def wait_for_result(gateway, approval, key=OPS):
    """The status with which the approval's call ends."""
    return eventually(lambda: read(gateway, approval, key).json()["outcome"])


def trail(gateway, **params):
    params = {"limit": 1000, **params}
    return gateway.http.get("/v1/audit", params=params, headers={"api-key": OTHER}).json()["data"]
