"""A config with an admin key, and a client of the audit API."""

from tests.harness.model import calling

APP, ADMIN, TOKEN = "sk-app-0123456789abcdef", "sk-admin-0123456789abcdef", "shop-token-0123456789"
KEYS = {"app": {"secret": APP, "team": "desk"}, "admin": {"secret": ADMIN, "admin": True}}
CONFIG = {"keys": KEYS, "teams": {"desk": {"tools": ["*"]}}}


def get(gateway, **params):
    return gateway.http.get("/v1/audit", params=params, headers={"api-key": ADMIN})


def trail(gateway, **params):
    return get(gateway, **params).raise_for_status().json()["data"]


def run_calls(gateway, model, *made, **fields):
    model.script(calling(*made))
    return gateway.ask(APP, **fields)
