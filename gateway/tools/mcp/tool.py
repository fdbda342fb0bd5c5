"""Tools of an MCP server, which take their definitions from it once it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gateway.auth.principal import Principal
from gateway.config.secrets import masked
from gateway.config.service import ServiceConfig, ToolConfig
from gateway.core.messages import Json
from gateway.telemetry import log
from gateway.tools.definition import build_interface
from gateway.tools.http.request import Request
from gateway.tools.mcp.service import KEY_IN_META, McpService
from gateway.tools.schema import near_miss
from gateway.tools.service_tool import ServiceTool
from gateway.tools.tool import Attempt, Prepared, Refused, ToolInterface

if TYPE_CHECKING:
    import mcp_types

    from gateway.tools.mcp.server import McpServer

_KEY_HEADER = "Idempotency-Key"
_NEW_SESSION = (
    "Note: the earlier session with this tool's server has ended, and this call went to a new one. "
    "Whatever earlier calls opened, chose or signed in to in that session is gone."
)


class McpTool(ServiceTool):
    def __init__(
        self, name: str, config: ToolConfig, service: ServiceConfig, owner: McpService, changed: Callable[[], None]
    ) -> None:
        super().__init__(name, config, service, owner.connection, owner.forwarded)
        self.owner = owner
        self.remote_name = name
        self._changed = changed
        self._fault = ""
        self._own_schema = config.parameters if "parameters" in config.model_fields_set else None
        if self._own_schema:
            self.flaws += build_interface(name, "", self._own_schema, config).flaws
        owner.listeners.append(self._update)

    def prepare(self, arguments: str, caller: Principal, idempotency_key: str) -> "McpCall":
        server, parameters = self.owner.server, self.interface.parameters
        if not parameters or not server:
            cause = self._fault or f"its MCP server is unreachable ({server.fault if server else 'not started'})"
            raise Refused("failed", self.shaper.redact(f"This tool is not available: {cause}."))
        checked = parameters.check(arguments)
        return McpCall(checked, self, caller, server, self.owner.request(caller, idempotency_key), idempotency_key)

    def _update(self, listed: "Mapping[str, mcp_types.Tool]") -> None:
        made, fault = ToolInterface(), ""
        if remote := listed.get(self.name):
            description = self.config.description or self.shaper.redact(remote.description or "")
            schema = self._own_schema or masked(remote.input_schema, self.shaper.redact)
            made, self.remote_name = build_interface(self.name, description, schema, self.config), remote.name
            fault = "" if made.definition else f"its parameters are {made.flaws[0][1]}"
        else:
            fault = f"its server lists no such tool{near_miss(self.name, listed)}"
        if fault and fault != self._fault:
            log.event("mcp_tool_missing", level="warning", service=self.owner.name, tool=self.name, cause=fault)
        before, self.interface, self._fault = self.definition, made, fault
        if made.definition != before:
            self._changed()
            for path, message in made.flaws:
                if path[0] == "examples":  # `check` could not find these, as it does not ask the server for its schema
                    log.event("example_left_out", level="warning", tool=self.name, example=path[1], cause=message)


@dataclass
class McpCall(Prepared):
    arguments: Json
    tool: McpTool
    caller: Principal
    server: "McpServer"
    request: Request | None  # its URL and headers, over HTTP
    idempotency_key: str

    def preview(self) -> Json:
        owner = self.tool.owner
        shown: Json = {"method": "tools/call", "command": owner.config.command}
        if request := owner.request(owner.forwarded.for_preview(self.caller), self.idempotency_key):
            shown = {"method": "tools/call", "url": request.url, "headers": self._key_as(_KEY_HEADER) | request.headers}
        return owner.forwarded.masked(shown | {"body": {"name": self.tool.remote_name, "arguments": self.arguments}})

    def identity(self) -> object:
        tool, owner = self.tool, self.tool.owner
        request = owner.request(owner.forwarded.for_identity(self.caller), "-")
        where = request and [request.url, request.headers]
        return [tool.service.service, tool.remote_name, self.arguments, where, tool.shaper.identity]

    async def send(self, timeout: float, trace_headers: Mapping[str, str]) -> Attempt:
        from gateway.tools.mcp.call import send
        from gateway.tools.mcp.http_transport import Delivery

        meta = {**trace_headers, **self._key_as(KEY_IN_META)}
        params = {"name": self.tool.remote_name, "arguments": self.arguments, "meta": meta or None}
        connection, shaper = self.tool.for_call(self.caller, timeout)
        delivery = Delivery(connection, self.request, self.tool.writes, {**trace_headers, **self._key_as(_KEY_HEADER)})
        attempt = await send(self.server, self.caller.scope, params, delivery, shaper, timeout)
        if delivery.session_replaced:
            self.note = _NEW_SESSION
        return attempt

    def _key_as(self, name: str) -> dict[str, str]:
        return {name: self.idempotency_key} if self.tool.writes and self.idempotency_key else {}
