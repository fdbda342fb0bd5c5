"""The models of a tool file."""

from typing import Any, Literal

from gateway.config.connection import ConnectionConfig, Model
from gateway.config.values import Duration, Rates, Size


class CallLimits(Model):
    calls: Rates = ()
    concurrent: int | None = None


class CacheConfig(Model):
    ttl: Duration
    shared: bool = False


class ToolConfig(Model):
    description: str = ""
    request: str = ""  # "GET /orders/{order_id}"; an MCP tool has none
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    query: dict[str, Any] = {}
    headers: dict[str, str] = {}
    body: Any = None
    form: dict[str, Any] | None = None
    timeout: Duration | None = None  # None: the service's
    ok_if: str | None = None
    select: str | None = None
    show_headers: list[str] = []
    max_result: Size = 32 << 10
    effect: Literal["read", "write"] | None = None  # None: by the method
    idempotent: bool = False
    dedupe: bool = True
    strict: bool = False
    cache: CacheConfig | None = None
    approval: Literal["caller"] | list[str] | None = None
    limits: CallLimits = CallLimits()

    @property
    def writes(self) -> bool:
        if self.effect:
            return self.effect == "write"
        return self.request.partition(" ")[0] not in ("GET", "HEAD")


class McpConfig(Model):
    url: str | None = None
    command: list[str] | None = None
    env: dict[str, str] = {}


class ServiceConfig(ConnectionConfig):
    service: str
    mcp: McpConfig | None = None
    sequential: bool = False
    limits: CallLimits = CallLimits()
    tools: dict[str, ToolConfig]
