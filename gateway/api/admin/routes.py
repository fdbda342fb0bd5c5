"""Lists the models and tools that a key may use, and serves the health checks and metrics."""

from fastapi import APIRouter, Response

from gateway.api.access import AdminKey, CurrentGateway, CurrentKey
from gateway.api.open_runs import shutting_down
from gateway.api.run_request import agent_for
from gateway.core.messages import Json

listings = APIRouter()
health = APIRouter()


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "toolway"}


@listings.get("/models")
async def list_models(gateway: CurrentGateway, key: CurrentKey) -> Json:
    snapshot = gateway.snapshot
    names = dict.fromkeys([*await snapshot.router.listed_models(), *snapshot.agents.configs])
    return {"object": "list", "data": [_model(name) for name in names if key.may_use_model(name)]}


@listings.get("/models/{name:path}")
async def show_model(name: str, gateway: CurrentGateway, key: CurrentKey) -> Json:
    agent_for(gateway.snapshot, key, name)
    return _model(name)


@listings.get("/tools")
async def list_tools(gateway: CurrentGateway, key: CurrentKey) -> Json:
    grant = gateway.snapshot.toolsets.of(key)
    data = [
        {
            "object": "tool",
            "name": name,
            "description": definition.description,
            "parameters": definition.parameters,
            "service": grant.tools[name].service.service,
            "effect": "write" if grant.tools[name].writes else "read",
        }
        for name, definition in grant.definitions.items()
    ]
    return {"object": "list", "data": data}


@health.api_route("/healthz", methods=["GET", "HEAD"])
async def alive() -> Json:
    return {"status": "ok"}


@health.api_route("/readyz", methods=["GET", "HEAD"])
async def ready(gateway: CurrentGateway) -> Json:
    """Readiness. It ignores upstreams and the store, whose outage must not take every replica out of service."""
    if not gateway.runs.ready:
        raise shutting_down()
    return {"status": "ok"}


@health.get("/metrics")
async def metrics(gateway: CurrentGateway, _: AdminKey) -> Response:
    body, content_type = await gateway.telemetry.metrics()
    return Response(body, headers={"content-type": content_type})
