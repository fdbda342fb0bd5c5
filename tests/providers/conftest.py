"""Routers and gateways over scripted models on loopback."""

from contextlib import closing

import pytest

from gateway.config.gateway import GatewayConfig
from gateway.config.secrets import Redactor
from gateway.config.settings import Settings
from gateway.providers.router import Router
from gateway.transport.pool import Pool
from tests.harness.gateway import service, tool
from tests.harness.model import Model
from tests.providers.helpers import KEY


@pytest.fixture(autouse=True)
def _safe_timeouts(monkeypatch):
    """Retries come at once, and no wait that a test does not shorten can run out on a slow machine."""
    monkeypatch.setattr("gateway.providers.route.BACKOFF", 0.001)
    for wait in ("breaker.COOLDOWN", "exchange.AFTER_FINISH", "router.LISTING_TIMEOUT"):
        monkeypatch.setattr(f"gateway.providers.{wait}", 120)


@pytest.fixture
def spare():
    with closing(Model()) as scripted:
        scripted.script("Spare.")
        yield scripted


@pytest.fixture
async def router(model, spare):
    pool = Pool()

    def build(models=None, second=None, **first):
        upstreams = {
            "main": {"base_url": model.base_url, "api_key": KEY, **first},
            "spare": {"base_url": spare.base_url, **(second or {})},
        }
        models = {"one": ["main/a"], "two": ["main/a", "spare/b"]} if models is None else models
        config = GatewayConfig.model_validate({"upstreams": upstreams, "models": models})
        return Router(Settings(config, redactor=Redactor([KEY])), pool)

    yield build
    await pool.close()


@pytest.fixture
def shop(api):
    api.on("*", {"status": "fine"})
    tools = {
        "get": tool("GET /orders/{id}", {"id": "string"}),
        "ping": tool("GET /ping"),
        "refund": tool("POST /orders/{id}/refunds", {"id": "string"}),
    }
    return service(api, tools)


TOOLS = {
    "find": tool("GET /orders", {"$filter": "string", "top": "integer"}),
    "refund": tool("POST /refunds", {"id": "string"}, strict=True),
}


@pytest.fixture
def serve_for(serve, api):
    """`serve_for(model, **upstream)` starts a gateway with TOOLS in front of that model."""
    api.on("GET /orders", {"orders": ["A"]})

    def started(model, **upstream):
        return serve(service(api, TOOLS), upstreams={"up": {"base_url": model.base_url, **upstream}}, relay="never")

    return started
