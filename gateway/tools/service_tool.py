"""What the tools of a tool file share, be they HTTP or MCP."""

from gateway.auth.principal import Principal
from gateway.config.service import ServiceConfig, ToolConfig
from gateway.tools.forwarded import ForwardedHeaders
from gateway.tools.results import ResultShaper
from gateway.tools.tool import Tool
from gateway.transport.connection import Connection


class ServiceTool(Tool):
    """A tool from a tool file. It must not be called if compiling it found `flaws`."""

    def __init__(
        self, name: str, config: ToolConfig, service: ServiceConfig, connection: Connection, forwarded: ForwardedHeaders
    ) -> None:
        super().__init__(name, config, service)
        self.caller_headers = forwarded.names
        self.forwarded = forwarded
        self.shaper = ResultShaper(name, config, forwarded.redact)
        self.flaws = list(self.shaper.flaws)
        self._connection = connection

    def for_call(self, caller: Principal, timeout: float) -> tuple[Connection, ResultShaper]:
        """A connection that sends as this caller, and a shaper that also masks their secrets."""
        connection = self._connection.for_call(timeout, caller.token)
        return connection, self.shaper.redacting(connection.redacting(self.forwarded.redactor(caller, self.config)))
